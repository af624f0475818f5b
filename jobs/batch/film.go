package batch

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/reel/reel/jobs"
	"github.com/reel/reel/media"
	"github.com/reel/reel/pipeline"
)

// misfitFlags lists those of jobs.EncodingOptions that a job has from the command line, and that its output cannot take.
// They apply to each output whose format has that setting, since a batch may mix stills, shots and a film.
func (c *checker) misfitFlags(job, row jobs.Job, output string) (misfits []string) {
	taken := jobs.Job{}
	for _, name := range jobs.EncodingOptions {
		if row.Has(name) {
			taken[name] = row[name]
		}
	}
	for _, name := range jobs.EncodingOptions {
		if !job.Has(name) || row.Has(name) {
			continue
		}
		taken[name] = job[name]
		_, err := jobs.ParseFiles(taken.Files(output))
		if earlier, tried := c.misfits[name]; !tried || earlier != nil {
			c.misfits[name] = err
		}
		if err != nil {
			delete(taken, name)
			misfits = append(misfits, name)
		}
	}
	return misfits
}

// checkFlagsUsed sets the film's files, and refuses a flag that suits no output.
func (c *checker) checkFlagsUsed() error {
	if c.Film != "" {
		job := jobs.Job{}.Over(c.Defaults)
		for _, name := range c.misfitFlags(job, nil, c.Film) {
			delete(job, name)
		}
		c.filmFiles = job.Files(c.Film)
	}
	for _, name := range jobs.EncodingOptions {
		if err := c.misfits[name]; err != nil && !slices.Contains(c.Optional, name) {
			return jobs.Refusef("--%s suits no output of the batch: %w", name, err)
		}
	}
	return nil
}

// checkFilmPath needs no model.
func (s *session) checkFilmPath(ctx context.Context) error {
	if s.Film == "" {
		return nil
	}
	if output, err := media.ParseOutput(s.Film); err == nil && output.Kind != media.KindVideo {
		return jobs.Refusef("--join takes one video's file, such as film.mp4, and not %s", s.Film)
	}
	return pipeline.CheckOutput(ctx, s.Film)
}

// original is the task whose video this one reworks, as a retake or an upscale does, through any others that do so.
// For a task that reworks none it is the task itself.
func (t *task) original() *task {
	for _, n := range t.needs {
		if n.option == "init-video" {
			return n.maker.original()
		}
	}
	return t
}

// overlap is the number of the video's first frames that repeat the end of another.
func (t *task) overlap() int {
	first := t.original().outline
	return min(int(float64(first.Overlap)*t.outline.FPS/first.FPS+0.5), t.outline.Frames-1)
}

// checkFilm picks the shots, and checks that they can be joined and that the film would replace no file of the batch.
func (s *session) checkFilm(ctx context.Context) error {
	if s.Film == "" {
		return nil
	}
	// A video that another row makes anew, follows or is masked by, is material and no shot.
	isMaterial := map[*task]bool{}
	for _, t := range s.tasks {
		for _, n := range t.needs {
			isMaterial[n.maker] = isMaterial[n.maker] || slices.Contains([]string{"init-video", "control-video", "mask"}, n.option)
		}
	}
	wrong := mistakes{file: s.File}
	var leftOut []string
	for _, t := range byLine(s.tasks) {
		if t.outline.Frames <= 1 || isMaterial[t] {
			leftOut = append(leftOut, t.output)
			continue
		}
		s.shots = append(s.shots, t)
		wrong.add(t.line, checkShot(t))
	}
	slices.SortStableFunc(s.shots, func(a, b *task) int { return a.original().line - b.original().line })
	if len(s.shots) == 0 {
		return jobs.Refusef("no row of %s makes a video to join", s.File)
	}
	if leftOut != nil {
		s.Config.Notice(fmt.Sprintf("the film leaves out stills, audio and the videos that other rows rework: %.200s", strings.Join(leftOut, ", ")))
	}
	return cmp.Or(wrong.err(), s.checkFilmFile(ctx))
}

func checkShot(t *task) error {
	if t.job.Int("batch-count") > 1 {
		return jobs.Refusef("a film takes one video of each row; leave out batch-count, or --join")
	}
	output, _ := media.ParseOutput(t.output)
	if err := output.CheckReadable(); err != nil {
		return jobs.Refusef("the film is made from the rows' files, and %w", err)
	}
	return nil
}

func (s *session) checkFilmFile(ctx context.Context) error {
	first := s.shots[0].outline
	contents := media.Contents{Width: first.Width, Height: first.Height, FPS: first.FPS}
	for _, t := range s.shots {
		contents.Frames += t.outline.Frames
		contents.Audio = contents.Audio || t.outline.HasSound
		if o := t.outline; o.Width != first.Width || o.Height != first.Height || o.FPS != first.FPS {
			s.Config.Notice(fmt.Sprintf("%s is %dx%d at %v fps, so in the film it is fitted to the first shot's %dx%d at %v fps",
				t.output, o.Width, o.Height, o.FPS, first.Width, first.Height, first.FPS))
		}
	}
	output, _ := jobs.ParseFiles(s.filmFiles) // checkFilmPath and misfitFlags have checked them
	if _, err := output.Check(ctx, contents); err != nil {
		return outputErrorf("cannot write %s: %w", s.Film, err)
	}
	for _, file := range output.Paths(contents) {
		resolved, _ := realPath(file)
		if in := s.results.inputs.find(resolved); in != nil {
			return jobs.Refusef("the film would replace %s, which the batch reads; choose another name", in.path)
		}
		relative, inside := s.folder.relative(file)
		if t := cmp.Or(s.results.claims.files[folded(relative)], s.results.claims.folders[folded(relative)]); inside && t != nil {
			return jobs.Refusef("the film would replace the output of line %d, %s; choose another name", t.line, t.output)
		}
	}
	return nil
}

// join writes the film of a batch whose tasks are all done.
func (s *session) join(ctx context.Context) error {
	if s.Film == "" {
		return nil
	}
	var film pipeline.Film
	for _, t := range s.shots {
		file := filepath.Join(s.Folder, t.folder, path.Base(t.output))
		film.Shots = append(film.Shots, pipeline.Shot{Path: file, Overlap: new(t.overlap()), FPS: t.outline.FPS})
	}
	return film.Save(ctx, s.filmFiles)
}
