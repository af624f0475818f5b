package batch

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/reel/reel/internal/options"
	"github.com/reel/reel/jobs"
)

// readJSON reads objects in any layout: one to a line, indented, or in an array.
func (p *parser) readJSON() {
	for p.more() {
		rest := p.text[p.at:]
		switch {
		case strings.ContainsAny(rest[:1], " \t\n,[]"):
			p.skip(1)
		case strings.HasPrefix(rest, byteOrderMark): // left by concatenating files
			p.skip(len(byteOrderMark))
		case rest[0] == '#', strings.HasPrefix(rest, "//"), strings.HasPrefix(rest, fence):
			p.nextLine()
		default:
			var object json.RawMessage
			err := json.NewDecoder(strings.NewReader(rest)).Decode(&object)
			if syntax, ok := errors.AsType[*json.SyntaxError](err); ok && !lacksEnd(rest, syntax) {
				p.skip(int(syntax.Offset) - 1) // an object may span lines
			}
			if err == nil && object[0] != '{' {
				err = errors.New("this is no JSON object")
			}
			if err != nil {
				p.add(p.line, jobs.Refusef(`%w; write each job as in {"prompt": "a fox", "seed": 7}`, err))
				return
			}
			job, err := jobOfJSON(object)
			p.add(p.line, err)
			p.keep(p.line, job)
			p.skip(len(object))
		}
	}
}

// lacksEnd reports whether the syntax error is at the start of the next object, which means that this one is not closed.
func lacksEnd(text string, err *json.SyntaxError) bool {
	return err.Offset < 1 || text[err.Offset-1] == '{'
}

// jobOfJSON reads a valid object key by key, so that it notices a duplicate key.
func jobOfJSON(object []byte) (jobs.Job, error) {
	job := jobs.Job{}
	seen := map[string]bool{}
	decoder := json.NewDecoder(strings.NewReader(string(object)))
	decoder.UseNumber()
	_, _ = decoder.Token() // the opening brace
	for decoder.More() {
		key, _ := decoder.Token()
		var value any
		_ = decoder.Decode(&value)
		o, err := column(key.(string), seen)
		if err == nil && o.Name != "" {
			err = setJSON(job, o, value)
		}
		if err != nil {
			return nil, err
		}
	}
	return job, nil
}

func setJSON(job jobs.Job, o options.Option, value any) error {
	items, isArray := value.([]any)
	if !isArray {
		items = []any{value}
	}
	var texts []string
	for _, item := range items {
		switch item.(type) {
		case nil:
		case string, json.Number, bool:
			texts = append(texts, fmt.Sprint(item))
		default:
			return jobs.Refusef("%s holds an object or a nested array; write its value as after the flag --%[1]s", o.Name)
		}
	}
	switch {
	case value == "" && o.Name == "negative-prompt": // unlike an empty cell, this replaces the default
		return job.Set(o.Name, "")
	case o.IsNumberList():
		texts = []string{strings.Join(texts, ",")}
	case len(texts) > 1 && o.Kind != options.List:
		return jobs.Refusef("%s has %d values; write a job for each", o.Name, len(texts))
	}
	for _, text := range texts {
		if err := setCell(job, o, text); err != nil {
			return err
		}
	}
	return nil
}
