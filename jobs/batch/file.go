package batch

import (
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
	"github.com/reel/reel/jobs"
)

// Limits on a job file.
const (
	maxFileBytes = 64 << 20
	maxRows      = 100_000
	maxMistakes  = 20 // that are reported
)

// row is a job as the job file gives it, without the defaults.
type row struct {
	line int // where it starts, counted from 1
	job  jobs.Job

	// With a sweep, the row is one for each of its cells, and they share the sheet.
	cell  jobs.Cell
	sheet *task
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
	data, err := readUpTo(path, maxFileBytes+1)
	switch {
	case err != nil:
		return nil, jobs.Refusef("%w; name a file of jobs", err)
	case len(data) > maxFileBytes:
		return nil, jobs.Refusef("%s is over 64 MiB; split it", path)
	}
	return parseRows(path, data, notice)
}

func readUpTo(path string, bytes int64) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }() // it was only read
	return io.ReadAll(io.LimitReader(file, bytes))
}

// parser reads a job file. Line ends in text are normalized to \n. For a workbook, text is empty.
type parser struct {
	mistakes
	text   string
	at     int // the offset of what is still to read
	line   int // at that offset
	rows   []row
	notice func(string)
}

var jsonStart = regexp.MustCompile(`^\s*\[?\s*\{\s*"`)

// parseRows detects a workbook by its first bytes, and a text format by the extension or else by the contents.
func parseRows(name string, data []byte, notice func(string)) ([]row, error) {
	p := &parser{mistakes: mistakes{file: name}, line: 1, notice: notice}
	if isWorkbook(data) {
		if err := p.readWorkbook(data); err != nil {
			return nil, jobs.Refusef("%s: %w", name, err)
		}
		return p.result()
	}
	data, _, _ = transform.Bytes(unicode.BOMOverride(encoding.Nop.NewDecoder()), data)
	p.text = lineEnds.Replace(string(data))
	for i, line := range strings.Split(p.text, "\n") {
		if !utf8.ValidString(line) || strings.Contains(line, "\x00") {
			p.add(i+1, jobs.Refusef("this is not text in UTF-8; save the file in that encoding, from a spreadsheet as CSV UTF-8"))
			return nil, p.err()
		}
		if strings.Contains(line, "\x1b[") {
			p.add(i+1, jobs.Refusef("it has a terminal's color codes; save the text without them"))
		}
	}
	if strings.TrimSpace(p.text) == "" {
		return nil, jobs.Refusef("%s is empty", name)
	}
	head := findHeader(p.text)
	extension := strings.ToLower(filepath.Ext(name))
	switch {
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
		return nil, jobs.Refusef("%s has no jobs", p.file)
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
	p.skip(len(line))
	if ended {
		p.skip(1)
	}
	return line
}

func (p *parser) keep(line int, job jobs.Job) {
	if len(job) > 0 {
		p.rows = append(p.rows, row{line: line, job: job})
	}
	if len(p.rows) > maxRows {
		p.add(line, jobs.Refusef("there are over %d jobs; split the file", maxRows))
	}
}

// isComment needs a space after the #, so that "#1 fan" stays a prompt.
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
			job := jobs.Job{}
			p.add(line, setCell(job, options.Named("prompt"), prompt))
			p.keep(line, job)
		}
	}
}

// isNote reports whether a column is the user's own. Any other unknown name may be a misspelled option.
func isNote(name string) bool {
	return strings.HasPrefix(trim(name), "#") ||
		slices.Contains([]string{"id", "note", "remark", "comment"}, strings.TrimSuffix(options.Normalize(name), "s")) || options.Normalize(name) == "status"
}

// column returns the option that a JSON key or a header cell names. For a note, the option has no Name.
func column(name string, seen map[string]bool) (options.Option, error) {
	o, known := options.Lookup(name)
	switch {
	case isNote(name):
		return options.Option{}, nil
	case !known:
		return o, jobs.Refusef("%.60q is no option%s; use a long flag's name from reel batch --help, or put # before a name of your own",
			name, options.Hint(name))
	case !o.PerJob():
		return o, jobs.Refusef("%s cannot differ between the jobs of a batch; leave it out of the file, and see --%[1]s", o.Name)
	case seen[o.Name] && o.Kind != options.List:
		return o, jobs.Refusef("%s is given twice; leave one out", o.Name)
	}
	seen[o.Name] = true
	return o, nil
}
