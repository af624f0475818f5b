package jobs

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/reel/reel/internal/atomicfile"
)

const resultsVersion = 1

// The states of a job.
const (
	Pending = "pending"
	Done    = "done"
	Failed  = "failed"
)

// Record is a line of results.jsonl.
type Record struct {
	Version int    `json:"version"`
	Line    int    `json:"line,omitempty"` // 0 once the job file has no such row
	Output  string `json:"output"`
	Status  string `json:"status"`
	Error   string `json:"error,omitempty"`
	Prompt  string `json:"prompt"`
	Seed    int    `json:"seed"`
	Key     string `json:"key"`
	// Files are those that were last written for this output. Unless the job is done, they are outdated
	// or lack their audio.
	Files []File `json:"files,omitempty"`
	Effort
	Finished time.Time `json:"finished,omitzero"`
}

// Effort is what it took to run a job.
type Effort struct {
	Preset  string             `json:"preset,omitempty"`
	Worker  string             `json:"worker,omitempty"`
	Device  string             `json:"device,omitempty"`
	Tries   int                `json:"tries,omitempty"`
	Seconds map[string]float64 `json:"seconds,omitempty"`
}

// File is an output as it was written.
type File struct {
	Path   string `json:"path"`
	Bytes  int64  `json:"bytes"`
	SHA256 string `json:"sha256"`
}

// results is results.jsonl. Lines are appended while a batch runs, and an output's last one counts. A record is
// written before its files get their names, so that a crash leaves no file of which the batch does not know.
type results struct {
	*folder
	claims
	overwrite bool
	inputs    fileSet // which no outdated output takes with it

	mutex   sync.Mutex
	records map[string]Record   // by output
	written map[string][]string // the hashes of what the batch has put at each folded path
	torn    bool                // the last line was cut off
}

func readResults(f *folder) (*results, error) {
	r := &results{folder: f, claims: claims{map[string]*task{}, map[string]*task{}}, records: map[string]Record{}, written: map[string][]string{}}
	name := filepath.Join(f.name, resultsName)
	data, err := os.ReadFile(name)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, outputError{err}
	}
	number := 0
	for line := range bytes.Lines(data) {
		var record Record
		number++
		switch err := json.Unmarshal(line, &record); {
		case len(bytes.TrimSpace(line)) == 0:
		case err != nil && !bytes.HasSuffix(line, []byte("\n")) && (number > 1 || line[0] == '{'):
			r.torn = true
		case record.Version > resultsVersion:
			return nil, outputErrorf("%s is from a later release of reel; use that, or name another folder", name)
		case err != nil || record.Version < 1 || record.Output == "":
			return nil, outputErrorf("%s, line %d is no record of reel's; take it out, or name another folder", name, number)
		default:
			record.Line = 0
			r.note(record)
		}
	}
	return r, nil
}

func (r *results) note(record Record) {
	r.records[record.Output] = record
	for _, file := range record.Files {
		r.written[folded(file.Path)] = append(r.written[folded(file.Path)], file.SHA256)
	}
}

// recordOf is a task's record before it has run.
func (r *results) recordOf(t *task) Record {
	return Record{
		Version: resultsVersion, Line: t.line, Output: t.output, Status: Pending, Prompt: t.prompt, Seed: t.job.Int("seed"),
		Key: t.key, Files: r.records[t.output].Files, Effort: Effort{Preset: t.preset},
	}
}

// hash is that of an ordinary file in the folder. Anything else that exists has "?".
func (r *results) hash(name string) string {
	if r.root == nil {
		return ""
	}
	info, err := r.root.Lstat(name)
	if errors.Is(err, fs.ErrNotExist) {
		return ""
	}
	if err == nil && info.Mode().IsRegular() {
		if sum, _, err := hashOf(r.root.Open(name)); err == nil {
			return sum
		}
	}
	return "?"
}

// enter gives the task its record, and tells whether an earlier run has done it.
func (r *results) enter(t *task) (done bool) {
	record := r.records[t.output]
	done = record.Status == Done && record.Key == t.key && slices.EqualFunc(record.Files, t.paths(), func(file File, path string) bool {
		return file.Path == path && r.hash(path) == file.SHA256
	})
	if record.Line = t.line; !done {
		record = r.recordOf(t)
	}
	r.records[t.output] = record
	return done
}

// checkFree refuses a path that has something other than the batch's own work or a file of that hash.
func (r *results) checkFree(path, harmless string) error {
	switch sum := r.hash(path); {
	case sum == "?":
		return outputErrorf("%s exists and is no ordinary file; move it away, or name another output", filepath.Join(r.name, path))
	case sum == "", sum == harmless, r.overwrite, slices.Contains(r.written[folded(path)], sum):
		return nil
	}
	return outputErrorf("%s exists, and is not as this batch wrote it; move it away, or pass --overwrite", filepath.Join(r.name, path))
}

// rewrite leaves a line for each row, in their order, after those of files whose rows are gone.
func (r *results) rewrite() error {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	var text bytes.Buffer
	byLine := func(a, b Record) int { return cmp.Or(a.Line-b.Line, cmp.Compare(a.Output, b.Output)) }
	for _, record := range slices.SortedFunc(maps.Values(r.records), byLine) {
		if record.Line > 0 || len(record.Files) > 0 {
			text.Write(record.line())
		}
	}
	if err := r.replace(resultsName, text.Bytes()); err != nil {
		return outputErrorf("cannot write %s: %w", resultsName, err)
	}
	return nil
}

func (record Record) line() []byte {
	text, _ := json.Marshal(record)
	return append(text, '\n')
}

func (r *results) append(record Record) error {
	r.note(record)
	file, err := r.root.OpenFile(resultsName, os.O_WRONLY|os.O_APPEND, 0)
	if err == nil {
		_, err = file.Write(record.line())
		err = errors.Join(err, file.Sync(), file.Close())
	}
	if err != nil {
		return outputErrorf("cannot write %s: %w", resultsName, err)
	}
	return nil
}

// settle records how a task ended. Its files move from the folder of drafts to their places, unless it failed for
// another reason than errSilent. The error is one that ends the batch.
func (r *results) settle(t *task, drafts string, effort Effort, failure error) (Record, error) {
	silent := errors.Is(failure, errSilent)
	var files []File
	if failure == nil || silent {
		files, failure = hashDrafts(t, drafts, silent)
	}
	r.mutex.Lock()
	defer r.mutex.Unlock()
	record := r.recordOf(t)
	record.Effort, record.Finished = effort, time.Now().UTC().Truncate(time.Millisecond)
	record.Preset = t.preset
	if failure == nil {
		failure = r.makeRoom(t, drafts, files)
	}
	if failure == nil {
		record.Status, record.Files = Done, files
		if silent {
			record.Status, record.Error = Failed, errSilent.Error()
		}
		if err := r.append(record); err != nil {
			return record, err
		}
		from, _ := filepath.Rel(r.real, drafts)
		for i := 0; i < len(files) && failure == nil; i++ {
			failure = r.root.Rename(filepath.Join(from, path.Base(files[i].Path)), files[i].Path)
		}
	}
	if failure == nil {
		return record, nil
	}
	record.Status, record.Error = Failed, renamed(failure, drafts, t.output).Error()
	return record, r.append(record)
}

// hashDrafts describes a task's files. A silent result may lack the WAV beside it.
func hashDrafts(t *task, drafts string, silent bool) (files []File, _ error) {
	for _, name := range t.names {
		sum, bytes, err := hashOf(os.Open(filepath.Join(drafts, name)))
		if silent && errors.Is(err, fs.ErrNotExist) && isWAV(name) {
			continue
		}
		if err != nil {
			return nil, err
		}
		files = append(files, File{Path: path.Join(t.folder, name), Bytes: bytes, SHA256: sum})
	}
	return files, nil
}

func isWAV(name string) bool { return folded(path.Ext(name)) == ".wav" }

// makeRoom removes the files that the task's new ones outdate, such as the last frames of a longer clip.
// The new ones get the permissions of those that they replace.
func (r *results) makeRoom(t *task, drafts string, files []File) error {
	for _, file := range files {
		if err := r.checkFree(file.Path, file.SHA256); err != nil {
			return err
		}
		if err := atomicfile.KeepPermissions(filepath.Join(drafts, path.Base(file.Path)), filepath.Join(r.real, file.Path)); err != nil {
			return err
		}
	}
	if err := r.root.MkdirAll(t.folder, 0o777); err != nil {
		return err
	}
	for _, old := range r.records[t.output].Files {
		other := r.files[folded(old.Path)]
		takenOver := other != nil && r.records[other.output].Status == Done
		if takenOver || r.hash(old.Path) != old.SHA256 || r.inputs.find(filepath.Join(r.real, old.Path)) != nil {
			continue
		}
		if err := r.root.Remove(old.Path); err != nil {
			return err
		}
	}
	return nil
}
