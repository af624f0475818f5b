package pipeline

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/pipeline/internal/paths"
)

// infotextPairs reads the last line by the grammar of AUTOMATIC1111's infotext: a value ends at a comma, unless quoted.
func infotextPairs(parameters string) map[string]string {
	pairs := map[string]string{}
	line := parameters[strings.LastIndexByte(parameters, '\n')+1:]
	for _, match := range regexp.MustCompile(`\s*(\w[\w /-]+):\s*("(?:\\.|[^\\"])+"|[^,]*)(?:,|$)`).FindAllStringSubmatch(line, -1) {
		pairs[match[1]] = match[2]
		if text, err := strconv.Unquote(match[2]); err == nil {
			pairs[match[1]] = text
		}
	}
	return pairs
}

func hexSHA256(t *testing.T, path string) string {
	return fmt.Sprintf("%x", sha256.Sum256(testenv.Must(os.ReadFile(path))(t)))
}

func TestTheParametersLineHasAutomatic1111sKeys(t *testing.T) {
	model := filepath.Join(t.TempDir(), "mix, v2.safetensors")
	lora := sdLoRA(t, "sd1")
	noError(t, os.Rename(sdMiniature(t, "sd1"), model))
	p := open(t, Config{Backend: "cpu", Model: model})
	inEmptyFolder(t)
	r := Request{
		Prompt: "a (cat)", NegativePrompt: new("dark"), Width: 64, Height: 32, Steps: 2, Seed: 7, Guidance: Guidance{CFG: new(4.5)},
		Sampler: "dpm++2m", Schedule: "karras", ClipSkip: 2, RNG: "cpu", LoRAs: []LoRA{{Path: lora, Weight: new(0.5)}},
		Hires: &Hires{Scale: 1.5, Steps: 1, Strength: new(0.4)},
	}
	autoV1 := fmt.Sprintf("%x", sha256.Sum256(testenv.Must(os.ReadFile(model))(t)[0x100000:0x110000]))
	check := func(start string, want map[string]string) {
		t.Helper()
		text := testenv.Must(p.Generate(t.Context(), r))(t).Parameters
		got := infotextPairs(text)
		for key, value := range want {
			if got[key] != value {
				t.Errorf("%s is %q, want %q", key, got[key], value)
			}
		}
		if !strings.HasPrefix(text, start) {
			t.Errorf("the text is %s", text)
		}
	}
	check("a (cat) <lora:miniature:0.5>\nNegative prompt: dark\nSteps: 2, ", map[string]string{
		"Sampler": "DPM++ 2M", "Schedule type": "Karras", "CFG scale": "4.5", "Seed": "7", "Size": "64x32", "Clip skip": "2", "RNG": "CPU",
		"Model": "mix, v2", "Model hash": autoV1[:8], "Lora hashes": "miniature: " + hexSHA256(t, lora)[:12],
		"Denoising strength": "0.4", "Hires upscale": "1.5", "Hires steps": "1", "Hires upscaler": "Latent", "Emphasis": "No norm",
	})
	r = Request{Prompt: "a cat", Width: 32, Height: 32, Steps: 2, Sampler: "euler_a", Eta: new(0.5), Image: pattern(0), Strength: new(0.6)}
	check("a cat\nSteps: 2, ", map[string]string{
		"Sampler": "Euler a", "Eta": "0.5", "Denoising strength": "0.6", "RNG": "NV", "Clip skip": "", "Hires upscale": "",
	})
}

func TestStoredNameGivesThePathForTheIndexOnly(t *testing.T) {
	p := open(t, Config{Backend: "cpu"})
	inEmptyFolder(t)
	original := filepath.Join(t.TempDir(), "secret.png")
	noError(t, blankVideo(1).Save(original))
	noError(t, blankVideo(1).Save("copy.png"))
	r := tinyRequest(1)
	r.Image = testenv.Must(ReadPicture("copy.png"))(t)
	r.StoredName = func(string) string { return original }
	noError(t, p.GenerateFile(t.Context(), r, "out.png"))
	wantInput := func(read func(string) (*Settings, error), want string, found bool) {
		t.Helper()
		s := testenv.Must(read("out.png"))(t)
		if got := s.Flags["init-img"][0]; got != want || (s.Sources[0].Path != "") != found || strings.Contains(s.Parameters, "secret") {
			t.Errorf("the input is %q, want %q, in %+v", got, want, s)
		}
	}
	hash := "sha256:" + hexSHA256(t, original)
	wantInput(ReadSettings, original, true)
	wantInput(ReadStoredSettings, hash, false)

	t.Setenv("REEL_CACHE_DIR", t.TempDir()) // as on the machine that sent the job
	wantInput(ReadSettings, hash, false)
	noError(t, p.IndexInputs(t.Context(), r))
	wantInput(ReadSettings, original, true)
}

func TestDecodingVersion1LatentsStoresNoPaths(t *testing.T) {
	p := open(t, Config{Backend: "cpu"})
	inEmptyFolder(t)
	noError(t, blankVideo(1).Save("client/photo.png"))
	r := tinyRequest(1)
	latents := testenv.Must(p.Denoise(t.Context(), r, testenv.Must(p.EncodePrompt(t.Context(), r))(t)))(t)
	latents.parameters = "a <lora:client/style:1>\nSteps: 1, Version: reel, Reel: " + strconv.Quote(`{"version":1,"flags":{`+
		`"prompt":["a <lora:client/style:1>"],"lora-model-dir":["client"],"lora":["client/detail.safetensors:0.5"],`+
		`"keyframe":["client/photo.png:-2:0.5"],"audio":["client/gone.wav"],"seed":["7"]}}`)
	noError(t, p.DecodeFile(t.Context(), Request{}, latents, "out.png"))
	s := testenv.Must(ReadSettings("out.png"))(t)
	if regexp.MustCompile("client|photo|gone").MatchString(s.Parameters) {
		t.Error(s.Parameters)
	}
	for flag, want := range map[string]string{
		"prompt": "a <lora:style:1>", "lora": "detail.safetensors:0.5", "keyframe": paths.Absolute("client/photo.png") + ":-2:0.5", "audio": "", "seed": "7",
	} {
		if len(s.Flags[flag]) != 1 || s.Flags[flag][0] != want {
			t.Errorf("%s is %q, want %q", flag, s.Flags[flag], want)
		}
	}
}

func TestDecodingWithAnotherVAEStoresThatOne(t *testing.T) {
	config := demoOnDisk()
	sampler := open(t, config)
	r := tinyRequest(1)
	other := filepath.Join(t.TempDir(), "other.safetensors")
	data := testenv.Must(os.ReadFile(config.VAE))(t)
	data[len(data)-4] ^= 1 // a low bit of a weight
	noError(t, os.WriteFile(other, data, 0o666))
	config.VAE = other
	latents := testenv.Must(sampler.Denoise(t.Context(), r, testenv.Must(sampler.EncodePrompt(t.Context(), r))(t)))(t)
	text := testenv.Must(open(t, config).Decode(t.Context(), Request{}, latents))(t).Parameters
	if !strings.Contains(latents.parameters, "video_vae") || strings.Contains(text, "video_vae") || !strings.Contains(text, hexSHA256(t, other)) {
		t.Error(text)
	}
}

func FuzzSettingsKeepAnyPrompt(f *testing.F) {
	f.Add("a cat\nSteps: 8, Reel: " + strconv.Quote(`{"version":2,"flags":{"prompt":["a dog"]}}`))
	f.Add("Steps: 3, Seed: 1, Reel: \"\n\x00 <b>雨</b> \\")
	p := testenv.Must(Open(f.Context(), Config{Backend: "cpu"}))(f)
	f.Cleanup(func() { _ = p.Close() })
	f.Fuzz(func(t *testing.T, prompt string) {
		j, err := p.resolve(Request{Prompt: prompt, LoRAFolder: "."})
		if err != nil || len(j.tagged) > 0 { // a tag loses its folder
			return
		}
		text := p.parameters(j, 0)
		got := parseSettings(text).Flags["prompt"]
		if len(got) != 1 || got[0] != prompt || !strings.HasPrefix(text, prompt+"\nSteps: 8, ") {
			t.Errorf("%q comes back as %q", prompt, got)
		}
	})
}
