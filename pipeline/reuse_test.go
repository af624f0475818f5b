package pipeline

import (
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/internal/testenv"
)

// onPretendedGPU is the CPU, keeping graphs loaded as a GPU does.
func onPretendedGPU(t *testing.T) (*Pipeline, *cramped) {
	p := open(t, Config{Backend: "cpu"})
	c := &cramped{Backend: p.executor.Backend, free: 1 << 30}
	p.executor.Backend, p.executor.OnCPU = c, false
	return p, c
}

func TestLikeJobsLoadNothingAgain(t *testing.T) {
	p, device := onPretendedGPU(t)
	fresh, other := open(t, Config{Backend: "cpu"}), small()
	other.Prompt, other.Seed = "a red square falling with a high tone", 4
	encodings := testenv.Must(p.EncodePrompts(t.Context(), []Request{small(), other, small()}))(t)
	for i, c := range []struct {
		change func(*Request)
		loads  int
	}{
		{func(r *Request) { r.Encoding = encodings[2] }, 3},
		{func(r *Request) { *r = other; r.Encoding = encodings[1] }, 0},
		{func(r *Request) { r.Steps = 3 }, 1},                   // the text stage
		{func(r *Request) { r.FPS = 25 }, 2},                    // and the step, whose positions are others
		{func(r *Request) { r.Image = pattern(0) }, 3},          // and the encoder
		{func(r *Request) { r.Image = pattern(1) }, 1},          // which serves any image
		{func(r *Request) { r.Width, r.NoSound = 32, true }, 3}, // the video decoder
	} {
		r, before := small(), len(device.plans)
		r.ImageCRF = new(0)
		c.change(&r)
		got := testenv.Must(p.Generate(t.Context(), r))(t)
		r.Encoding = nil
		if want := testenv.Must(fresh.Generate(t.Context(), r))(t); !reflect.DeepEqual(got, want) || len(device.plans)-before != c.loads {
			t.Errorf("job %d: %d loads, and the same clip: %v", i, len(device.plans)-before, reflect.DeepEqual(got, want))
		}
		if err := fresh.executor.Forget(); err != nil {
			t.Fatal(err)
		}
	}
}

func TestSeveralResultsComeFromOneLoad(t *testing.T) {
	p, device := onPretendedGPU(t)
	folder, r := t.TempDir(), small()
	saved := testenv.Must(p.GenerateFiles(t.Context(), r, Files{Path: filepath.Join(folder, "a.avi"), Count: 3, First: 1}))(t)
	if len(device.plans) != 4 || len(saved) != 3 || filepath.Base(saved[2]) != "a_3.avi" {
		t.Fatalf("%d loads for %q", len(device.plans), saved)
	}
	r.Seed += 2
	alone := filepath.Join(folder, "alone.avi")
	if err := p.GenerateFile(t.Context(), r, alone); err != nil || !slices.Equal(testenv.Must(os.ReadFile(alone))(t), testenv.Must(os.ReadFile(saved[2]))(t)) {
		t.Errorf("the third result is not that of its seed: %v", err)
	}
}

func TestAChangedLoRAIsReadAgain(t *testing.T) {
	p, _ := onPretendedGPU(t)
	down, up := loraFactors(t, "proj_out")
	r := small()
	r.LoRAs = []LoRA{{Path: saved(t, "a.safetensors", map[string]*ggml.Tensor{"proj_out.lora_A.weight": down, "proj_out.lora_B.weight": up})}}
	before := denoised(t, p, r)
	zeros := saved(t, "b.safetensors", map[string]*ggml.Tensor{"proj_out.lora_A.weight": down, "proj_out.lora_B.weight": ggml.Const(make([]float32, up.Len()), up.Shape...)})
	if err := os.Chtimes(zeros, time.Time{}, time.Unix(1, 0)); err != nil || os.Rename(zeros, r.LoRAs[0].Path) != nil {
		t.Skip("a mapped file cannot be replaced here")
	}
	if after := denoised(t, p, r); reflect.DeepEqual(after, before) || p.extras.Len() != 1 {
		t.Errorf("%d files are open", p.extras.Len())
	}
}

func TestWeightsThatStayServeOtherPrompts(t *testing.T) {
	onQuickDevices(t, func(t *testing.T, device Device) {
		config := demoOnDisk()
		config.Backend = device.Name
		warm := open(t, config)
		config.SingleJob = true // which keeps nothing
		fresh := open(t, config)
		t.Cleanup(func() { fresh.config.SingleJob = false }) // so that Close releases the device
		for _, prompt := range []string{"a red ball", "a blue square moving left with a high tone"} {
			got, _ := testenv.Must(warm.EncodePrompt(t.Context(), Request{Prompt: prompt}))(t).Embeddings()
			want, _ := testenv.Must(fresh.EncodePrompt(t.Context(), Request{Prompt: prompt}))(t).Embeddings()
			if !reflect.DeepEqual(got, want) {
				t.Errorf("%q has other embeddings than in a pipeline that keeps no weights", prompt)
			}
		}
	})
}
