// Package jsonjob reads a job from the JSON object of options that a function of the C library takes.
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

// Parse accepts only the options of some scopes. A refusal names the C function. The text "" is an empty job.
func Parse(text, function string, scopes ...options.Scope) (jobs.Job, error) {
	var object map[string]json.RawMessage
	if !utf8.ValidString(text) {
		return nil, jobs.Refusef("the options are not valid UTF-8")
	}
	err := json.Unmarshal([]byte(text), &object)
	if err != nil && text != "" {
		return nil, jobs.Refusef(`the options are no JSON object (%w); write them as in {"prompt": "a fox", "seed": 7}`, err)
	}
	job := jobs.Job{}
	for _, name := range slices.Sorted(maps.Keys(object)) {
		o, known := options.Lookup(name)
		values, flat := valuesOf(object[name], o)
		switch {
		case !known:
			return nil, jobs.Refusef("%.60q is no option of %s%s; see the long flags in reel generate --help", name, function, options.Hint(name))
		case !slices.Contains(scopes, o.Scope):
			return nil, jobs.Refusef("%s is no option of %s; reel.h says which function takes it", o.Name, function)
		case job.Has(o.Name):
			return nil, jobs.Refusef("%s is given twice; leave one out", o.Name)
		case !flat:
			return nil, jobs.Refusef("%s takes no such array or object; write its value as after the flag --%[1]s", o.Name)
		}
		for _, value := range values {
			if err := job.Set(o.Name, value); err != nil {
				return nil, err
			}
		}
	}
	return job, nil
}

// valuesOf gives what would be typed after each use of the flag. Numbers keep all their digits. flat is false for an
// object, or an array that the option cannot take.
func valuesOf(valid json.RawMessage, o options.Option) (texts []string, flat bool) {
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
	if o.Kind == options.List || len(texts) < 2 {
		return texts, true
	}
	return []string{strings.Join(texts, ",")}, numbers && o.IsNumberList()
}
