package pipeline

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/reel/reel/internal/cache"
	"github.com/reel/reel/media"
)

// This file tells which files reel wrote for an output before. The cache has a record of them. Where that is gone,
// their stored settings can still show that they belong together.

type outputRecord struct {
	Folder string                 `json:"folder"`
	Files  map[string]writtenFile `json:"files"`
}

const outputRecords = cache.Table[outputRecord]("outputs-v1")

func (o *outputs) recordKey() string {
	return fmt.Sprint(filepath.Join(realFolder(o.Path), filepath.Base(o.Path)), "\n", o.First)
}

// remember gives no error: without the record the next run falls back on the settings, or refuses.
func (o *outputs) remember() {
	if len(o.earlier) == 0 {
		return
	}
	key := o.recordKey()
	outputRecords.Prune(key, func(record outputRecord) bool { return isAbsent(record.Folder) })
	_ = outputRecords.Store(key, outputRecord{realFolder(o.Path), o.earlier})
}

func (o *outputs) findEarlier() {
	o.earlier = map[string]writtenFile{}
	if o.NoReplace {
		return
	}
	for name, file := range outputRecords.Load(o.recordKey()).Files {
		if _, err := os.Lstat(o.beside(name)); err == nil && name == filepath.Base(name) {
			o.earlier[name] = file
		}
	}
	if len(o.earlier) > 0 || (len(o.each) > 1 && !o.isOneEarlierJob()) {
		return
	}
	for i, output := range o.each {
		for _, path := range filesOfOneResult(output) {
			if info, err := os.Lstat(path); err == nil && path != o.Path {
				o.earlier[filepath.Base(path)] = newWrittenFile(o.paths[i], info)
			}
		}
	}
}

// storedFlags is nil unless the file exists and has reel's settings.
func storedFlags(path string) map[string][]string {
	settings, err := ReadStoredSettings(path)
	if err != nil {
		return nil
	}
	return settings.Flags
}

func firstValue(flags map[string][]string, name string) string {
	if len(flags[name]) == 0 {
		return ""
	}
	return flags[name][0]
}

// isOneEarlierJob reports whether several of the numbered results exist, and differ only in seeds that count up.
func (o *outputs) isOneEarlierJob() bool {
	var first map[string][]string
	found := 0
	for i, output := range o.each {
		flags := storedFlags(output.FramePaths(1)[0])
		if flags == nil {
			continue
		}
		seed, _ := strconv.ParseInt(firstValue(flags, "seed"), 10, 64)
		flags["seed"] = spelled(seed - int64(i))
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
	path := output.FramePaths(1)[0]
	first := storedFlags(path)
	if first == nil {
		return nil
	}
	same := func(path string) bool { return maps.EqualFunc(storedFlags(path), first, slices.Equal) }
	frames, _ := strconv.Atoi(firstValue(first, "video-frames"))
	if output.Kind == media.Sequence && (frames < 2 || same(output.FrameName(-1))) {
		return nil // a single image, which may have been given its name, or the middle of a sequence
	}
	return filtered(output.Paths(media.Contents{Frames: min(frames, maxFrames), Audio: true}), same)
}
