package pipeline

import (
	"maps"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/ggml/compiler"
	"github.com/reel/reel/internal/seeded"
	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/internal/testgraph"
)

type tensors = map[string]*ggml.Tensor

// comfyLayer has random codes for a matrix in one of ComfyUI's formats, with scales that keep its values near 0.1.
// Bytes are written as I8, which ComfyUI's U8 differs from only in name.
func comfyLayer(random *rand.Rand, format, rows, cols int) tensors {
	filled := func(kind ggml.Type, value func() byte, shape ...int) *ggml.Tensor {
		data := make([]byte, shape[0]*shape[1])
		for i := range data {
			data[i] = value()
		}
		return ggml.Weight("", kind, data, shape...)
	}
	anyByte := func() byte { return byte(random.Uint32()) }
	between := func(low, high byte) func() byte { return func() byte { return low + anyByte()%(high-low) } }
	nearOne := func() byte { return between(0x30, 0x40)() | anyByte()&0x80 } // in E4M3, from 0.5 to 2
	scales := func(typical float32, shape ...int) *ggml.Tensor {
		values := make([]float32, shape[0]*shape[1])
		for i := range values {
			values[i] = typical * (0.5 + random.Float32())
		}
		return ggml.Const(values, shape...)
	}
	marker := func(text string) *ggml.Tensor { return ggml.Weight("", ggml.I8, []byte(text), len(text)) }
	tiled := func(kind ggml.Type, value func() byte, group int) *ggml.Tensor {
		down, across := ggml.TiledSize(rows, cols/group)
		return filled(kind, value, down, across)
	}
	switch format % 5 {
	case 0:
		return tensors{"weight": filled(ggml.F8E4M3, nearOne, rows, cols), "weight_scale": scales(0.1, 1, 1)}
	case 1:
		return tensors{"weight": filled(ggml.F8E4M3, nearOne, rows, cols), "weight_scale_inv": scales(0.1, rows/16, cols/32)}
	case 2:
		return tensors{
			"weight": filled(ggml.I8, anyByte, rows, cols), "weight_scale": scales(0.0015, rows, 1),
			"comfy_quant": marker(`{"format": "int8_tensorwise", "convrot": true, "convrot_groupsize": 16}`),
		}
	case 3:
		return tensors{
			"weight": filled(ggml.F8E4M3, nearOne, rows, cols), "weight_scale": tiled(ggml.F8E8M0, between(122, 125), 32),
			"comfy_quant": marker(`{"format": "mxfp8"}`),
		}
	}
	return tensors{
		"weight": filled(ggml.I8, anyByte, rows, cols/2), "weight_scale": tiled(ggml.F8E4M3, between(0x30, 0x40), 16),
		"weight_scale_2": scales(0.03, 1, 1), "comfy_quant": marker(`{"format": "nvfp4"}`),
	}
}

// rewritten stores a changed copy of a file under the same name.
func rewritten(t *testing.T, path string, change func(tensors)) string {
	all := readFile(t, path).Tensors
	change(all)
	return seeded.Write(t, filepath.Join(t.TempDir(), filepath.Base(path)), all, "")
}

// The weights package holds each format's values to its own library. This holds the networks to those values.
func TestMixedComfyFormatsRunStreamAndTakeLoRAs(t *testing.T) {
	_, mixed := zImageFiles(t)
	plain, random, format := mixed, rand.New(rand.NewPCG(1, 2)), 0
	quantize := func(all tensors) {
		for _, name := range slices.Sorted(maps.Keys(all)) {
			layer, isWeight := strings.CutSuffix(name, "weight")
			if w := all[name]; isWeight && len(w.Shape) == 2 && w.Dim(0)%16 == 0 && w.Dim(1)%32 == 0 {
				for last, part := range comfyLayer(random, format, w.Dim(0), w.Dim(1)) {
					all[layer+last] = part
				}
				format++
			}
		}
	}
	dequantize := func(all tensors) {
		for name, w := range all {
			all[name] = ggml.Const(testgraph.Values(w), w.Shape...)
		}
	}
	mixed.DiffusionModel, mixed.TextEncoder = rewritten(t, mixed.DiffusionModel, quantize), rewritten(t, mixed.TextEncoder, quantize)
	plain.DiffusionModel, plain.TextEncoder = rewritten(t, mixed.DiffusionModel, dequantize), rewritten(t, mixed.TextEncoder, dequantize)
	request := zImageRequests(t)["split-lora"]
	request.Steps = 1
	plain.Backend, plain.Precision = "cpu", PrecisionF32
	want := latentOf(t, open(t, plain), request)

	onEveryDevice(t, func(t *testing.T, device Device) {
		mixed.Backend, mixed.Precision, mixed.Notice = device.Name, PrecisionF32, failOnNotice(t)
		p := open(t, mixed)
		c := &cramped{Backend: p.executor.Backend}
		p.executor.Backend = c
		encoding := inLeastMemory(t, p, func() (*Encoding, error) { return p.EncodePrompt(t.Context(), request) })
		latents := inLeastMemory(t, p, func() (*Latents, error) { return p.Denoise(t.Context(), request, encoding) })
		testgraph.Near(t, "latent", latents.streams[0], want, 2e-4)

		step, kinds := c.plans[len(c.plans)-1], map[ggml.Type]bool{}
		for _, block := range step.Weights {
			kinds[block.Weight.Type] = kinds[block.Weight.Type] || block.Streamed || device.Name == "cpu"
		}
		if !kinds[ggml.I8] || !kinds[ggml.F4E2M1] || !kinds[ggml.F8E4M3] {
			t.Errorf("the weights that stayed quantized and were streamed are %v", kinds)
		}
	})
}

func latentOf(t *testing.T, p *Pipeline, request Request) []float32 {
	encoding := testenv.Must(p.EncodePrompt(t.Context(), request))(t)
	return testenv.Must(p.Denoise(t.Context(), request, encoding))(t).streams[0]
}

// withOutliers makes every 32nd hidden channel of each feed-forward layer 1024 times larger, and the weights that
// read it as much smaller. The network computes what it did.
func withOutliers(up, down string) func(tensors) {
	return func(all tensors) {
		for name, w := range all {
			values, cols := ggml.Reinterpret[float32](w.Data), w.Dim(-1)
			for i := range values {
				switch {
				case strings.HasSuffix(name, up) && i/cols%32 == 7:
					values[i] *= 1024
				case strings.HasSuffix(name, down) && i%cols%32 == 7:
					values[i] /= 1024
				}
			}
		}
	}
}

func TestAutoPrecisionSurvivesOutliersInALongPrompt(t *testing.T) {
	_, config := zImageFiles(t)
	config.TextEncoder = rewritten(t, config.TextEncoder, withOutliers("up_proj.weight", "down_proj.weight"))
	unquantized := rewritten(t, config.DiffusionModel, withOutliers("w3.weight", "w2.weight"))
	request := Request{Prompt: strings.Repeat("a red fox in deep snow, ", 20), Width: 128, Height: 128, Steps: 1}
	for _, model := range []string{unquantized, convertTo(t, unquantized, "q8_0")} {
		config.DiffusionModel, config.Backend, config.Precision = model, "cpu", PrecisionF32
		want := latentOf(t, open(t, config), request)
		onEveryDevice(t, func(t *testing.T, device Device) {
			config.Backend, config.Precision = device.Name, PrecisionAuto
			p := open(t, config)
			c := &cramped{Backend: p.executor.Backend, free: 1 << 30}
			p.executor.Backend = c
			if target := c.Target(compiler.Mixed); target.MatrixType == ggml.F32 && !target.RoundsInputs && !target.Quantizes(ggml.I8) {
				return // it has no fast path
			}
			testgraph.Near(t, "latent", latentOf(t, p, request), want, 0.015)
			if c.plans[0].Quantizes(ggml.I8) {
				t.Error("the text encoder may run in integers")
			}
		})
	}
}

// Batch folders name their model by this. The value is the first release's.
func TestScaledFP8ModelKeepsItsID(t *testing.T) {
	_, config := zImageFiles(t)
	config.Backend, config.DiffusionModel = "cpu", rewritten(t, config.DiffusionModel, func(all tensors) {
		const layer = "layers.0.feed_forward.w1."
		all[layer+"weight"] = ggml.Weight("", ggml.F8E4M3, slices.Repeat([]byte{0x38}, 256*96), 256, 96)
		all[layer+"scale_weight"], all[layer+"input_scale"] = ggml.Const([]float32{0.1}), ggml.Const([]float32{2})
	})
	if id := testenv.Must(open(t, config).ModelID(t.Context()))(t); id != "81958f55e299ba94430b17e297b54cf1" {
		t.Errorf("the ID is %s", id)
	}
}
