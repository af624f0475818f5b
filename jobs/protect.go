package jobs

import (
	"io/fs"
	"os"
	"path/filepath"
)

// fileSet finds files by what they are and not by their names, so it sees through links, mounts and letter case.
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

// protectInputs refuses tasks that would write over a file that the batch reads. It also has the results keep such
// a file where they would remove it as outdated.
func (r *run) protectInputs(wrong *mistakes) {
	inputs := fileSet{}
	inputs.add(r.File, 0)
	inputs.add(r.Defaults.Text("from"), 0)
	for _, t := range r.tasks {
		for _, path := range t.sources {
			inputs.add(path, t.line)
		}
	}
	r.results.inputs = inputs
	if in := inputs.find(filepath.Join(r.folder.real, resultsName)); in != nil {
		wrong.add(max(in.line, 1), Refusef("the batch would write its records over %s; name another folder", in.path))
	}
	for _, t := range r.pending {
		for _, path := range t.paths() {
			in := inputs.find(filepath.Join(r.folder.real, path))
			switch {
			case in == nil:
			case in.line == 0:
				wrong.add(t.line, Refusef("its output would replace %s, which the batch reads; choose another name", in.path))
			default:
				wrong.add(in.line, Refusef("its input %s is about to be written by line %d; make that in a batch before this one", in.path, t.line))
			}
		}
	}
}
