package pipeline

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/reel/reel/internal/fault"
)

// inputFiles are the absolute paths of files that a job reads. Nothing that it writes may replace one of them.
type inputFiles []string

func newInputFiles(paths ...string) (files inputFiles) {
	for _, path := range paths {
		if path != "" {
			files = append(files, absolute(path))
		}
	}
	return files
}

// absolute differs from filepath.Abs in leaving ".." for the system to resolve, since it may follow a symbolic link.
func absolute(path string) string {
	clean, err := filepath.Abs(path)
	if err != nil {
		return path
	}
	given, err := os.Stat(path)
	cleaned, _ := os.Stat(clean)
	if err != nil || os.SameFile(given, cleaned) {
		return clean
	}
	if filepath.IsAbs(path) {
		return path
	}
	working, _ := os.Getwd()
	return working + string(filepath.Separator) + path
}

// refuse is an ErrOutput if one of the paths leads to an input. It compares files and not names, so it sees through
// symbolic links, hard links and letter case.
func (files inputFiles) refuse(paths ...string) error {
	inputs := make([]fs.FileInfo, len(files))
	for i, path := range files {
		inputs[i], _ = os.Stat(path) // one that is gone cannot be lost
	}
	for _, path := range paths {
		output, err := os.Stat(path)
		if err != nil { // new/../a.png leads to a.png once the folder is made
			output, err = os.Stat(filepath.Clean(path))
		}
		if err != nil {
			continue
		}
		at := slices.IndexFunc(inputs, func(input fs.FileInfo) bool { return os.SameFile(input, output) })
		if at >= 0 {
			return fault.Errorf(ErrOutput, "writing %s would replace the input %s; choose another name", path, files[at])
		}
	}
	return nil
}

// inputsOf lists a job's model files, LoRAs and input media.
func (p *Pipeline) inputsOf(j *job) inputFiles {
	paths := []string{j.NoiseFile}
	for _, input := range j.mediaInputs() {
		paths = append(paths, input.path)
	}
	loras := slices.Concat(j.LoRAs, j.tagged)
	if j.Hires != nil {
		loras = append(append(loras, j.Hires.LoRAs...), LoRA{Path: j.Hires.Upscaler})
	}
	for _, l := range loras {
		if path, info := findExtra(l.Path); info != nil {
			paths = append(paths, path, filepath.Join(filepath.Dir(path), "adapter_config.json"))
		}
	}
	for _, path := range paths {
		paths = append(paths, j.storedName(path))
	}
	for _, set := range slices.Concat(p.files.sets, j.opened) {
		paths = append(paths, set.Files()...)
	}
	return newInputFiles(append(paths, j.OtherInputs...)...)
}

// CheckInputs is an ErrOutput if writing at one of the paths would replace a file that the request reads, or one of the
// model's. GenerateFiles and the Save methods check this themselves; it is for programs that write or move files.
func (p *Pipeline) CheckInputs(request Request, paths ...string) error {
	j, err := p.resolve(request)
	if err != nil {
		return err
	}
	return p.inputsOf(j).refuse(paths...)
}
