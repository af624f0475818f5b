package jobs

import (
	"cmp"
	"context"
	"encoding/csv"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"unicode"

	"github.com/reel/reel/internal/options"
	"github.com/reel/reel/media"
	"github.com/reel/reel/pipeline"
)

// maxPlainColumns is the most values of a single sweep that stay in one row.
const maxPlainColumns = 5

// Sweep is every combination of the values of one or two options. The first option changes along a row.
type Sweep struct {
	Cells   []Cell
	columns int
}

// Cell is one of a sweep's combinations.
type Cell struct {
	Values Job // an option whose value is empty has an entry without values
	Label  string
	suffix string // of its file's name
}

// ParseSweep reads the job's option "sweep". It gives nil if there is none.
func ParseSweep(job Job) (*Sweep, error) {
	texts := job["sweep"]
	if len(texts) == 0 {
		return nil, nil
	}
	if len(texts) > 2 {
		return nil, Refusef("--sweep is given %d times; give it once for the columns, and once more for the rows", len(texts))
	}
	s := &Sweep{Cells: []Cell{{Values: Job{}}}}
	for _, text := range texts {
		axis, err := parseAxis(text)
		if err != nil {
			return nil, fmt.Errorf("--sweep %.60s: %w", text, err)
		}
		if len(axis)*len(s.Cells) > pipeline.MaxSheetCells {
			return nil, Refusef("the sweep has %d combinations; use up to %d, or a batch", len(axis)*len(s.Cells), pipeline.MaxSheetCells)
		}
		for name := range axis[0].Values {
			if _, twice := s.Cells[0].Values[name]; twice {
				return nil, Refusef("%s is swept twice; put its values in one --sweep", name)
			}
		}
		if len(texts) == 2 || len(axis) <= maxPlainColumns {
			s.columns = cmp.Or(s.columns, len(axis))
		}
		s.Cells = combine(s.Cells, axis)
	}
	return s, nil
}

func combine(columns, rows []Cell) (cells []Cell) {
	for _, row := range rows {
		for _, column := range columns {
			values := maps.Clone(column.Values)
			maps.Copy(values, row.Values)
			cells = append(cells, Cell{values, strings.TrimSpace(column.Label + "\n" + row.Label), column.suffix + row.suffix})
		}
	}
	return cells
}

// parseAxis reads NAME=A,B,C, whose values are a line of CSV.
func parseAxis(text string) ([]Cell, error) {
	name, list, _ := strings.Cut(text, "=")
	o, known := options.Lookup(name)
	switch {
	case strings.TrimSpace(list) == "":
		return nil, Refusef("write it as in cfg-scale=1,3,5")
	case !known:
		return nil, Refusef("%.60q is no option%s; use a long flag's name", name, options.Hint(strings.TrimLeft(name, "-")))
	case o.Scope != options.Result:
		return nil, Refusef("%s cannot be swept: all results come from one load of the model, and are saved alike", o.Name)
	}
	reader := csv.NewReader(strings.NewReader(list))
	reader.TrimLeadingSpace, reader.LazyQuotes = true, true
	lines, err := reader.ReadAll()
	if err != nil || len(lines) != 1 {
		return nil, Refusef(`put the values on one line, and any with a comma in double quotes`)
	}
	var cells []Cell
	for i, value := range lines[0] {
		value = strings.TrimSpace(value)
		cell := Cell{Values: Job{o.Name: nil}}
		if value != "" {
			if err := cell.Values.Set(o.Name, value); err != nil {
				return nil, err
			}
		}
		if value != "" && o.IsFile() { // a sheet is passed on, and so shows no path
			value = filepath.Base(value)
		}
		value = cmp.Or(value, "default")
		cell.Label, cell.suffix = o.Name+": "+value, "_"+o.Name+"-"+slug(value)
		if slices.ContainsFunc(cells, func(other Cell) bool { return other.suffix == cell.suffix }) {
			cell.suffix += fmt.Sprint("~", i+1)
		}
		cells = append(cells, cell)
	}
	return cells, nil
}

// slug is the start of a value, in characters that every file system takes and tells apart.
func slug(value string) string {
	const longest = 60 // bytes
	words := strings.FieldsFunc(strings.ToLower(value), func(r rune) bool {
		return !unicode.In(r, unicode.L, unicode.N) && !strings.ContainsRune(".+-", r)
	})
	joined := strings.Join(words, "-")
	return strings.ToValidUTF8(joined[:min(len(joined), longest)], "")
}

// Over is the cell's job. Its values replace the job's own, but are added to those of a list such as the LoRAs.
func (c Cell) Over(job Job) Job {
	own := Job{}
	for name, values := range c.Values {
		if len(values) > 0 && options.Named(name).Kind == options.List {
			own[name] = slices.Concat(job[name], values)
		} else if len(values) > 0 {
			own[name] = values
		}
	}
	all := own.Over(job)
	delete(all, "sweep")
	return all
}

// Path is the name of the cell's result, beside that of the sheet.
func (c Cell) Path(sheet string) string {
	extension := filepath.Ext(sheet)
	return strings.TrimSuffix(sheet, extension) + c.suffix + extension
}

// Check refuses files that the sweep's results and its sheet cannot be saved as.
func (s *Sweep) Check(files pipeline.Files) error {
	const maxVideos = 36 // each has an ffmpeg of its own while the sheet is made
	output, err := media.ParseOutput(files.Path)
	switch {
	case err != nil:
		return Refusef("%s: %w", files.Path, err)
	case files.Count > 1:
		return Refusef("a sweep takes no --batch-count; sweep the seeds, as in --sweep seed=1,2,3")
	case output.Kind == media.KindImage:
		return nil
	case output.Kind != media.KindVideo:
		return Refusef("a sweep is saved as an image or a video; name a .png or an .mp4")
	case len(s.Cells) > maxVideos:
		return Refusef("the sweep has %d videos; use up to %d, or a batch", len(s.Cells), maxVideos)
	}
	if err := output.CheckReadable(); err != nil {
		return Refusef("the sheet of a sweep is made from its results, and %w", err)
	}
	return nil
}

// SaveSheet makes the contact sheet from the files that hold the results, in the order of Cells.
func (s *Sweep) SaveSheet(ctx context.Context, results []string, files pipeline.Files) error {
	sheet := pipeline.Sheet{Columns: s.columns}
	for i, cell := range s.Cells {
		sheet.Cells = append(sheet.Cells, pipeline.SheetCell{Path: results[i], Label: cell.Label})
	}
	return sheet.Save(ctx, files)
}
