package pipeline

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/reel/reel/internal/testenv"
)

func TestALoRAIsFoundByNameInTheModelsFolder(t *testing.T) {
	config, lora := demoOnDisk(), testenv.Must(os.ReadFile(demoLoRA(t, "l.safetensors", "proj_out", nil)))(t)
	config.Model = t.TempDir()
	at := func(name string) string { return filepath.Join(config.Model, "loras", name+".safetensors") }
	for _, name := range []string{"top", "a/top", "a/b/deep", "a/twice", "c/twice"} {
		if err := os.MkdirAll(filepath.Dir(at(name)), 0o777); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(at(name), lora, 0o644); err != nil {
			t.Fatal(err)
		}
	}
	p := open(t, config)
	for name, want := range map[string]string{
		"top.safetensors": at("top"), "deep": at("a/b/deep"), "c/twice": at("c/twice"), "absent": "absent", "../loras/top": "../loras/top",
	} {
		r := Request{LoRAs: []LoRA{{Path: name}}, Hires: &Hires{LoRAs: []LoRA{{Path: name}}}}
		got := testenv.Must(p.Resolve(r))(t)
		if got.LoRAs[0].Path != want || got.Hires.LoRAs[0].Path != want || r.LoRAs[0].Path != name || r.Hires.LoRAs[0].Path != name {
			t.Errorf("%s gives %s and %s, or the caller's request has changed", name, got.LoRAs[0].Path, got.Hires.LoRAs[0].Path)
		}
	}
	testenv.Must(p.Plan(t.Context(), Request{LoRAs: []LoRA{{Path: "deep"}}}))(t)
	wantError(t, errorOf(p.Resolve(Request{LoRAs: []LoRA{{Path: "twice"}}})), ErrRequest, at("a/twice"), at("c/twice"))
}
