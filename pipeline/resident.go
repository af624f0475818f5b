package pipeline

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/reel/reel/ggml/compiler"
	"github.com/reel/reel/pipeline/internal/modelfiles"
)

// resident is what a pipeline keeps between calls, so that a job like the last one plans and uploads nothing: the
// last graph of each slot, which stays on the device until another needs the room, and the files that those read.
type resident struct {
	graphs map[string]*graph
	extras modelfiles.Extras

	loraPresets modelfiles.PresetCache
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
