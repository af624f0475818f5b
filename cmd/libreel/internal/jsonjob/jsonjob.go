// Package jsonjob reads the JSON objects that the C library's functions take.
package jsonjob

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/reel/reel/internal/options"
	"github.com/reel/reel/jobs"
)

// Parse takes the fields of some scopes, for the function that it names in a refusal. "" has none.
func Parse(text, function string, scopes ...options.Scope) (jobs.Job, error) {
	var object map[string]json.RawMessage
	if !utf8.ValidString(text) {
		return nil, jobs.Refusef("the options are not valid UTF-8")
	}
	if err := json.Unmarshal([]byte(text), &object); err != nil && text != "" {
		return nil, jobs.Refusef(`the options are no JSON object (%w); write them as in {"prompt": "a fox", "seed": 7}`, err)
	}
	job := jobs.Job{}
	for _, name := range slices.Sorted(maps.Keys(object)) {
		f, known := options.Lookup(name)
		values, flat := valuesOf(object[name], f)
		switch {
		case !known || !slices.Contains(scopes, f.Scope):
			return nil, jobs.Refusef("%.60q is no option of %s; see reel.h, and the long flags in reel generate --help", name, function)
		case job.Has(f.Name):
			return nil, jobs.Refusef("%s is given twice; leave one out", f.Name)
		case !flat:
			return nil, jobs.Refusef("%s takes no such array or object; write its value as after the flag --%[1]s", f.Name)
		}
		for _, value := range values {
			if err := job.Set(f.Name, value); err != nil {
				return nil, err
			}
		}
	}
	return job, nil
}

// valuesOf gives what would be typed after each use of the flag. Numbers keep all their digits.
func valuesOf(valid json.RawMessage, f options.Option) (texts []string, flat bool) {
	var value any
	decoder := json.NewDecoder(bytes.NewReader(valid))
	decoder.UseNumber()
	_ = decoder.Decode(&value)
	items, isArray := value.([]any)
	if !isArray && value != nil {
		items = []any{value}
	}
	numbers := true
	for _, item := range items {
		switch item.(type) {
		case json.Number:
		case string, bool:
			numbers = false
		default:
			return nil, false
		}
		texts = append(texts, fmt.Sprint(item))
	}
	if f.Kind == options.List || len(texts) < 2 {
		return texts, true
	}
	return []string{strings.Join(texts, ",")}, numbers && f.IsNumberList()
}
