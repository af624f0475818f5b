package batch

import (
	"io/fs"
	"os"
	"path/filepath"

	"github.com/reel/reel/jobs"
)

// fileSet finds files by identity and not by name, so it sees through links, mounts and letter case.
type fileSet map[fileStamp][]fileEntry

// fileStamp narrows the search, since os.SameFile can only compare two files.
type fileStamp struct{ bytes, modified int64 }

type fileEntry struct {
	info fs.FileInfo
	path string
	line int // of the first row that reads it, or 0 if the whole batch does
}

func stampOf(info fs.FileInfo) fileStamp { return fileStamp{info.Size(), info.ModTime().UnixNano()} }

func (s fileSet) add(path string, line int) {
	info, err := os.Stat(path)
	if err == nil && s.findInfo(info) == nil {
		s[stampOf(info)] = append(s[stampOf(info)], fileEntry{info, path, line})
	}
}

// find does not follow a link at the path itself, which a batch never replaces.
func (s fileSet) find(path string) *fileEntry {
	info, err := os.Lstat(path)
	if err != nil {
		return nil
	}
	return s.findInfo(info)
}

func (s fileSet) findInfo(info fs.FileInfo) *fileEntry {
	for _, entry := range s[stampOf(info)] {
		if os.SameFile(entry.info, info) {
			return &entry
		}
	}
	return nil
}

// protectInputs refuses tasks that would write over a file that the batch reads. It also keeps the results from
// removing such a file as outdated.
func (s *session) protectInputs(wrong *mistakes) {
	inputs := fileSet{}
	inputs.add(s.File, 0)
	inputs.add(s.Defaults.Text("from"), 0)
	for _, t := range s.tasks {
		for _, path := range t.sources {
			inputs.add(path, t.line)
		}
	}
	s.results.inputs = inputs
	if in := inputs.find(filepath.Join(s.folder.real, resultsName)); in != nil {
		wrong.add(max(in.line, 1), jobs.Refusef("the batch would write its records over %s; name another folder", in.path))
	}
	for _, t := range s.pending {
		for _, path := range t.paths() {
			in := inputs.find(filepath.Join(s.folder.real, path))
			switch {
			case in == nil:
			case in.line == 0:
				wrong.add(t.line, jobs.Refusef("its output would replace %s, which the batch reads; choose another name", in.path))
			default:
				wrong.add(in.line, jobs.Refusef("its input %s is about to be written by line %d; choose another name", in.path, t.line))
			}
		}
	}
}
