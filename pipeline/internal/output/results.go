// Package output writes a job's results, previews, traces and latents. It keeps these rules:
//
//   - No file replaces an input.
//   - A file whose name reel derived (a frame, a WAV beside the frames, a numbered result) replaces only what reel wrote
//     for the same Files.Path and Files.First, and only while that is unchanged.
//   - A result replaces an earlier one whole: frames and a WAV that only the earlier one had are removed.
package output

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"

	"github.com/reel/reel/internal/fault"
	"github.com/reel/reel/media"
	"github.com/reel/reel/pipeline/internal/paths"
)

const maxCount = 1000

// Files has the fields of pipeline.Files, which describes them.
type Files struct {
	Path         string
	Count        int
	First        int
	NoParameters bool
	NoReplace    bool
	Derived      bool
	Codec        string
	Quality      int
	BitDepth     int
}

// Parse gives the output at Path, without looking at the disk.
func (f Files) Parse(ctx context.Context) (*media.Output, error) {
	output, err := media.ParseOutput(f.Path)
	if err == nil {
		output.First = f.First
		err = output.SetEncoding(media.Encoding{Codec: f.Codec, Quality: f.Quality, BitDepth: f.BitDepth})
	}
	return output, writeError(ctx, f.Path, err)
}

// Results are the checked destinations of a job's results, which are saved in order.
type Results struct {
	Contents media.Contents // of each result
	Notice   string         // what the user should know about the format, or ""

	files     Files
	protected Protected
	paths     []string // of each result; for an image sequence, its pattern
	outputs   []*media.Output
	saved     int
	earlier   map[string]writtenFile // by base name, since all the files are in one folder
}

// Prepare checks, before any costly work, that results with those contents can be written and break no rule.
func Prepare(ctx context.Context, files Files, contents media.Contents, protected Protected) (*Results, error) {
	count := cmp.Or(files.Count, 1)
	if count < 1 || count > maxCount || files.First < 0 {
		return nil, fault.Errorf(fault.ErrRequest, "there are to be %d results numbered from %d; use 1 to %d, from 0 or more",
			count, files.First, maxCount)
	}
	pattern, err := files.Parse(ctx)
	if err != nil {
		return nil, err
	}
	r := &Results{Contents: contents, files: files, protected: protected}
	for i := range count {
		path := pattern.Result(i, count, contents.Frames)
		if err := r.add(ctx, path); err != nil {
			return nil, writeError(ctx, path, err)
		}
	}
	r.findEarlier()
	for i := range count {
		if _, err := r.check(i, contents); err != nil {
			return nil, err
		}
	}
	return r, nil
}

func (r *Results) add(ctx context.Context, path string) error {
	files := r.files
	files.Path = path
	output, err := files.Parse(ctx)
	if err != nil {
		return err
	}
	r.Notice, err = output.Check(ctx, r.Contents)
	if err != nil {
		return err
	}
	r.paths = append(r.paths, path)
	r.outputs = append(r.outputs, output)
	return nil
}

// Check checks that a small result could be written at Path.
func (f Files) Check(ctx context.Context) error {
	output, err := f.Parse(ctx)
	if err != nil {
		return err
	}
	smallest := media.Contents{Frames: 1, Width: 2, Height: 2, FPS: 1, Audio: output.Kind == media.KindAudio}
	_, err = output.Check(ctx, smallest)
	return writeError(ctx, f.Path, err)
}

// Saved lists the paths of the results that have been written.
func (r *Results) Saved() []string { return r.paths[:r.saved] }

// Unsaved lists the paths of the other results.
func (r *Results) Unsaved() []string { return r.paths[r.saved:] }

// Guard replaces the protected files, and checks the results and the job's trace against them and each other.
// tracePath is "" for a job without a trace file.
func (r *Results) Guard(protected Protected, tracePath string) error {
	r.protected = protected
	var written []string
	for _, output := range r.outputs {
		written = append(written, output.Paths(r.Contents)...)
	}
	if tracePath == "" {
		return protected.Check(written...)
	}
	sameName := func(path string) bool { return filepath.Base(path) == filepath.Base(tracePath) }
	if realFolder(tracePath) == realFolder(r.files.Path) && slices.ContainsFunc(written, sameName) {
		return fault.Errorf(fault.ErrOutput, "the trace would replace the result %s; choose another name", tracePath)
	}
	return protected.Check(append(written, tracePath)...)
}

// realFolder is the absolute folder of a file, with its symbolic links resolved as far as it exists.
func realFolder(path string) string {
	folder := paths.Absolute(filepath.Dir(path))
	if resolved, err := filepath.EvalSymlinks(folder); err == nil {
		return resolved
	}
	if folder == filepath.Dir(folder) {
		return folder
	}
	return filepath.Join(realFolder(folder), filepath.Base(folder))
}

// beside is the path of a file in the results' folder.
func (r *Results) beside(name string) string {
	folder, _ := filepath.Split(r.files.Path)
	return folder + name
}

// check applies the rules to one result, and returns the earlier files that writing it would leave over.
func (r *Results) check(result int, contents media.Contents) (stale []string, _ error) {
	written := r.outputs[result].Paths(contents)
	stale = r.leftOver(result, written)
	touched := slices.Concat(written, stale)
	if err := r.protected.Check(touched...); err != nil {
		return nil, err
	}
	for _, path := range touched {
		if err := r.checkReplaceable(path); err != nil {
			return nil, err
		}
	}
	return stale, nil
}

func (r *Results) checkReplaceable(path string) error {
	info, err := os.Lstat(path)
	exists := err == nil
	namedByUser := path == r.files.Path && !r.files.NoReplace && !r.files.Derived
	earlier, known := r.earlier[filepath.Base(path)]
	switch {
	case !exists || namedByUser:
		return nil
	case !known && r.files.Derived:
		return fault.Errorf(fault.ErrOutput, "%s exists, and reel did not give it that name; move it, or choose another name", path)
	case !known:
		return fault.Errorf(fault.ErrOutput, "%s exists, and reel did not write it as part of %s; move it, or choose another name", path, r.files.Path)
	case !earlier.describes(info):
		return fault.Errorf(fault.ErrOutput, "%s has changed since reel wrote it as part of %s; move it, or choose another name", path, r.files.Path)
	}
	return nil
}

// leftOver lists the other files of the earlier results that these files replace.
func (r *Results) leftOver(result int, written []string) (stale []string) {
	replacedResults := map[string]bool{filepath.Base(r.paths[result]): true}
	writtenNames := map[string]bool{}
	for _, path := range written {
		name := filepath.Base(path)
		writtenNames[name] = true
		if earlier, known := r.earlier[name]; known {
			replacedResults[earlier.Result] = true
		}
	}
	for name, earlier := range r.earlier {
		if replacedResults[earlier.Result] && !writtenNames[name] {
			stale = append(stale, r.beside(name))
		}
	}
	slices.Sort(stale)
	return stale
}

// writeError makes an ErrOutput of a failure to write, unless the context has ended.
func writeError(ctx context.Context, path string, err error) error {
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return ctx.Err()
	case errors.Is(err, fault.ErrOutput):
		return err
	}
	return fault.Errorf(fault.ErrOutput, "cannot write %s: %w", path, err)
}
