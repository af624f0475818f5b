package batch

import (
	"context"
	"fmt"
	"image"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/reel/reel/internal/options"
	"github.com/reel/reel/jobs"
	"github.com/reel/reel/media"
	"github.com/reel/reel/pipeline"
)

// This file lets a row read another row's output. If that is yet to be made, the row is checked against a blank placeholder
// and is blocked until the other is done. It is then bound to the real file, whose hash enters its key.

// madeFile is a file that a task makes, or the pattern of its frames.
type madeFile struct {
	maker    *task
	relative string // to the batch's folder, with slashes
}

// need is an input of a task that another one makes.
type need struct {
	madeFile
	option, name string // as the row gives them
	// id stands for it in the sealed job, and path is where to read it. Both are provisional until it is bound.
	id, path string
}

// awaited is the error of a row whose input may be the output of one that has not been checked yet.
type awaited struct {
	name, source string
	keys         []string // of checker.made
	exists       bool
}

func (a *awaited) Error() string { return a.name + " is not made yet" }

// addMade notes what a task makes, and returns the new keys. A folder of frames stands for their pattern.
func (c *checker) addMade(t *task) (keys []string) {
	add := func(name, relative string) {
		if key := folded(name); c.made[key].maker == nil && key != "." {
			c.made[key] = madeFile{t, relative}
			keys = append(keys, key)
		}
	}
	written := path.Dir(t.output) // which a link may lead to t.folder
	for _, name := range t.names {
		add(path.Join(t.folder, name), path.Join(t.folder, name))
		add(path.Join(written, name), path.Join(t.folder, name))
	}
	if output, _ := media.ParseOutput(t.output); output.Kind == media.KindSequence && t.job.Int("batch-count") <= 1 {
		pattern := path.Join(t.folder, path.Base(t.output))
		for _, name := range []string{t.output, pattern, written, t.folder} {
			add(name, pattern)
		}
	}
	return keys
}

// needOf finds the row that makes an input, or gives nil for an ordinary file. An input is another row's output if its
// path leads there, or if it has that output's name and there is no such file.
func (c *checker) needOf(ctx context.Context, t *task, option, name, source string) (*need, error) {
	wait := &awaited{name: name, source: source, exists: exists(source)}
	relative, inside := c.folder.relative(source)
	if inside {
		wait.keys = append(wait.keys, folded(relative))
	}
	if !wait.exists && filepath.IsLocal(name) {
		wait.keys = append(wait.keys, folded(path.Clean(filepath.ToSlash(name))))
	}
	for _, key := range wait.keys {
		file := c.made[key]
		if file.maker == nil || wait.exists && !c.isSameFile(source, relative, file) {
			continue
		}
		placeholder, err := c.placeholder(ctx, file, option, t.job.Int("continue-frames"))
		return &need{file, option, name, "\x00" + strconv.Itoa(len(t.needs)) + "\x00", placeholder}, err
	}
	if slices.ContainsFunc(wait.keys, func(key string) bool { return !c.unmade[key] && c.made[key].maker == nil }) {
		return nil, wait
	}
	return nil, nil
}

// isSameFile is false for a user's own file whose name differs from an output's only in letter case.
func (c *checker) isSameFile(source, relative string, file madeFile) bool {
	if relative == file.relative || relative == path.Dir(file.relative) {
		return true
	}
	a, _ := os.Stat(source)
	b, _ := os.Stat(c.folder.pathOf(file.relative))
	return os.SameFile(a, b)
}

func exists(source string) bool {
	if _, err := os.Stat(source); err == nil {
		return true
	}
	sequence, _ := media.SequenceAt(source)
	return sequence.Frames != nil
}

// placeholder gives the path of a file that is done, or else writes a white and silent one that an option cannot tell from it.
func (c *checker) placeholder(ctx context.Context, file madeFile, option string, continueFrames int) (string, error) {
	if file.maker.done {
		return c.folder.pathOf(file.relative), nil
	}
	outline, name := file.maker.outline, "placeholder"+strings.ToLower(path.Ext(file.relative))
	outline.Overlap = 0
	if options.Named(option).File == options.VideoFile { // only its end is read
		const enough = 33
		outline.Frames = min(outline.Frames, max(continueFrames, enough))
		outline.Seconds = min(outline.Seconds, float64(max(continueFrames, enough))/outline.FPS)
	}
	if name == "placeholder.mov" || name == "placeholder.webm" { // which are slower to write
		name = "placeholder.mp4"
	}
	switch output, _ := media.ParseOutput(file.relative); output.Kind {
	case media.KindSequence:
		name = "%d" + name
	case media.KindImage: // also one frame of a sequence
		outline = pipeline.Outline{Width: outline.Width, Height: outline.Height, Frames: 1}
	}
	key := jobs.Digest(outline, name)
	if c.placeholders[key] != "" {
		return c.placeholders[key], nil
	}
	target := filepath.Join(c.folder.work, key, name)
	white := image.NewRGBA(image.Rect(0, 0, outline.Width, outline.Height))
	for i := range white.Pix {
		white.Pix[i] = 0xff
	}
	video := media.VideoOf(slices.Repeat([]image.Image{white}, outline.Frames), outline.FPS, nil)
	if outline.HasSound {
		video.Audio = &media.Audio{Rate: media.VideoRate, Channels: 2, Samples: make([]float32, 2*int(outline.Seconds*media.VideoRate+0.5))}
	}
	output, _ := media.ParseOutput(target)
	if err := output.Save(ctx, video); err != nil {
		return "", outputErrorf("cannot write a placeholder for %s: %w", file.relative, err)
	}
	c.placeholders[key] = target
	return target, nil
}

// enter gives a task its record, and finds out whether an earlier run has done it. One that reads the output of a pending
// task is blocked, and so not done.
func (s *session) enter(ctx context.Context, t *task) error {
	if record, exists := s.results.records[t.output]; exists {
		t.earlier = &record
	}
	for _, n := range t.needs {
		if !n.maker.done {
			t.unmet++
			n.maker.dependents = append(n.maker.dependents, t)
		}
	}
	if t.unmet > 0 {
		s.results.records[t.output] = s.results.recordOf(t)
		return nil
	}
	if err := s.bind(ctx, t); err != nil {
		return err
	}
	t.done = s.results.enter(t)
	return nil
}

// bind gives a task the outputs that it needs, which are all there.
func (s *session) bind(ctx context.Context, t *task) error {
	if t.needs == nil {
		return nil
	}
	for _, n := range t.needs {
		n.path = s.folder.pathOf(n.relative)
		in, err := jobs.HashVideo(n.path)
		if err != nil {
			return err
		}
		id := t.addInput(n.option, n.name, n.path, in)
		values := slices.Clone(t.sealed[n.option])
		for i := range values {
			values[i] = strings.Replace(values[i], n.id, id, 1)
		}
		t.sealed[n.option], n.id = values, id
	}
	t.setKey(s.modelID)
	if s.checker.indexes() && !t.isSheet {
		if request, err := t.job.RequestWithin(ctx, t.locate, s.maxRAM()); err == nil { // else the worker will say why
			s.checker.indexInputs(ctx, t, request)
		}
	}
	return nil
}

// begin returns the pending tasks that a device can take at once, and the number of those that are blocked.
func (s *session) begin(ctx context.Context) (ready []*task, blocked int, _ error) {
	for _, t := range s.pending {
		switch {
		case t.unmet > 0:
			blocked++
		case t.isSheet:
			if err := s.makeSheet(ctx, t); err != nil {
				return nil, 0, err
			}
		default:
			ready = append(ready, t)
		}
	}
	return ready, blocked, nil
}

// finish records a task's outcome. It returns the tasks that are ready now, and the number that are no longer blocked:
// the others of those have ended too.
func (s *session) finish(ctx context.Context, t *task, drafts string, stats jobs.Stats, outcome error) (ready []*task, unblocked int, err error) {
	if err := s.record(t, drafts, stats, outcome); err != nil {
		return nil, 0, err
	}
	s.blockedMutex.Lock()
	defer s.blockedMutex.Unlock()
	for ended := []*task{t}; len(ended) > 0; ended = ended[1:] {
		for _, next := range ended[0].dependents {
			if next.unmet--; next.unmet > 0 {
				continue
			}
			unblocked++
			runs, err := s.unblock(ctx, next)
			switch {
			case err != nil:
				return nil, 0, err
			case runs:
				ready = append(ready, next)
			default:
				ended = append(ended, next)
			}
		}
	}
	return ready, unblocked, nil
}

// unblock reports whether a task whose needs have all ended is to run on a device. Otherwise it ends the task.
func (s *session) unblock(ctx context.Context, t *task) (runs bool, _ error) {
	if ctx.Err() != nil { // it stays pending
		return false, nil
	}
	for _, n := range t.needs {
		if !n.maker.done {
			return false, s.record(t, "", jobs.Stats{}, fmt.Errorf("it needs %s, which line %d failed to make", n.relative, n.maker.line))
		}
	}
	if err := s.bind(ctx, t); err != nil {
		return false, s.record(t, "", jobs.Stats{}, err)
	}
	if s.results.enter(t) { // its inputs came out as they were before
		s.countMutex.Lock()
		defer s.countMutex.Unlock()
		t.done = true
		s.count.Earlier++
		return false, nil
	}
	if t.isSheet {
		return false, s.makeSheet(ctx, t)
	}
	return true, nil
}
