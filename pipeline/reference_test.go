package pipeline

import (
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/internal/seeded"
	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/internal/testgraph"
	"github.com/reel/reel/models"
	"github.com/reel/reel/weights"
)

// The expected values are those of diffusers and transformers on the demo model; see tools/demo/reference.py.
var references = map[string]Request{
	"distilled": {Width: 96, Height: 64, Frames: 17, FPS: 24},
	"dev":       {Width: 64, Height: 64, Frames: 9, FPS: 25, Steps: 3, STGBlocks: []int{1}},
}

func open(t *testing.T, config Config) *Pipeline {
	t.Helper()
	t.TempDir() // so that the test's folders are removed after Close: Windows keeps a file that is open
	p := testenv.Must(Open(t.Context(), config))(t)
	t.Cleanup(func() {
		if err := p.Close(); err != nil {
			t.Error(err)
		}
	})
	return p
}

func readFile(t *testing.T, path string) *weights.Set {
	return testenv.Must(weights.Parse(path, testenv.Must(os.ReadFile(path))(t)))(t)
}

func generating(t *testing.T, p *Pipeline) func(Request) {
	return func(r Request) { testenv.Must(p.Generate(t.Context(), r))(t) }
}

func checkAgainstReference(t *testing.T, preset string, run func(Request)) {
	request, tracePath := references[preset], filepath.Join(t.TempDir(), "trace.safetensors")
	request.Preset, request.NoiseFile = preset, "testdata/"+preset+".safetensors"
	want := readFile(t, request.NoiseFile)
	request.Prompt, request.NegativePrompt = want.Text("prompt"), new(want.Text("negative_prompt"))
	request.Trace = testenv.Must(NewTrace(tracePath))(t)
	run(request)
	if err := request.Trace.Save(); err != nil {
		t.Fatal(err)
	}
	got := readFile(t, tracePath).Tensors
	delete(want.Tensors, "video")
	delete(want.Tensors, "audio")
	if len(got) != 11 || len(want.Tensors) != 11 {
		t.Fatalf("%d tensors are traced and %d expected", len(got), len(want.Tensors))
	}
	for key, expected := range want.Tensors {
		name, stride, thinned := strings.Cut(key, "@") // frames@41 is every 41st value
		values := testgraph.Values(got[name])
		if thinned {
			step := testenv.Must(strconv.Atoi(stride))(t)
			for i := 0; i*step < len(values); i++ {
				values[i] = values[i*step]
			}
			values = values[:(len(values)+step-1)/step]
		}
		testgraph.Near(t, name, values, testgraph.Values(expected), 2e-4)
	}
}

// failOnNotice lets only a GPU's first use give one.
func failOnNotice(t *testing.T) func(string) {
	return func(text string) {
		if !strings.HasPrefix(text, "checking and timing the kernels") {
			t.Error(text)
		}
	}
}

func onEveryDevice(t *testing.T, test func(*testing.T, Device)) {
	for _, device := range Devices() {
		t.Run(device.Name, func(t *testing.T) {
			switch {
			case device.Err == nil:
				testenv.LongOnSoftware(t, device.Description)
				test(t, device)
			case strings.HasPrefix(device.Name, "cuda"): // which no driver offers without the hardware
				t.Skip(device.Err)
			default:
				testenv.Missing(t, device.Err)
			}
		})
	}
}

func onQuickDevices(t *testing.T, test func(*testing.T, Device)) {
	onEveryDevice(t, func(t *testing.T, device Device) {
		testenv.SkipSoftwareVulkan(t, device.Name, device.Description)
		test(t, device)
	})
}

func TestEveryStageMatchesDiffusers(t *testing.T) {
	onEveryDevice(t, func(t *testing.T, device Device) {
		p := open(t, Config{Backend: device.Name, Precision: PrecisionF32})
		checkAgainstReference(t, "distilled", generating(t, p))
		if !strings.Contains(device.Description, "software") { // where the test of streaming has to do for it
			checkAgainstReference(t, "dev", generating(t, p))
		}
	})
}

const demoFolder = "../assets/"

func demoOnDisk() Config {
	return Config{
		DiffusionModel: demoFolder + "demo/demo-distilled.gguf", TextEncoder: demoFolder + "demo/gemma.gguf",
		TextProjection: demoFolder + "demo/projections.safetensors", VAE: demoFolder + "demo/video_vae.safetensors", AudioVAE: demoFolder + "demo/audio_vae.safetensors",
		Backend: "cpu", Precision: PrecisionF32,
	}
}

// rewrite joins files into one F32 safetensors file without metadata. change may alter each tensor.
func rewrite(t *testing.T, prefixes map[string]string, change func(*ggml.Tensor)) string {
	var tensors []*ggml.Tensor
	for _, source := range slices.Sorted(maps.Keys(prefixes)) {
		all := readFile(t, source).Tensors
		// The order is fixed, because a file that ends in the demo's unused rows of zeros looks like an unfinished download.
		for _, name := range slices.Sorted(maps.Keys(all)) {
			stored := all[name]
			tensors = append(tensors, ggml.Weight(prefixes[source]+name, ggml.F32, ggml.Reinterpret[byte](testgraph.Values(stored)), stored.Shape...))
			change(tensors[len(tensors)-1])
		}
	}
	file := testenv.Must(os.Create(filepath.Join(t.TempDir(), "rewritten.safetensors")))(t)
	if err := errors.Join(weights.WriteSafetensors(file, tensors, nil), file.Close()); err != nil {
		t.Fatal(err)
	}
	return file.Name()
}

func TestSingleFileWithoutMetadata(t *testing.T) {
	split := demoOnDisk()
	single := rewrite(t, map[string]string{
		split.DiffusionModel: "model.diffusion_model.", split.VAE: "vae.", split.AudioVAE: "", split.TextProjection: "",
	}, func(*ggml.Tensor) {})
	p := open(t, Config{Model: single, TextEncoder: split.TextEncoder, Backend: "cpu", Precision: PrecisionF32, Notice: failOnNotice(t)})
	checkAgainstReference(t, "distilled", generating(t, p))
}

func TestDecodingInChunksIsExact(t *testing.T) {
	p := open(t, Config{Backend: "cpu"})
	for _, frames := range []int{1, 9, 41} {
		size, decode := models.Size{Width: 64, Height: 32, Frames: frames, FPS: 24}, p.model.Codec(models.VideoStream).Decode
		latent := seeded.Tensor("latent", p.model.Streams(size)[models.VideoStream].Tokens, 128)
		whole := decode(size, latent, largestChunk)
		for _, chunk := range []int{1, 3000} {
			chunks := decode(size, latent, chunk)
			if len(whole) != 1 || (frames > 1 && len(chunks) < 2) {
				t.Errorf("%d frames come in %d and %d chunks", frames, len(whole), len(chunks))
			}
			testgraph.Near(t, "frames", testgraph.Run(t, chunks...), testgraph.Run(t, whole...), 1e-6)
		}
	}
}
