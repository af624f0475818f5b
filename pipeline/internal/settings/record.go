package settings

import (
	"cmp"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/reel/reel/internal/options"
	"github.com/reel/reel/models"
	"github.com/reel/reel/pipeline/internal/input"
	"github.com/reel/reel/pipeline/internal/modelfiles"
	"github.com/reel/reel/pipeline/internal/paths"
	"github.com/reel/reel/weights"
)

// Text returns the text for the job's result with that seed, and adds the job's files to this machine's index.
// The text is valid even if the index cannot be written.
func (j *Job) Text(seed int64) (text string, indexErr error) {
	r := j.record()
	r.Flags.Set("seed", strconv.FormatInt(seed, 10))
	return join(j.infotext(&r.Stored), r.Stored), r.index()
}

// Stored is the part of a result's settings that names the model.
func (m Model) Stored() Stored {
	r := newRecorder()
	r.addModel(m)
	return r.Stored
}

// Index adds the job's files to this machine's index.
func (j *Job) Index() error { return j.record().index() }

// recorder gathers the settings that a result stores, and the paths that only this machine's index gets.
type recorder struct {
	Stored
	files []sourceFile
}

// sourceFile is a Source and where it is. For an input from memory it is zero.
type sourceFile struct {
	path   string // "" keeps it out of the index
	folder string // that was searched for it, or ""
	name   string // as in Source
	hash   string
}

func newRecorder() *recorder { return &recorder{Stored: Stored{Version: version, Flags: Flags{}}} }

func (j *Job) record() *recorder {
	r := newRecorder()
	maps.Copy(r.Flags, j.Flags)
	r.addModel(j.Model)
	r.addPrompt(j)
	r.addLoRAs(j, "lora", j.LoRAs)
	for _, path := range j.Embeddings {
		r.add("embedding", j.weightsFile(path), "")
	}
	if j.Hires != nil {
		r.addHires(j)
	}
	for _, in := range j.Inputs {
		r.add(in.Flag, j.inputFile(in.Origin), in.Suffix)
	}
	if j.NoiseFile != "" {
		r.add("noise", j.inputFile(originNow(j.NoiseFile)), "")
	}
	return r
}

// add gives a flag one more value, which names a file by its base name or else its hash.
func (r *recorder) add(flag string, file sourceFile, suffix string) {
	r.addSource(flag, len(r.Flags[flag]), file)
	r.Flags[flag] = append(r.Flags[flag], cmp.Or(file.name, file.hash)+suffix)
}

func (r *recorder) addSource(flag string, index int, file sourceFile) {
	if file.hash == "" {
		return
	}
	r.Sources = append(r.Sources, Source{Flag: flag, Index: index, Name: file.name, Hash: file.hash, Searched: file.folder != ""})
	r.files = append(r.files, file)
}

// addModel stores a name from the catalogue or the hub as it is, and a searched folder as the files picked from it.
func (r *recorder) addModel(model Model) {
	files := model.Files
	folder := files.SearchedFolder()
	for _, part := range options.ModelParts() {
		flag := options.ForPart(part).Name
		value := files.Named(part)
		set := files.Parts[part]
		if part == modelfiles.Whole {
			set = files.SetAt(value)
		}
		switch {
		case value != "" && files.IsHubName(value):
			r.Flags.Set(flag, value)
		case set != nil && (value != "" || folder != ""):
			file := fileOfSet(set)
			if part == models.Diffusion {
				file.folder = folder
			}
			r.add(flag, file, "")
		}
	}
}

// addPrompt stores the prompt without the folders in its LoRA tags.
func (r *recorder) addPrompt(j *Job) {
	prompt := replaceTags(j.Prompt, func(index int, tag string) string {
		l, _ := parseTag(tag) // resolving the job has checked the tags
		file := j.weightsFile(inFolder(j.LoRAFolder, l.Path))
		file.folder = paths.Absolute(j.LoRAFolder)
		r.addSource("prompt", index, file)
		if !hasFolder(l.Path) {
			return tag
		}
		return retagged(tag, withoutExtension(file.name), l.Strength())
	})
	r.Flags.Set("prompt", prompt)
}

func (r *recorder) addLoRAs(j *Job, flag string, loras []LoRA) {
	for _, l := range loras {
		r.add(flag, j.weightsFile(l.Path), NumberSuffix(l.Strength()))
	}
}

// addHires also stores the upscaler and the LoRA that a searched folder has supplied.
func (r *recorder) addHires(j *Job) {
	if j.Hires.Upscaler != "" {
		r.add("hires-upscaler", j.weightsFile(j.Hires.Upscaler), "")
	}
	r.addLoRAs(j, "hires-lora", j.Hires.LoRAs)
	if j.Model.Files.SearchedFolder() == "" {
		return
	}
	for _, set := range j.Opened {
		file := fileOfSet(set)
		recorded := slices.ContainsFunc(r.files, func(other sourceFile) bool { return other.hash == file.hash })
		switch {
		case recorded:
		case r.Flags["hires-upscaler"] == nil: // a job opens the upscaler before the hires LoRA
			r.add("hires-upscaler", file, "")
		default:
			r.add("hires-lora", file, ":1")
		}
	}
}

func fileOfSet(set *weights.Set) sourceFile {
	path := paths.Absolute(set.Path)
	hash, _ := set.Fingerprint() // without one, --from looks for the name alone
	return sourceFile{path: path, name: filepath.Base(path), hash: hash}
}

// weightsFile describes a LoRA or an upscaler.
func (j *Job) weightsFile(path string) sourceFile {
	path, _ = modelfiles.FindExtra(path)
	file := sourceFile{path: j.indexedPath(path)}
	file.name = baseName(cmp.Or(file.path, path))
	for _, set := range j.Opened {
		if set.Path == path {
			file.hash, _ = set.Fingerprint() // without one, --from looks for the name alone
			return file
		}
	}
	file.hash = weights.FingerprintOf(path) // it is not mapped, or was under another spelling of its path
	return file
}

func (j *Job) inputFile(origin input.Origin) sourceFile {
	if origin.SHA256 == "" {
		return sourceFile{}
	}
	return sourceFile{path: j.indexedPath(origin.Path), hash: sha256Prefix + origin.SHA256}
}

// originNow hashes a file that was not hashed when it was read.
func originNow(path string) input.Origin { return input.Origin{Path: path, SHA256: input.SHA256(path)} }

// indexedPath is the absolute path by which the user knows a file that the job reads. A stored name that leads to no
// file on this machine stays as it is.
func (j *Job) indexedPath(path string) string {
	stored := j.storedName(path)
	if stored == "" || (stored != path && paths.Absent(stored)) {
		return stored
	}
	return paths.Absolute(stored)
}

// baseName also cuts the folders of a Windows path, which a worker on another system may be sent.
func baseName(path string) string { return filepath.Base(strings.ReplaceAll(path, `\`, "/")) }
