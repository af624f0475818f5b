package batch

import (
	"cmp"
	"encoding/csv"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/reel/reel/internal/options"
	"github.com/reel/reel/jobs"
)

const (
	maxTitleLines = 30
	noSeparator   = '\x1f' // for a table of one column, whose commas and semicolons are all text
)

// header is the line near the top of a table that names the most options.
type header struct {
	line, known int
	separator   rune
}

func findHeader(text string) (best header) {
	lines := strings.SplitN(text, "\n", maxTitleLines+1)
	for i, line := range lines[:min(len(lines), maxTitleLines)] {
		for _, separator := range "\t;,|" + string(noSeparator) {
			if !strings.ContainsRune(line, separator) && separator != noSeparator {
				continue
			}
			cells, _, _ := readRecord(line, separator)
			known := optionsNamed(cells)
			if known > best.known {
				best = header{line: i + 1, known: known, separator: separator}
			}
		}
	}
	return best
}

// optionsNamed counts the cells that name an option. It returns 0 for a row that is no header.
func optionsNamed(cells []string) (known int) {
	filled := 0
	for _, cell := range cells {
		if _, ok := options.Lookup(cell); ok {
			known++
		}
		if cell != "" && !isNote(cell) {
			filled++
		}
	}
	// A prompt's tags, as in "girl, mask, model, night, rain", are not a header.
	if 2*known <= filled && !slices.ContainsFunc(cells, isPromptHeader) {
		return 0
	}
	return known
}

func isPromptHeader(cell string) bool { return options.Normalize(cell) == "prompt" }

// readRecord returns the cells of the first CSV record in text, and the record's length in bytes.
func readRecord(text string, separator rune) (cells []string, length int, err error) {
	for _, lazy := range []bool{false, true} {
		r := csv.NewReader(strings.NewReader(text))
		r.Comma = separator
		r.LazyQuotes = lazy
		r.TrimLeadingSpace = separator != '\t'
		cells, err = r.Read()
		length = int(r.InputOffset())
		// A bare quote inside a cell is text, unless reading it so would swallow the next row.
		if lazy && strings.Contains(strings.TrimSuffix(text[:length], "\n"), "\n") {
			return nil, length, csv.ErrQuote
		}
		if !errors.Is(err, csv.ErrBareQuote) {
			break
		}
	}
	for i := range cells {
		cells[i] = trim(cells[i])
	}
	return cells, length, err
}

const noHeader = "no line names the columns; put a header such as prompt,seed,output on top, or name a list of prompts .txt"

func (p *parser) readTable(head header) {
	if head.known == 0 {
		p.add(1, jobs.Refusef(noHeader))
		return
	}
	for p.line < head.line {
		line := p.line
		p.skipTitle(line, p.nextLine())
	}
	names, _, _ := readRecord(p.nextLine(), head.separator)
	t := p.newTable(head.line, names)
	t.separator = head.separator
	if len(p.found) > 0 {
		return
	}
	for p.more() {
		line := p.line
		first, _, _ := strings.Cut(p.text[p.at:], "\n")
		if trim(first) == "" || isComment(first) {
			p.nextLine()
			continue
		}
		cells, length, err := readRecord(p.text[p.at:], head.separator)
		if err != nil {
			p.add(line, jobs.Refusef(`a cell starts with a quote and does not end with one; put all of it in quotes, and double those inside`))
			return
		}
		p.skip(length)
		p.addRow(t, line, cells, trim(p.text[p.at:]) == "")
	}
}

func (p *parser) skipTitle(line int, text string) {
	if options.Normalize(text) != "" {
		p.notice(fmt.Sprintf("%s, line %d is above the header, and is left out", p.file, line))
	}
}

// table is the columns that a header defines.
type table struct {
	names     []string
	columns   []options.Option // without a Name where the column is a user's own, or has no header
	separator rune             // 0 in a workbook
}

func (p *parser) newTable(line int, names []string) table {
	t := table{names: names, columns: make([]options.Option, len(names))}
	seen := map[string]bool{}
	for i, name := range names {
		if name != "" {
			var err error
			t.columns[i], err = column(name, seen)
			p.add(line, err)
		}
	}
	return t
}

var totals = strings.Fields("total totals grandtotal sum summe gesamt totale totaal итого 合计 合計")

func (p *parser) addRow(t table, line int, cells []string, isLast bool) {
	if slices.Equal(cells, t.names) { // concatenated tables repeat the header
		return
	}
	job, err := t.jobOf(cells)
	first := cmp.Or(cells...)
	if isLast && slices.Contains(totals, options.Normalize(first)) {
		err = jobs.Refusef("%q looks like a spreadsheet's row of sums; take it out, or if it is a job move it up", first)
	}
	p.add(line, err)
	p.keep(line, job)
}

func (t table) jobOf(cells []string) (jobs.Job, error) {
	job := jobs.Job{}
	for i, cell := range cells {
		isRowNumber := i == 0 && strings.Trim(cell, "0123456789") == ""
		if cell == "" || i < len(t.names) && (t.names[i] != "" || isRowNumber) {
			continue
		}
		advice := "name its column"
		if t.separator != 0 {
			advice += fmt.Sprintf(", or put quotes around a value that has %q in it", t.separator)
		}
		return nil, jobs.Refusef("cell %d, %.40q, is under no header; %s", i+1, cell, advice)
	}
	for i, cell := range cells[:min(len(cells), len(t.columns))] {
		if t.columns[i].Name == "" {
			continue
		}
		if err := setCell(job, t.columns[i], cell); err != nil {
			return nil, err
		}
	}
	return job, nil
}
