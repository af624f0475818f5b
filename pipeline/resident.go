package pipeline

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"os"
	"slices"

	"github.com/reel/reel/ggml/compiler"
	"github.com/reel/reel/internal/fault"
	"github.com/reel/reel/weights"
)

// resident is what a pipeline keeps between calls, so that a job like the last one plans and uploads nothing: the
// last graph of each slot, which stays on the device until another needs the room, and the files that those read.
type resident struct {
	graphs map[string]*graph
	extras []extraFile

	loraPresets presetCache
}

// extraFile is a LoRA or an upscaler.
type extraFile struct {
	set  *weights.Set
	info os.FileInfo
}

// loadedGraphs lists those on the device, smallest first.
func (p *Pipeline) loadedGraphs() []*graph {
	loaded := slices.DeleteFunc(slices.Collect(maps.Values(p.graphs)), func(g *graph) bool { return g.program == nil })
	slices.SortFunc(loaded, func(a, b *graph) int { return cmp.Compare(a.memory, b.memory) })
	return loaded
}

// load puts graphs on the device, and first takes off as many others as that needs.
func (p *Pipeline) load(ctx context.Context, wanted ...*graph) (err error) {
	need := 0
	for _, g := range wanted {
		if g.program == nil {
			need += g.memory
		}
	}
	for _, other := range p.loadedGraphs() {
		free, err := p.unusedMemory()
		if err == nil && need > free && !slices.Contains(wanted, other) {
			err = other.unload()
		}
		if err != nil {
			return err
		}
	}
	for _, g := range wanted {
		if g.program == nil && err == nil {
			g.program, err = compiler.Load(ctx, p.backend, g.plan)
		}
	}
	return err
}

func (g *graph) unload() (err error) {
	if g != nil && g.program != nil {
		err, g.program = g.program.Close(), nil
	}
	return err
}

// forgetGraphs leaves nothing on the device.
func (p *Pipeline) forgetGraphs() (err error) {
	for _, g := range p.graphs {
		err = errors.Join(err, g.unload())
	}
	clear(p.graphs)
	return err
}

// findExtra adds the extension that a path may lack. The file is nil if there is none.
func findExtra(path string) (string, os.FileInfo) {
	for _, extension := range []string{"", ".safetensors", ".gguf", ".pt", ".ckpt"} {
		if info, err := os.Stat(path + extension); err == nil && !info.IsDir() {
			return path + extension, info
		}
	}
	return path, nil
}

func unchanged(old, now os.FileInfo) bool {
	return os.SameFile(old, now) && old.Size() == now.Size() && old.ModTime().Equal(now.ModTime())
}

// openExtra maps a file, unless it is mapped and has not changed. Its extension may be left out.
func (p *Pipeline) openExtra(j *job, path string) (*weights.Set, error) {
	var file extraFile
	path, file.info = findExtra(path)
	at := slices.IndexFunc(p.extras, func(old extraFile) bool { return unchanged(old.info, file.info) })
	if at < 0 {
		var err error
		if file.set, err = weights.Open(path); err != nil {
			return nil, fault.Errorf(ErrModel, "%w", err)
		}
		at, p.extras = len(p.extras), append(p.extras, file)
	}
	j.opened = append(j.opened, p.extras[at].set)
	return p.extras[at].set, nil
}

// closeExtras closes all but some, and forgets the graphs, which may have read them.
func (p *Pipeline) closeExtras(except []*weights.Set) (err error) {
	p.extras = slices.DeleteFunc(p.extras, func(file extraFile) bool {
		if slices.Contains(except, file.set) {
			return false
		}
		err = errors.Join(err, p.forgetGraphs(), file.set.Close())
		return true
	})
	return err
}
