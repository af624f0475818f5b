package media

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// Sequence is a video that is stored as a file for each frame.
type Sequence struct {
	Frames []string // in the order of the numbers in their names
	Audio  string   // a WAV that goes with them, or ""
}

// Files lists the frames and any audio.
func (s Sequence) Files() []string {
	if s.Audio == "" {
		return s.Frames
	}
	return append(slices.Clip(s.Frames), s.Audio)
}

var imageExtensions = strings.Fields(".png .jpg .jpeg .webp .avif .heic .bmp .tif .tiff .gif")

// SequenceAt lists the images in a folder, with its WAV if it has just one, or those that a pattern such as
// frame_%04d.png or *.png names, with the WAV that reel writes beside such frames. For any other path it gives the zero
// value: a file of that very name is never a pattern.
func SequenceAt(path string) (Sequence, error) {
	info, err := os.Stat(path)
	isFolder := err == nil && info.IsDir()
	pattern := patternOf(filepath.Base(path))
	if !isFolder && (err == nil || pattern == nil) {
		return Sequence{}, nil
	}
	folder := path
	if !isFolder {
		folder = filepath.Dir(path)
	}
	entries, err := os.ReadDir(folder)
	if err != nil {
		return Sequence{}, err
	}
	var s Sequence
	var audio []string
	beside := filepath.Base((&Output{Kind: KindSequence, path: path}).AudioName())
	for _, entry := range entries {
		name := entry.Name()
		switch extension := strings.ToLower(filepath.Ext(name)); {
		case entry.IsDir() || strings.HasPrefix(name, "."): // such as macOS's ._0001.png
		case extension == ".wav" && (isFolder || name == beside):
			audio = append(audio, filepath.Join(folder, name))
		case slices.Contains(imageExtensions, extension) && (isFolder || pattern.MatchString(name)):
			s.Frames = append(s.Frames, filepath.Join(folder, name))
		}
	}
	if len(s.Frames) == 0 {
		return Sequence{}, fmt.Errorf("%s: there are no frames; name a video, a folder of images, or a pattern such as frame_%%04d.png", path)
	}
	if len(audio) == 1 {
		s.Audio = audio[0]
	}
	slices.SortStableFunc(s.Frames, compareNumbered)
	return s, checkOneSeries(path, s.Frames)
}

var wildcards = regexp.MustCompile(`%%|%(0?\d)?d|\*`)

// patternOf is nil for a name without a number's verb or a star.
func patternOf(name string) *regexp.Regexp {
	expression, at, found := "", 0, false
	for _, match := range wildcards.FindAllStringIndex(name, -1) {
		expression += regexp.QuoteMeta(name[at:match[0]])
		at = match[1]
		switch name[match[0]:at] {
		case "%%":
			expression += "%"
		case "*":
			expression, found = expression+".*", true
		default:
			expression, found = expression+`\d+`, true
		}
	}
	pattern, err := regexp.Compile("(?s)^" + expression + regexp.QuoteMeta(name[at:]) + "$")
	if !found || err != nil { // a name that is not UTF-8 does not compile
		return nil
	}
	return pattern
}

var digitRuns = regexp.MustCompile(`\d+`)

// compareNumbered puts 9.png before 10.png.
func compareNumbered(a, b string) int {
	numbers := func(path string) []string { return digitRuns.FindAllString(filepath.Base(path), -1) }
	return slices.CompareFunc(numbers(a), numbers(b), func(x, y string) int {
		x, y = strings.TrimLeft(x, "0"), strings.TrimLeft(y, "0")
		return cmp.Or(cmp.Compare(len(x), len(y)), cmp.Compare(x, y))
	})
}

// checkOneSeries refuses names that differ in more than their numbers, such as those of frames and their masks, or of
// a thumbnail, which would otherwise be shuffled into the video.
func checkOneSeries(path string, frames []string) error {
	series := func(frame string) string {
		return strings.ToLower(digitRuns.ReplaceAllString(filepath.Base(frame), "0"))
	}
	first := series(frames[0])
	for _, frame := range frames {
		if series(frame) != first {
			return fmt.Errorf("%s: %s and %s are not frames of one series; name one with a pattern, such as frame_%%04d.png",
				path, filepath.Base(frames[0]), filepath.Base(frame))
		}
	}
	return nil
}
