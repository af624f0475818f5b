package batch

import (
	"cmp"
	"encoding/xml"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/xuri/excelize/v2"

	"github.com/reel/reel/internal/options"
	"github.com/reel/reel/jobs"
)

// sheetRow is a row of a sheet that is not empty.
type sheetRow struct {
	number int // as the spreadsheet shows it
	hidden bool
	cells  []sheetCell
}

// sheetCell is a cell's displayed text and its stored value.
type sheetCell struct {
	text   string
	number *float64 // nil unless it holds one
	flaw   string   // why it cannot be an option's value, or ""
}

func (c sheetCell) isFilled() bool { return c.text != "" || c.number != nil || c.flaw != "" }

func (r sheetRow) texts() []string {
	texts := make([]string, len(r.cells))
	for i, cell := range r.cells {
		texts[i] = cell.text
	}
	return texts
}

// readSheet adds the jobs of a sheet, or reports that it has no header.
func (p *parser) readSheet(rows []sheetRow) (hasHeader bool) {
	head := 0 // the index of the row that names the most options
	most := 0
	for i, r := range rows[:min(len(rows), maxTitleLines)] {
		known := optionsNamed(r.texts())
		if known > most {
			head = i
			most = known
		}
	}
	if most == 0 {
		return false
	}
	for _, r := range rows[:head] {
		p.skipTitle(r.number, strings.Join(r.texts(), " "))
	}
	t := p.newTable(rows[head].number, rows[head].texts())
	if len(p.found) > 0 {
		return true
	}
	rows = rows[head+1:]
	if slices.ContainsFunc(rows, func(r sheetRow) bool { return r.hidden }) {
		p.notice(fmt.Sprintf("%s has rows that are hidden or filtered out, and they are jobs too", p.file))
	}
	for i, r := range rows {
		if p.enough() || len(p.rows) > maxRows {
			break
		}
		if isComment(r.cells[0].text) {
			continue
		}
		values, err := r.valuesFor(t.columns)
		if err != nil {
			p.add(r.number, err)
			continue
		}
		p.addRow(t, r.number, values, i == len(rows)-1)
	}
	return true
}

// valuesFor returns the cells as CSV would have them, but numbers with all their digits, whatever their format shows.
func (r sheetRow) valuesFor(columns []options.Option) ([]string, error) {
	values := r.texts()
	for i, o := range columns[:min(len(columns), len(r.cells))] {
		cell := r.cells[i]
		if o.Name == "" {
			continue
		}
		if cell.flaw != "" {
			return nil, jobs.Refusef("%s %s", o.Name, cell.flaw)
		}
		isText := o.Kind == options.Text || o.Kind == options.List
		if cell.number == nil || isText {
			continue
		}
		// A spreadsheet keeps 15 digits. Any after those are the noise of binary arithmetic, as in 0.1+0.2.
		number, _ := strconv.ParseFloat(strconv.FormatFloat(*cell.number, 'g', 15, 64), 64)
		values[i] = strconv.FormatFloat(number, 'f', -1, 64)
		if o.Kind == options.Int && number != math.Trunc(number) {
			return nil, jobs.Refusef("%s is %s; it must be a whole number", o.Name, values[i])
		}
		if o.Kind == options.Int && math.Abs(number) >= 1e15 {
			return nil, jobs.Refusef("%s has over 15 digits, which a spreadsheet rounds; type it again in a column formatted as text", o.Name)
		}
	}
	return values, nil
}

// sheetXML is what excelize's row reader leaves out. Its other readers fill in all empty cells, which takes gigabytes
// for a sheet with a few far ones.
type sheetXML struct {
	Rows []struct {
		Number int       `xml:"r,attr"`
		Cells  []cellXML `xml:"c"`
	} `xml:"sheetData>row"`
	Merged []struct {
		Range string `xml:"ref,attr"`
	} `xml:"mergeCells>mergeCell"`
}

type cellXML struct {
	Name    string    `xml:"r,attr"`
	Type    string    `xml:"t,attr"`
	Style   int       `xml:"s,attr"`
	Formula *struct{} `xml:"f"`
	Value   string    `xml:"v"`
	Inline  *struct{} `xml:"is"`
}

// readSheet returns the rows that are not empty.
func (b *workbook) readSheet(name, id string) ([]sheetRow, error) {
	part, err := b.partOf(id)
	if err != nil {
		return nil, err
	}
	var sheet sheetXML
	if err := xml.Unmarshal(part, &sheet); err != nil {
		return nil, fmt.Errorf("%w: %w", errNoWorkbook, err)
	}
	var rows []sheetRow
	number := 0
	for _, stored := range sheet.Rows {
		previous := number
		number = cmp.Or(stored.Number, previous+1)
		if number <= previous {
			return nil, errNoWorkbook
		}
		cells, err := b.cellsOf(stored.Cells)
		if err != nil {
			return nil, fmt.Errorf("line %d: %w", number, err)
		}
		if len(cells) > 0 {
			rows = append(rows, sheetRow{number: number, cells: cells})
		}
	}
	if len(rows) == 0 { // such as a chart's sheet, which excelize's row reader cannot read
		return nil, nil
	}
	if err := b.addTexts(name, rows); err != nil {
		return nil, err
	}
	rows = slices.DeleteFunc(rows, func(r sheetRow) bool { return !slices.ContainsFunc(r.cells, sheetCell.isFilled) })
	return rows, b.fillMerged(rows, sheet)
}

// cellsOf returns a row's cells up to the last filled one. addTexts sets their texts later.
func (b *workbook) cellsOf(stored []cellXML) (cells []sheetCell, err error) {
	column := 0
	for _, c := range stored {
		column++
		if c.Name != "" {
			column, _, err = excelize.CellNameToCoordinates(c.Name)
		}
		if err != nil || column <= len(cells) {
			return nil, errNoWorkbook
		}
		if c.Value == "" && c.Formula == nil && c.Inline == nil {
			continue
		}
		if column > maxColumns {
			return nil, fmt.Errorf("it has a cell beyond column %d; take that out", maxColumns)
		}
		cells = append(cells, make([]sheetCell, column-len(cells))...)
		cells[column-1] = b.cellOf(c)
	}
	return cells, b.spend(len(cells), 0)
}

func (b *workbook) cellOf(c cellXML) sheetCell {
	isNumber := c.Type == "" || c.Type == "n"
	// Programs that write formulas leave their values empty, or at 0.
	lacksValue := c.Value == "" && (isNumber || b.uncalculated) || c.Value == "0" && b.uncalculated
	switch {
	case c.Formula != nil && lacksValue:
		return sheetCell{flaw: "is a formula that has not been calculated; open the file in a spreadsheet, recalculate and save it"}
	case c.Type == "e":
		return sheetCell{flaw: fmt.Sprintf("is the error %.20s; fix its formula", c.Value)}
	case c.Type == "d", isNumber && b.isDateStyle(c.Style):
		return sheetCell{flaw: "has become a date or a time; format the column as text or as numbers, and type it again"}
	}
	if number, err := strconv.ParseFloat(strings.TrimSpace(c.Value), 64); isNumber && err == nil {
		return sheetCell{number: &number}
	}
	return sheetCell{}
}

// spend counts cells and bytes of text against the limits.
func (b *workbook) spend(cells, bytes int) error {
	b.cells += cells
	b.textBytes += bytes
	if b.cells > maxXMLElements || b.textBytes > maxFileBytes {
		return errors.New("it has too many cells, or over 64 MiB of text; split it")
	}
	return nil
}

// addTexts sets each cell to the text that the spreadsheet shows.
func (b *workbook) addTexts(sheet string, rows []sheetRow) error {
	reader, err := b.Rows(sheet)
	if err != nil {
		return err
	}
	defer func() { _ = reader.Close() }() // it has no temporary file
	for number := 1; len(rows) > 0; number++ {
		if !reader.Next() {
			return errNoWorkbook
		}
		texts, err := reader.Columns()
		if err != nil {
			return fmt.Errorf("%w: %w", errNoWorkbook, err)
		}
		if number < rows[0].number {
			continue
		}
		r := &rows[0]
		r.hidden = reader.GetRowOpts().Hidden
		for i, text := range texts[:min(len(texts), len(r.cells))] {
			if err := b.spend(0, len(text)); err != nil {
				return err
			}
			r.cells[i].text = trim(lineEnds.Replace(text))
		}
		rows = rows[1:]
	}
	return nil
}

// fillMerged copies a cell that is merged over several rows into each of them.
func (b *workbook) fillMerged(rows []sheetRow, sheet sheetXML) error {
	for _, merged := range sheet.Merged {
		from, to, _ := strings.Cut(merged.Range, ":")
		column, top, _ := excelize.CellNameToCoordinates(from) // -1 for a bad name, which then matches no row
		_, bottom, _ := excelize.CellNameToCoordinates(to)
		first, found := slices.BinarySearchFunc(rows, top, func(r sheetRow, number int) int { return r.number - number })
		if !found || column < 1 || column > len(rows[first].cells) {
			continue
		}
		cell := rows[first].cells[column-1]
		for i := first + 1; i < len(rows) && rows[i].number <= bottom; i++ {
			missing := max(column-len(rows[i].cells), 0)
			if err := b.spend(1+missing, len(cell.text)); err != nil {
				return err
			}
			rows[i].cells = append(rows[i].cells, make([]sheetCell, missing)...)
			rows[i].cells[column-1] = cell
		}
	}
	return nil
}
