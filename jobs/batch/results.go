package batch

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
	"github.com/reel/reel/jobs"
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
	jobs.Stats
	Finished time.Time `json:"finished,omitzero"`
}

// File is an output as it was written.
type File struct {
	Path   string `json:"path"`
	Bytes  int64  `json:"bytes"`
	SHA256 string `json:"sha256"`
}

// results is results.jsonl. Lines are appended while a batch runs, and an output's last one counts. A record is
// written before its files get their names, so that a crash leaves no file that the batch does not know of.
type results struct {
	*folder
	claims    claims
	overwrite bool
	inputs    fileSet // files that are never removed as outdated outputs

	mutex     sync.Mutex
	records   map[string]Record   // by output
	written   map[string][]string // the hashes of what the batch has put at each folded path
	truncated bool                // the last line is incomplete
}

func readResults(f *folder) (*results, error) {
	r := &results{folder: f, claims: newClaims(), records: map[string]Record{}, written: map[string][]string{}}
	name := filepath.Join(f.name, resultsName)
	data, err := os.ReadFile(name)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, outputErrorf("%w", err)
	}
	number := 0
	for line := range bytes.Lines(data) {
		var record Record
		number++
		err := json.Unmarshal(line, &record)
		switch {
		case len(bytes.TrimSpace(line)) == 0:
		case err != nil && !bytes.HasSuffix(line, []byte("\n")) && (number > 1 || line[0] == '{'):
			r.truncated = true
		case record.Version > resultsVersion:
			return nil, outputErrorf("%s is from a later release of reel; use that, or name another folder", name)
		case err != nil || record.Version < 1 || record.Output == "":
			return nil, outputErrorf("%s, line %d is no record of reel's; take it out, or name another folder", name, number)
		default:
			record.Line = 0
			r.remember(record)
		}
	}
	return r, nil
}

func (r *results) remember(record Record) {
	r.records[record.Output] = record
	for _, file := range record.Files {
		r.written[folded(file.Path)] = append(r.written[folded(file.Path)], file.SHA256)
	}
}

// recordOf is a task's record before it has run.
func (r *results) recordOf(t *task) Record {
	return Record{
		Version: resultsVersion, Line: t.line, Output: t.output, Status: Pending, Prompt: t.prompt, Seed: t.job.Int("seed"),
		Key: t.key, Files: r.records[t.output].Files, Stats: jobs.Stats{Preset: t.preset},
	}
}

// notRegular stands for the hash of something that exists but is no readable, regular file.
const notRegular = "?"

// hash returns the SHA-256 of a file in the folder, "" if there is none, or notRegular.
func (r *results) hash(name string) string {
	if r.root == nil {
		return ""
	}
	info, err := r.root.Lstat(name)
	if errors.Is(err, fs.ErrNotExist) {
		return ""
	}
	if err != nil || !info.Mode().IsRegular() {
		return notRegular
	}
	file, err := r.root.Open(name)
	if err != nil {
		return notRegular
	}
	sum, _, err := jobs.HashAndClose(file)
	if err != nil {
		return notRegular
	}
	return sum
}

// enter gives the task its record, and reports whether its earlier record shows it done.
func (r *results) enter(t *task) (done bool) {
	record := *cmp.Or(t.earlier, &Record{})
	done = record.Status == Done && record.Key == t.key && slices.EqualFunc(record.Files, t.paths(), func(file File, path string) bool {
		return file.Path == path && r.hash(path) == file.SHA256
	})
	r.mutex.Lock()
	defer r.mutex.Unlock()
	record.Line = t.line
	if !done {
		record = r.recordOf(t)
	}
	r.records[t.output] = record
	return done
}

// checkFree refuses to replace anything but a file that the batch wrote, or one whose hash is newHash.
func (r *results) checkFree(path, newHash string) error {
	sum := r.hash(path)
	switch {
	case sum == notRegular:
		return outputErrorf("%s exists and is no ordinary file; move it away, or name another output", filepath.Join(r.name, path))
	case sum == "", sum == newHash, r.overwrite, slices.Contains(r.written[folded(path)], sum):
		return nil
	}
	return outputErrorf("%s exists, and is not as this batch wrote it; move it away, or pass --overwrite", filepath.Join(r.name, path))
}

// rewrite compacts the file to one line for each row, in order. Outputs whose rows were deleted come first.
func (r *results) rewrite() error {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	var text bytes.Buffer
	byLine := func(a, b Record) int { return cmp.Or(a.Line-b.Line, cmp.Compare(a.Output, b.Output)) }
	for _, record := range slices.SortedFunc(maps.Values(r.records), byLine) {
		if record.Line > 0 || len(record.Files) > 0 {
			text.Write(record.encode())
		}
	}
	if err := r.replace(resultsName, text.Bytes()); err != nil {
		return outputErrorf("cannot write %s: %w", resultsName, err)
	}
	return nil
}

func (record *Record) encode() []byte {
	text, _ := json.Marshal(record)
	return append(text, '\n')
}

func (r *results) append(record Record) error {
	r.remember(record)
	file, err := r.root.OpenFile(resultsName, os.O_WRONLY|os.O_APPEND, 0)
	if err == nil {
		_, err = file.Write(record.encode())
		err = errors.Join(err, file.Sync(), file.Close())
	}
	if err != nil {
		return outputErrorf("cannot write %s: %w", resultsName, err)
	}
	return nil
}

// commit records how a task ended and, if it has results, moves them from the draft folder to their places. An error
// from it ends the batch.
func (r *results) commit(t *task, drafts string, stats jobs.Stats, outcome error) (Record, error) {
	audioLost := errors.Is(outcome, jobs.ErrAudioLost)
	failure := outcome
	var files []File
	if jobs.HasResults(outcome) {
		files, failure = hashDrafts(t, drafts, audioLost)
	}
	r.mutex.Lock()
	defer r.mutex.Unlock()
	record := r.recordOf(t)
	record.Stats = stats
	record.Preset = t.preset
	record.Finished = time.Now().UTC().Truncate(time.Millisecond)
	if failure == nil {
		failure = r.makeRoom(t, drafts, files)
	}
	if failure == nil {
		record.Status = Done
		record.Files = files
		if audioLost {
			record.fail(jobs.ErrAudioLost)
		}
		if err := r.append(record); err != nil {
			return record, err
		}
		failure = r.moveDrafts(drafts, files)
	}
	if failure == nil {
		return record, nil
	}
	record.fail(jobs.WithOutputName(failure, drafts, t.output))
	return record, r.append(record)
}

func (record *Record) fail(err error) {
	record.Status = Failed
	record.Error = err.Error()
}

func (r *results) moveDrafts(drafts string, files []File) error {
	from, _ := filepath.Rel(r.real, drafts)
	for _, file := range files {
		if err := r.root.Rename(filepath.Join(from, path.Base(file.Path)), file.Path); err != nil {
			return err
		}
	}
	return nil
}

// hashDrafts describes a task's files. With audioLost, a separate WAV may be missing.
func hashDrafts(t *task, drafts string, audioLost bool) (files []File, _ error) {
	for _, name := range t.names {
		sum, bytes, err := jobs.HashFile(filepath.Join(drafts, name))
		if audioLost && errors.Is(err, fs.ErrNotExist) && jobs.IsWAV(name) {
			continue
		}
		if err != nil {
			return nil, err
		}
		files = append(files, File{Path: path.Join(t.folder, name), Bytes: bytes, SHA256: sum})
	}
	return files, nil
}

// makeRoom removes the files that the task's new ones outdate, such as the last frames of a longer video.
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
		other := r.claims.files[folded(old.Path)]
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
