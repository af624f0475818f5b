package output

import (
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/reel/reel/internal/cache"
	"github.com/reel/reel/media"
	"github.com/reel/reel/pipeline/internal/paths"
	"github.com/reel/reel/pipeline/internal/settings"
)

// records tells which files reel wrote for an output path before. Where the cache has lost a record, the files' stored
// settings can still show that they belong together.
const records = cache.Table[record]("outputs-v1")

type record struct {
	Folder string                 `json:"folder"`
	Files  map[string]writtenFile `json:"files"`
}

// writtenFile is a file as reel left it.
type writtenFile struct {
	Result   string `json:"result"` // the base name of the result that it is part of
	Size     int64  `json:"size"`
	Modified int64  `json:"modified"` // in nanoseconds since 1970
}

func (w writtenFile) describes(info fs.FileInfo) bool {
	return info.Mode().IsRegular() && w.Size == info.Size() && w.Modified == info.ModTime().UnixNano()
}

// noteWritten adds a result's files with derived names to those that a later run may replace.
func (r *Results) noteWritten(result int, written []string) {
	for _, path := range written {
		info, err := os.Lstat(path)
		if err == nil && (path != r.files.Path || r.files.Derived) {
			r.earlier[filepath.Base(path)] = writtenFile{filepath.Base(r.paths[result]), info.Size(), info.ModTime().UnixNano()}
		}
	}
}

func (r *Results) recordKey() string {
	path := filepath.Join(realFolder(r.files.Path), filepath.Base(r.files.Path))
	return fmt.Sprint(path, "\n", r.files.First)
}

// storeRecord ignores a failure: without the record, the next run goes by the files' settings or refuses.
func (r *Results) storeRecord() {
	if len(r.earlier) == 0 {
		return
	}
	key := r.recordKey()
	records.Prune(key, func(old record) bool { return paths.Absent(old.Folder) })
	_ = records.Store(key, record{realFolder(r.files.Path), r.earlier})
}

// findEarlier finds the files that these results may replace.
func (r *Results) findEarlier() {
	r.earlier = map[string]writtenFile{}
	if r.files.NoReplace {
		return
	}
	for name, file := range records.Load(r.recordKey()).Files {
		_, err := os.Lstat(r.beside(name))
		if err == nil && name == filepath.Base(name) {
			r.earlier[name] = file
		}
	}
	if len(r.earlier) > 0 || r.files.Derived || (len(r.outputs) > 1 && !r.isOneEarlierBatch()) {
		return
	}
	for i, output := range r.outputs {
		r.noteWritten(i, filesOfOneResult(output))
	}
}

// storedFlags is nil unless the file exists and has reel's settings.
func storedFlags(path string) settings.Flags {
	text, err := settings.Read(path)
	if err != nil {
		return nil
	}
	return settings.Parse(text).Flags
}

// isOneEarlierBatch reports whether several of the numbered results exist, and differ only in seeds that count up.
func (r *Results) isOneEarlierBatch() bool {
	var first settings.Flags
	found := 0
	for i, output := range r.outputs {
		flags := storedFlags(output.FramePaths(1)[0])
		if flags == nil {
			continue
		}
		seed, _ := strconv.ParseInt(flags.First("seed"), 10, 64)
		flags.Set("seed", strconv.FormatInt(seed-int64(i), 10))
		if first == nil {
			first = flags
		}
		if !maps.EqualFunc(flags, first, slices.Equal) {
			return false
		}
		found++
	}
	return found > 1
}

// filesOfOneResult lists the existing files of an output that have the same settings as its first.
func filesOfOneResult(output *media.Output) []string {
	const maxFrames = 1 << 13 // above any request's, against a file that claims billions
	first := storedFlags(output.FramePaths(1)[0])
	if first == nil {
		return nil
	}
	differs := func(path string) bool { return !maps.EqualFunc(storedFlags(path), first, slices.Equal) }
	frames, _ := strconv.Atoi(first.First("video-frames"))
	if output.Kind == media.KindSequence && (frames < 2 || !differs(output.FrameName(-1))) {
		return nil // it is a single image, whose name the user may have chosen, or in the middle of another sequence
	}
	possible := output.Paths(media.Contents{Frames: min(frames, maxFrames), Audio: true})
	return slices.DeleteFunc(possible, differs)
}
