package batch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/reel/reel/internal/suggest"
	"github.com/reel/reel/jobs"
)

// rowOrder checks each row after those whose outputs it reads. Which files a row makes is known only once it is
// checked, so a row that names a missing file waits until another makes that, or until no other can.
type rowOrder struct {
	*checker
	rows     []row
	ready    []int            // indices of rows, as are the keys and values of the maps
	waits    map[int]*awaited // of the rows that wait
	waiting  map[string][]int // by the keys that they wait for
	declared map[string]int   // by the folded output that a row states
	wrong    map[int]error
}

// checkRows sets the session's tasks.
func (c *checker) checkRows(ctx context.Context, rows []row) error {
	o := &rowOrder{
		checker: c, rows: rows,
		waits: map[int]*awaited{}, waiting: map[string][]int{}, declared: map[string]int{}, wrong: map[int]error{},
	}
	for i, r := range rows {
		o.ready = append(o.ready, i)
		if r.job.Has("output") && r.sheet == nil {
			o.declared[folded(path.Clean(filepath.ToSlash(r.job.Text("output"))))] = i
		}
	}
	o.checkReady(ctx)
	for o.releaseExisting(ctx) {
	}
	o.refuseWaiting()

	wrong := mistakes{file: c.File}
	for _, i := range slices.Sorted(maps.Keys(o.wrong)) {
		if earlier := o.wrong[i-1]; earlier == nil || rows[i-1].line != rows[i].line || earlier.Error() != o.wrong[i].Error() {
			wrong.add(rows[i].line, o.wrong[i]) // once for all cells of a sweep
		}
	}
	if err := cmp.Or(ctx.Err(), wrong.err()); err != nil {
		return err
	}
	c.noticeShadowed()
	return c.checkFlagsUsed()
}

func (o *rowOrder) checkReady(ctx context.Context) {
	for len(o.ready) > 0 && len(o.wrong) < maxMistakes && ctx.Err() == nil {
		i := o.ready[0]
		o.ready = o.ready[1:]
		t, err := o.check(ctx, o.rows[i])
		if wait, ok := errors.AsType[*awaited](err); ok {
			o.waits[i] = wait
			for _, key := range wait.keys {
				o.waiting[key] = append(o.waiting[key], i)
			}
			continue
		}
		if err == nil {
			err = o.add(ctx, t)
		}
		if sheet := o.rows[i].sheet; err == nil && sheet != nil {
			err = o.addToSheet(ctx, sheet, t, i%len(o.sweep.Cells))
		}
		if err != nil {
			o.wrong[i] = err
			continue
		}
		for _, key := range o.addMade(t) {
			o.wake(key)
		}
	}
}

func (c *checker) add(ctx context.Context, t *task) error {
	c.tasks = append(c.tasks, t)
	if err := c.results.claims.add(t); err != nil {
		return err
	}
	return c.enter(ctx, t)
}

func (o *rowOrder) wake(key string) {
	for _, i := range o.waiting[key] {
		if wait := o.waits[i]; wait != nil && slices.Contains(wait.keys, key) {
			delete(o.waits, i)
			o.ready = append(o.ready, i)
		}
	}
	delete(o.waiting, key)
}

// maker is the row that states the output that a waiting row names, and has not been checked.
func (o *rowOrder) maker(i int) (int, bool) {
	for _, key := range o.waits[i].keys {
		if other, stated := o.declared[key]; stated && (o.waits[other] != nil || o.wrong[other] != nil) {
			return other, true
		}
	}
	return 0, false
}

// releaseExisting lets rows read the files in the batch's folder that no other row makes, and reports whether any did.
func (o *rowOrder) releaseExisting(ctx context.Context) (released bool) {
	for _, i := range slices.Sorted(maps.Keys(o.waits)) {
		wait := o.waits[i]
		if wait == nil || !wait.exists {
			continue
		}
		if other, stated := o.maker(i); stated && other != i {
			continue
		}
		for _, key := range wait.keys {
			o.unmade[key] = true
			o.wake(key)
		}
		o.checkReady(ctx)
		released = true
	}
	return released
}

// refuseWaiting names the cause for each row that still waits, unless that is another row's mistake.
func (o *rowOrder) refuseWaiting() {
	if len(o.ready) > 0 { // the check was cut short
		return
	}
	visited := map[int]bool{}
	for _, i := range slices.Sorted(maps.Keys(o.waits)) {
		var chain []int
		for at := i; o.waits[at] != nil && len(o.wrong) < maxMistakes; {
			if visited[at] {
				if start := slices.Index(chain, at); start >= 0 {
					o.wrong[at] = o.cycleError(chain[start:])
				}
				break
			}
			visited[at] = true
			chain = append(chain, at)
			next, stated := o.maker(at)
			if !stated {
				o.wrong[at] = o.unknownError(at)
				break
			}
			at = next
		}
	}
}

func (o *rowOrder) cycleError(cycle []int) error {
	if wait := o.waits[cycle[0]]; len(cycle) == 1 {
		return jobs.Refusef("%s: %w, and a row cannot read its own output; check the path", wait.source, fs.ErrNotExist)
	}
	const longest = 8
	var steps []string
	for _, i := range cycle[:min(len(cycle), longest)] {
		steps = append(steps, fmt.Sprintf("line %d needs %s", o.rows[i].line, o.waits[i].name))
	}
	return jobs.Refusef("%d rows need each other's outputs in a cycle (%s); start one of them from another input", len(cycle), strings.Join(steps, ", "))
}

func (o *rowOrder) unknownError(i int) error {
	var outputs []string
	for other, r := range o.rows {
		if other != i && r.job.Has("output") {
			outputs = append(outputs, r.job.Text("output"))
		}
	}
	wait := o.waits[i]
	return jobs.Refusef("%s: %w; check the path, or name another row's output%s", wait.source, fs.ErrNotExist, suggest.Hint(wait.name, outputs))
}

// noticeShadowed tells of a file that is read although another row's output has its name.
func (c *checker) noticeShadowed() {
	for _, t := range c.tasks {
		for _, name := range slices.Sorted(maps.Keys(t.versions)) {
			isNeed := slices.ContainsFunc(t.needs, func(n *need) bool { return n.name == name })
			if file := c.made[folded(path.Clean(name))]; file.maker != nil && file.maker != t && !isNeed {
				c.Config.Notice(fmt.Sprintf("line %d reads the file %s, and not the output of line %d; for that, name it by its path in %s",
					t.line, name, file.maker.line, c.Folder))
				return
			}
		}
	}
}
