package jobs

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"

	"github.com/reel/reel/media"
	"github.com/reel/reel/weights"
)

// Input is a file that a task reads, as it was when the batch hashed it.
type Input struct {
	// Path is the name for a copy of it, with slashes. The first release sent the submitter's whole path.
	Path   string            `json:"path"`
	SHA256 string            `json:"sha256"`
	Config string            `json:"config,omitempty"` // the hash of a PEFT adapter's settings
	Shards map[string]string `json:"beside,omitempty"` // the hashes of its other shards, by base name
	// Frames is set for a folder or a pattern of frames. Path is then the first of its files, and Shards are the others.
	Frames bool `json:"frames,omitempty"`

	Source string `json:"-"` // its path on the batch's machine
	Bytes  int64  `json:"-"` // of all its shards
}

// PEFT keeps a LoRA's scale in a second file.
const adapterName, adapterConfigName = "adapter_model.safetensors", "adapter_config.json"

// Trainers give every LoRA one of these names, so only its folder's name identifies it.
var fixedLoRAName = regexp.MustCompile(`(?i)^(adapter_model|pytorch_lora_weights)\.`)

// ID is a relative path that differs between inputs of the same name.
func (in Input) ID() string { return Digest(in)[:16] + "/" + in.Path }

// ReadAt is what a job reads of a copy whose file is at the path.
func (in Input) ReadAt(path string) string {
	if in.Frames {
		return filepath.Dir(path)
	}
	return path
}

// Hashes has the hash of the file, and of each that is read with it, by base name.
func (in Input) Hashes() map[string]string {
	hashes := map[string]string{}
	maps.Copy(hashes, in.Shards)
	if in.Config != "" {
		hashes[adapterConfigName] = in.Config
	}
	hashes[path.Base(in.Path)] = in.SHA256
	return hashes
}

// Sources has the path of each of those files, by hash.
func (in Input) Sources() map[string]string {
	paths := map[string]string{}
	for name, sum := range in.Hashes() {
		paths[sum] = filepath.Join(filepath.Dir(in.Source), name)
	}
	return paths
}

// Version changes with the contents. It is part of a task's stored key.
func (in Input) Version() string {
	if len(in.Shards) > 0 {
		return Digest(in.SHA256, in.Config, in.Shards)
	}
	return in.SHA256 + in.Config
}

// SafePath is Path for an input that came from another machine. It keeps the part that can decide a LoRA's preset,
// if this system allows that name.
func (in Input) SafePath() string {
	whole := strings.ReplaceAll(in.Path, `\`, "/")
	name := path.Base(whole)
	parent := path.Base(path.Dir(whole))
	if in.Config != "" {
		name = adapterName
	}
	if !IsFileName(name) {
		return "input"
	}
	if fixedLoRAName.MatchString(name) && IsFileName(parent) {
		return parent + "/" + name
	}
	return name
}

// IsFileName reports whether this system allows a name for a file, and the name has no folder.
func IsFileName(name string) bool {
	forbidden := "/\\\x00"
	if runtime.GOOS == "windows" {
		forbidden += `<>:"|?*`
	}
	return name != "." && filepath.IsLocal(name) && !strings.ContainsAny(name, forbidden)
}

// TotalBytes adds up the sizes of some inputs.
func TotalBytes(inputs map[string]Input) (bytes int64) {
	for _, in := range inputs {
		bytes += in.Bytes
	}
	return bytes
}

// InputChanged is the error for a file that no longer has the hash that HashInput found.
func InputChanged(path string) error {
	return Refusef("%s has changed since the batch began; run it again to use the new contents", path)
}

// HashInput hashes a file with its shards and its adapter settings.
func HashInput(source string) (Input, error) {
	info, err := os.Stat(source)
	if err == nil && !info.Mode().IsRegular() {
		return Input{}, Refusef("%s is a folder, a pipe or a device; name a file", source)
	}
	in := Input{Path: filepath.Base(source), Source: source}
	in.SHA256, in.Bytes, err = HashFile(source)
	if errors.Is(err, fs.ErrNotExist) {
		return Input{}, Refusef("%s: %w; check the path", source, fs.ErrNotExist)
	}
	if err != nil {
		return Input{}, Refusef("%w; name a file", err)
	}
	folder := filepath.Dir(source)
	if in.Path == adapterName {
		in.Config, _, _ = HashFile(filepath.Join(folder, adapterConfigName)) // it is optional
	}
	parent := filepath.Base(folder)
	if fixedLoRAName.MatchString(in.Path) && filepath.IsLocal(parent) {
		in.Path = path.Join(parent, in.Path)
	}
	err = in.hashShards()
	return in, err
}

// HashVideo is HashInput that also takes a folder or a pattern of frames.
func HashVideo(source string) (Input, error) {
	sequence, err := media.SequenceAt(source)
	if errors.Is(err, fs.ErrNotExist) || err == nil && sequence.Frames == nil {
		return HashInput(source)
	}
	if err != nil {
		return Input{}, Refusef("%w", err)
	}
	in := Input{Path: filepath.Base(sequence.Frames[0]), Source: sequence.Frames[0], Shards: map[string]string{}, Frames: true}
	for _, file := range sequence.Files() {
		sum, bytes, err := HashFile(file)
		if err != nil {
			return Input{}, Refusef("%w", err)
		}
		in.Shards[filepath.Base(file)] = sum
		in.Bytes += bytes
	}
	in.SHA256 = in.Shards[in.Path]
	delete(in.Shards, in.Path)
	return in, nil
}

func (in *Input) hashShards() error {
	set, err := weights.Peek(in.Source)
	if err != nil {
		return nil //nolint:nilerr // it is an image or the like, or the pipeline will say what is wrong
	}
	defer func() { _ = set.Close() }() // it was only read
	for _, shard := range set.Files() {
		name := filepath.Base(shard)
		if name == path.Base(in.Path) {
			continue
		}
		sum, bytes, err := HashFile(shard)
		if errors.Is(err, fs.ErrNotExist) { // Files also lists texts that are embedded in the file
			continue
		}
		if err != nil {
			return Refusef("%w", err)
		}
		if in.Shards == nil {
			in.Shards = map[string]string{}
		}
		in.Shards[name] = sum
		in.Bytes += bytes
	}
	return nil
}

// Digest is 32 hex digits that identify the JSON of some values. Stored keys depend on it.
func Digest(values ...any) string {
	text, _ := json.Marshal(values)
	sum := sha256.Sum256(text)
	return hex.EncodeToString(sum[:16])
}

// HashFile returns a file's SHA-256 in hex, and its size.
func HashFile(path string) (sum string, bytes int64, err error) {
	file, err := os.Open(path)
	if err != nil {
		return "", 0, err
	}
	return HashAndClose(file)
}

// HashAndClose is HashFile for a file that is open.
func HashAndClose(file *os.File) (sum string, bytes int64, err error) {
	hash := sha256.New()
	bytes, err = io.Copy(hash, file)
	return hex.EncodeToString(hash.Sum(nil)), bytes, errors.Join(err, file.Close())
}
