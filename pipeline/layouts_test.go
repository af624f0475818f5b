package pipeline

import (
	"fmt"
	"maps"
	"math"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/internal/seeded"
	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/internal/testgraph"
)

type tensorMap = map[string]*ggml.Tensor

// inFP8 returns a weight quantized to FP8 at a scale, and its dequantized values.
func inFP8(w *ggml.Tensor, scale float32) (stored, dequantized *ggml.Tensor) {
	codes, levels := make([]byte, 127), make([]float32, 127)
	for i := range codes {
		codes[i] = byte(i)
	}
	ggml.F8E4M3.Decode(levels, codes)
	values, data := slices.Clone(testgraph.Values(w)), make([]byte, w.Len())
	for i, v := range values {
		at, _ := slices.BinarySearch(levels[:126], max(v, -v)/scale)
		data[i] = byte(at) | byte(math.Float32bits(v)>>24)&0x80
		values[i] = float32(math.Copysign(float64(levels[at]*scale), float64(v)))
	}
	return ggml.Weight("", ggml.F8E4M3, data, w.Shape...), ggml.Const(values, w.Shape...)
}

var linearInBlock = regexp.MustCompile(`(blocks|layers|refiner)\.\d.*\.weight$`)

// oddAndPlain stores a file's tensors in an odd way, and the same values in F32. Its linear layers go into FP8, with
// both spellings of the scale, the rest into a type of 16 bits, and the whole into two shards.
func oddAndPlain(t *testing.T, path string, half ggml.Type) (odd, plain string) {
	set := readFile(t, path)
	shards := [2]tensorMap{{}, {}}
	exact := tensorMap{}
	for i, name := range slices.Sorted(maps.Keys(set.Tensors)) {
		w := set.Tensors[name]
		shard := shards[i%2]
		if len(w.Shape) == 2 && linearInBlock.MatchString(name) && !strings.Contains(name, "coder.mid") {
			shard[name], exact[name] = inFP8(w, 1.0/64)
			spelling := []string{"weight_scale", "scale_weight"}[len(name)%2]
			shard[strings.TrimSuffix(name, "weight")+spelling] = ggml.Const([]float32{1.0 / 64}, 1)
			continue
		}
		shard[name] = ggml.Weight("", half, make([]byte, half.Bytes(w.Len())), w.Shape...)
		half.Encode(shard[name].Data, testgraph.Values(w))
		exact[name] = ggml.Const(testgraph.Values(shard[name]), w.Shape...)
	}
	folder := filepath.Join(t.TempDir(), "мои 模型 [1]")
	for i, shard := range slices.Backward(shards[:]) {
		odd = seeded.Write(t, filepath.Join(folder, fmt.Sprintf("a b-%05d-of-00002.safetensors", i+1)), shard, "")
	}
	return odd, saved(t, "plain.safetensors", exact)
}

func TestEveryFamilyReadsShardsHalvesAndScaledFP8(t *testing.T) {
	_, zImage := zImageFiles(t)
	for name, plain := range map[string]Config{
		"ltx": demoOnDisk(), "z-image": zImage, "sd1": {Model: sdMiniature(t, "sd1")}, "sdxl": {Model: sdMiniature(t, "sdxl")},
	} {
		plain.Backend = "cpu"
		plain.Precision = PrecisionF32
		plain.Notice = failOnNotice(t)
		odd := plain
		halves := []ggml.Type{ggml.F16, ggml.BF16}
		paths := func(c *Config) []*string {
			return []*string{&c.Model, &c.DiffusionModel, &c.TextEncoder, &c.TextProjection, &c.VAE, &c.AudioVAE}
		}
		for i, path := range paths(&plain) {
			if *path != "" && !strings.HasSuffix(*path, "gemma.gguf") { // whose vocabulary would be lost
				*paths(&odd)[i], *path = oddAndPlain(t, *path, halves[(i+len(name))%2])
			}
		}
		traced := func(config Config) tensorMap {
			path := filepath.Join(t.TempDir(), "trace.safetensors")
			r := Request{Prompt: "a red ball", Width: 32, Height: 32, Steps: 1, Trace: testenv.Must(NewTrace(path))(t)}
			if name == "ltx" {
				r.Frames = 9
				r.Preset = "distilled"
			}
			generating(t, open(t, config))(r)
			noError(t, r.Trace.Save())
			return readFile(t, path).Tensors
		}
		got := traced(odd)
		for stage, want := range traced(plain) {
			testgraph.Near(t, name+" "+stage, testgraph.Values(got[stage]), testgraph.Values(want), 1e-4)
		}
	}
}
