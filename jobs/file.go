package jobs

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/reel/reel/internal/options"
)

// Limits on a job file.
const (
	maxFileBytes = 64 << 20
	maxRows      = 100_000
	maxMistakes  = 20 // that are told
)

// row is a job as its file has it.
type row struct {
	line int // on which it starts, from 1
	job  Job
}

// mistakes collects what is wrong with the lines of a file.
type mistakes struct {
	file  string
	found []error
}

func (m *mistakes) add(line int, err error) {
	if err != nil && !m.enough() {
		m.found = append(m.found, fmt.Errorf("%s, line %d: %w", m.file, line, err))
	}
}

func (m *mistakes) enough() bool { return len(m.found) >= maxMistakes }

func (m *mistakes) err() error {
	if m.enough() {
		return errors.Join(append(m.found, errors.New("the lines after these were not checked"))...)
	}
	return errors.Join(m.found...)
}

func readRows(path string, notice func(string)) ([]row, error) {
	file, err := os.Open(path)
	var data []byte
	if err == nil {
		defer func() { _ = file.Close() }() // it was only read
		data, err = io.ReadAll(io.LimitReader(file, maxFileBytes+1))
	}
	switch {
	case err != nil:
		return nil, Refusef("%w; name a file of jobs", err)
	case len(data) > maxFileBytes:
		return nil, Refusef("%s is over 64 MiB; split it", path)
	}
	return parseRows(path, data, notice)
}

// parser reads a job file. The lines of its text end in \n, and a workbook has no text.
type parser struct {
	mistakes
	text   string
	at     int // the offset of what is still to read
	line   int // at that offset
	rows   []row
	notice func(string)
}

var jsonStart = regexp.MustCompile(`^\s*\[?\s*\{\s*"`)

// parseRows tells a workbook by its first bytes, and the format of a text by the name's extension or else by the text.
func parseRows(name string, data []byte, notice func(string)) ([]row, error) {
	p := &parser{mistakes: mistakes{file: name}, line: 1, notice: notice}
	if isWorkbook(data) {
		if err := p.readWorkbook(data); err != nil {
			return nil, Refusef("%s: %w", name, err)
		}
		return p.result()
	}
	data, _, _ = transform.Bytes(unicode.BOMOverride(encoding.Nop.NewDecoder()), data)
	p.text = lineEnds.Replace(string(data))
	for i, line := range strings.Split(p.text, "\n") {
		if !utf8.ValidString(line) || strings.Contains(line, "\x00") {
			p.add(i+1, Refusef("this is not text in UTF-8; save the file in that encoding, from a spreadsheet as CSV UTF-8"))
			return nil, p.err()
		}
		if strings.Contains(line, "\x1b[") {
			p.add(i+1, Refusef("it has a terminal's colour codes; save the text without them"))
		}
	}
	if strings.TrimSpace(p.text) == "" {
		return nil, Refusef("%s is empty", name)
	}
	head := findHeader(p.text)
	switch extension := strings.ToLower(filepath.Ext(name)); {
	case slices.Contains([]string{".jsonl", ".ndjson", ".json"}, extension), jsonStart.MatchString(p.text):
		p.readJSON()
	case extension == ".csv", extension == ".tsv", head.known > 1:
		p.readTable(head)
	default:
		p.readPrompts()
	}
	return p.result()
}

func (p *parser) result() ([]row, error) {
	if len(p.found) == 0 && len(p.rows) == 0 {
		return nil, Refusef("%s has no jobs", p.file)
	}
	return p.rows, p.err()
}

var lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n")

func (p *parser) more() bool { return p.at < len(p.text) && len(p.rows) <= maxRows && !p.enough() }

func (p *parser) skip(bytes int) {
	p.line += strings.Count(p.text[p.at:][:bytes], "\n")
	p.at += bytes
}

func (p *parser) nextLine() string {
	line, _, ended := strings.Cut(p.text[p.at:], "\n")
	if p.skip(len(line)); ended {
		p.skip(1)
	}
	return line
}

func (p *parser) keep(line int, job Job) {
	if len(job) > 0 {
		p.rows = append(p.rows, row{line, job})
	}
	if len(p.rows) > maxRows {
		p.add(line, Refusef("there are over %d jobs; split the file", maxRows))
	}
}

// isComment leaves "#1 fan" a prompt.
func isComment(line string) bool {
	return strings.HasPrefix(trim(line)+" ", "# ") || strings.HasPrefix(line, fence)
}

const fence = "```" // around text that was copied from Markdown

func (p *parser) readPrompts() {
	for p.more() {
		line := p.line
		prompt := trim(p.nextLine())
		isHeader := len(p.rows) == 0 && strings.EqualFold(prompt, "prompt")
		if prompt != "" && !isComment(prompt) && !isHeader {
			job := Job{}
			p.add(line, job.setCell(options.Named("prompt"), prompt))
			p.keep(line, job)
		}
	}
}

// readJSON takes objects however they are laid out, also in an array.
func (p *parser) readJSON() {
	for p.more() {
		switch rest := p.text[p.at:]; {
		case strings.ContainsAny(rest[:1], " \t\n,[]"):
			p.skip(1)
		case strings.HasPrefix(rest, byteOrderMark): // of files that were joined
			p.skip(len(byteOrderMark))
		case rest[0] == '#', strings.HasPrefix(rest, "//"), strings.HasPrefix(rest, fence):
			p.nextLine()
		default:
			var object json.RawMessage
			err := json.NewDecoder(strings.NewReader(rest)).Decode(&object)
			if syntax, ok := errors.AsType[*json.SyntaxError](err); ok && !lacksEnd(rest, syntax) {
				p.skip(int(syntax.Offset) - 1) // an object may span lines
			}
			if err != nil || object[0] != '{' {
				p.add(p.line, Refusef(`%v; write each job as in {"prompt": "a fox", "seed": 7}`, orElse(err, "this is no JSON object")))
				return
			}
			job, err := jobOfJSON(object)
			p.add(p.line, err)
			p.keep(p.line, job)
			p.skip(len(object))
		}
	}
}

// lacksEnd tells whether the error is at the next object, so that the mistake is on an earlier line.
func lacksEnd(text string, err *json.SyntaxError) bool {
	return err.Offset < 1 || text[err.Offset-1] == '{'
}

func orElse(err error, text string) string {
	if err != nil {
		return err.Error()
	}
	return text
}

// jobOfJSON reads a valid object key by key, so as to see one that comes twice.
func jobOfJSON(object []byte) (Job, error) {
	job, seen := Job{}, map[string]bool{}
	decoder := json.NewDecoder(strings.NewReader(string(object)))
	decoder.UseNumber()
	for _, _ = decoder.Token(); decoder.More(); {
		key, _ := decoder.Token()
		var value any
		_ = decoder.Decode(&value)
		f, err := column(key.(string), seen)
		if err == nil && f.Name != "" {
			err = job.setJSON(f, value)
		}
		if err != nil {
			return nil, err
		}
	}
	return job, nil
}

func (j Job) setJSON(f options.Option, value any) error {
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
			return Refusef("%s holds an object or a nested array; write its value as after the flag --%[1]s", f.Name)
		}
	}
	switch {
	case value == "" && f.Name == "negative-prompt": // unlike an empty cell, this says something
		return j.Set(f.Name, "")
	case f.IsNumberList():
		texts = []string{strings.Join(texts, ",")}
	case len(texts) > 1 && f.Kind != options.List:
		return Refusef("%s has %d values; write a job for each", f.Name, len(texts))
	}
	for _, text := range texts {
		if err := j.setCell(f, text); err != nil {
			return err
		}
	}
	return nil
}

// isNote tells the names of a user's own columns. Any other unknown name may be a field that is misspelled.
func isNote(name string) bool {
	return strings.HasPrefix(trim(name), "#") ||
		slices.Contains([]string{"id", "note", "remark", "comment"}, strings.TrimSuffix(options.Normalize(name), "s")) || options.Normalize(name) == "status"
}

// column is the field that a key or a header names. It has no Name if that is a note.
func column(name string, seen map[string]bool) (options.Option, error) {
	f, known := options.Lookup(name)
	switch {
	case isNote(name):
		return options.Option{}, nil
	case !known:
		return f, Refusef("%.60q is no field; use a long flag's name from reel batch --help, or put # before a name of your own", name)
	case !f.PerJob():
		return f, Refusef("%s cannot differ between the jobs of a batch; leave it out of the file, and see --%[1]s", f.Name)
	case seen[f.Name] && f.Kind != options.List:
		return f, Refusef("%s is given twice; leave one out", f.Name)
	}
	seen[f.Name] = true
	return f, nil
}
