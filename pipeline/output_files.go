package pipeline

import (
	"cmp"
	"context"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/reel/reel/internal/fault"
	"github.com/reel/reel/media"
)

const maxCount = 1000

// outputs are the checked files of a job's results. They keep these rules:
//
//   - No file replaces an input.
//   - A file whose name reel derived (a frame, a WAV beside the frames, a numbered result) replaces only what reel wrote
//     for the same Files.Path and Files.First, and only while that is unchanged.
//   - A result replaces an earlier one whole: frames and a WAV that only the earlier one had are removed.
type outputs struct {
	Files
	contents media.Contents
	inputs   inputFiles
	notice   string

	paths []string // of each result; for a sequence, its pattern
	each  []*media.Output
	saved int

	earlier map[string]writtenFile // by base name; all of an output's files lie in one folder
}

func newOutputs(ctx context.Context, files Files, contents media.Contents, inputs inputFiles) (*outputs, error) {
	count := cmp.Or(files.Count, 1)
	if count < 1 || count > maxCount || files.First < 0 {
		return nil, fault.Errorf(ErrRequest, "there are to be %d results numbered from %d; use 1 to %d, from 0 or more", count, files.First, maxCount)
	}
	out := &outputs{Files: files, contents: contents, inputs: inputs}
	all, err := media.ParseOutput(files.Path)
	if err != nil {
		return nil, outputError(ctx, files.Path, err)
	}
	all.First = files.First
	for i := range count {
		path := all.Result(i, count, contents.Frames)
		output, err := media.ParseOutput(path)
		if err == nil {
			output.First = files.First
			out.notice, err = output.Check(ctx, contents)
		}
		if err != nil {
			return nil, outputError(ctx, path, err)
		}
		out.paths, out.each = append(out.paths, path), append(out.each, output)
	}
	out.findEarlier()
	for i := range count {
		if _, err := out.check(i, contents); err != nil {
			return nil, err
		}
	}
	return out, nil
}

// refuseInputs checks the results, and the job's trace if it has one, against the inputs and each other.
func (o *outputs) refuseInputs(trace *Trace) error {
	var paths []string
	for _, output := range o.each {
		paths = append(paths, output.Paths(o.contents)...)
	}
	if trace == nil || trace.path == "" {
		return o.inputs.refuse(paths...)
	}
	folder, name := realFolder(trace.path), filepath.Base(trace.path)
	sameName := func(path string) bool { return filepath.Base(path) == name }
	if folder == realFolder(o.Path) && slices.ContainsFunc(paths, sameName) {
		return fault.Errorf(ErrOutput, "the trace would replace the result %s; choose another name", trace.path)
	}
	return o.inputs.refuse(append(paths, trace.path)...)
}

// realFolder is the absolute folder of a file, with its symbolic links resolved as far as it exists.
func realFolder(path string) string {
	folder := absolute(filepath.Dir(path))
	if resolved, err := filepath.EvalSymlinks(folder); err == nil {
		return resolved
	}
	if folder == filepath.Dir(folder) {
		return folder
	}
	return filepath.Join(realFolder(folder), filepath.Base(folder))
}

// beside is the path of a file in the output's folder.
func (o *outputs) beside(name string) string {
	folder, _ := filepath.Split(o.Path)
	return folder + name
}

// named reports whether the user gave this very path, and so agreed to lose what is there.
func (o *outputs) named(path string) bool { return path == o.Path && !o.NoReplace }

// check applies the rules to one result, and gives the earlier files that would be left over.
func (o *outputs) check(result int, contents media.Contents) (stale []string, _ error) {
	paths := o.each[result].Paths(contents)
	stale = o.leftOver(result, paths)
	touched := slices.Concat(paths, stale)
	if err := o.inputs.refuse(touched...); err != nil {
		return nil, err
	}
	for _, path := range touched {
		info, err := os.Lstat(path)
		if err != nil || o.named(path) {
			continue
		}
		switch earlier, known := o.earlier[filepath.Base(path)]; {
		case !known:
			return nil, fault.Errorf(ErrOutput, "%s exists, and reel did not write it as part of %s; move it, or choose another name", path, o.Path)
		case !earlier.describes(info):
			return nil, fault.Errorf(ErrOutput, "%s has changed since reel wrote it as part of %s; move it, or choose another name", path, o.Path)
		}
	}
	return stale, nil
}

// leftOver lists the other files of the earlier results that these paths replace.
func (o *outputs) leftOver(result int, paths []string) (stale []string) {
	replaced := map[string]bool{filepath.Base(o.paths[result]): true}
	written := map[string]bool{}
	for _, path := range paths {
		name := filepath.Base(path)
		written[name] = true
		if earlier, known := o.earlier[name]; known {
			replaced[earlier.Result] = true
		}
	}
	for name, earlier := range o.earlier {
		if replaced[earlier.Result] && !written[name] {
			stale = append(stale, o.beside(name))
		}
	}
	slices.Sort(stale)
	return stale
}

// save writes one result. The rules are applied again when it is whole, since the job may have taken hours.
func (o *outputs) save(ctx context.Context, result int, clip media.Video) error {
	var stale []string
	output := o.each[result]
	output.BeforeCommit = func() (err error) {
		stale, err = o.check(result, clip.Contents())
		return err
	}
	if err := output.Save(ctx, clip); err != nil {
		return outputError(ctx, o.paths[result], err)
	}
	defer o.remember()
	for _, path := range output.Paths(clip.Contents()) {
		if info, err := os.Lstat(path); err == nil && path != o.Path {
			o.earlier[filepath.Base(path)] = newWrittenFile(o.paths[result], info)
		}
	}
	for _, path := range stale {
		if err := os.Remove(path); err != nil && !os.IsNotExist(err) {
			return fault.Errorf(ErrOutput, "%s is written, but an older file of it remains: %w", o.paths[result], err)
		}
		delete(o.earlier, filepath.Base(path))
	}
	return nil
}

// writtenFile is a file as reel left it.
type writtenFile struct {
	Result   string `json:"result"` // the base name of the result that it is part of
	Size     int64  `json:"size"`
	Modified int64  `json:"modified"` // in nanoseconds since 1970
}

func newWrittenFile(result string, info fs.FileInfo) writtenFile {
	return writtenFile{filepath.Base(result), info.Size(), info.ModTime().UnixNano()}
}

func (w writtenFile) describes(info fs.FileInfo) bool {
	return info.Mode().IsRegular() && w.Size == info.Size() && w.Modified == info.ModTime().UnixNano()
}
