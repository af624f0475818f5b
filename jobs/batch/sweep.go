package batch

import (
	"context"
	"errors"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"

	"github.com/reel/reel/internal/options"
	"github.com/reel/reel/jobs"
)

// sweepRows gives each row once for each cell of the sweep, if there is one.
func (s *session) sweepRows(rows []row) ([]row, error) {
	if s.sweep == nil {
		return rows, nil
	}
	if s.Film != "" {
		return nil, jobs.Refusef("--sweep makes each shot several times, so they cannot be joined; leave it or --join out")
	}
	if count := len(rows) * len(s.sweep.Cells); count > maxRows {
		return nil, jobs.Refusef("the sweep makes %d jobs, which is over %d; split the file", count, maxRows)
	}
	wrong := mistakes{file: s.File}
	var swept []row
	for _, r := range rows {
		for name := range s.sweep.Cells[0].Values {
			if options.Named(name).Kind == options.List && r.job.Has(name) {
				wrong.add(r.line, jobs.Refusef("%s is swept, so give the others with --%[1]s and not in the file", name))
			}
		}
		r.sheet = newTask(r.line)
		r.sheet.isSheet = true
		r.sheet.needs = make([]*need, len(s.sweep.Cells))
		for _, r.cell = range s.sweep.Cells {
			swept = append(swept, r)
		}
	}
	return swept, wrong.err()
}

// addToSheet notes a cell's task. After the last of them, the sheet becomes a task too.
func (c *checker) addToSheet(ctx context.Context, sheet, t *task, cell int) error {
	if err := c.sweep.Check(t.job.Files(sheet.output)); err != nil {
		return err
	}
	sheet.needs[cell] = &need{madeFile: madeFile{t, t.paths()[0]}, name: c.sweep.Cells[cell].Label}
	if slices.Contains(sheet.needs, nil) {
		return nil
	}
	sheet.job, sheet.sealed, sheet.prompt = maps.Clone(t.job), jobs.Job{}, t.prompt
	for name := range c.sweep.Cells[cell].Values {
		delete(sheet.job, name)
	}
	sheet.job["sweep"] = c.Defaults["sweep"]
	sheet.keyed, sheet.folder, sheet.names = sheet.job, t.folder, []string{path.Base(sheet.output)}
	sheet.setKey(c.modelID)
	return c.add(ctx, sheet)
}

// makeSheet draws a sheet whose cells are done, and records it. If that is interrupted, it stays pending.
func (s *session) makeSheet(ctx context.Context, t *task) error {
	drafts, err := os.MkdirTemp(s.folder.work, "")
	if err != nil {
		return outputErrorf("%w", err)
	}
	var results []string
	for _, n := range t.needs {
		results = append(results, n.path)
	}
	outcome := s.sweep.SaveSheet(ctx, results, t.job.Files(filepath.Join(drafts, t.names[0])))
	if ctx.Err() == nil {
		err = s.record(t, drafts, jobs.Stats{}, outcome)
	}
	return errors.Join(err, os.RemoveAll(drafts))
}
