package main

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/urfave/cli/v2"
	"golang.org/x/text/encoding/unicode"

	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/jobs"
	"github.com/reel/reel/pipeline"
)

func useSettings(t *testing.T, lines ...string) (folder string) {
	folder = t.TempDir()
	t.Setenv("REEL_CONFIG", filepath.Join(folder, "config.toml"))
	writeText(t, os.Getenv("REEL_CONFIG"), lines...)
	return folder
}

// jobOf returns the options that a line of generate ends up with, and runs nothing.
func jobOf(t *testing.T, flags string) (job jobs.Job) {
	var log strings.Builder
	app := newApp(&log, &log)
	app.Command("generate").Action = func(c *cli.Context) error {
		job = jobFrom(c)
		return nil
	}
	if err := runApp(t.Context(), app, strings.Split("reel|generate"+flags, "|")); err != nil {
		t.Fatalf("%s: %v", flags, err)
	}
	return job
}

func wantJob(t *testing.T, flags string, want map[string]string) {
	t.Helper()
	job := jobOf(t, flags)
	if !maps.EqualFunc(job, want, func(values []string, text string) bool { return strings.Join(values, " ") == text }) {
		t.Errorf("%s gives %v, not %v", flags, job, want)
	}
}

func TestSettingsYieldInTheirOrder(t *testing.T) {
	t.Chdir(t.TempDir())
	useSettings(t, "version = 1", `model = "mine"`, "steps = 1", "Max_VRAM = 7", "hires-steps = 3", "[generate]", "steps = 2", "seed = 1_000",
		"[batch]", "seed = 5", "[models.mine]", `diffusion-model = "dit"`, `vae = "vae"`, "steps = 3", "[models.ltx-2.3]", "sigmas = [1, 0.5, 0]")
	common := map[string]string{"max-vram": "7516192768B", "seed": "1000"}
	check := func(flags string, want map[string]string) {
		t.Helper()
		maps.Copy(want, common)
		wantJob(t, flags, want)
	}
	check("", map[string]string{"diffusion-model": "dit", "vae": "vae", "steps": "3"})
	check("|-m|mine|--vae|other|--hires", map[string]string{"diffusion-model": "dit", "vae": "other", "steps": "3", "hires": "true", "hires-steps": "3"})
	check("|-m|MINE", map[string]string{"diffusion-model": "dit", "vae": "vae", "steps": "3"})
	check("|--diffusion-model|other", map[string]string{"diffusion-model": "other", "steps": "2"})
	check("|-m|ltx-2.3", map[string]string{"model": "ltx-2.3", "sigmas": "1,0.5,0", "steps": "2"})
	check("|-m|ltx-2.3|--steps|9", map[string]string{"model": "ltx-2.3", "steps": "9"})
	wantJob(t, "|--from|a.png", map[string]string{"from": "a.png", "max-vram": common["max-vram"]})
	wantJob(t, "|--config|none", nil)
	t.Setenv("REEL_STEPS", "4")
	check("", map[string]string{"diffusion-model": "dit", "vae": "vae", "steps": "4"})
	t.Setenv("REEL_MODEL", "other")
	check("|--steps|5", map[string]string{"model": "other", "steps": "5"})
	t.Setenv("REEL_STEPS", "four")
	wantFailure(t, quickJob, 2, `REEL_STEPS: steps is "four"`)
}

func TestALengthInTheSettingsIsOnlyForVideos(t *testing.T) {
	useSettings(t, "duration = 2")
	for output, applies := range map[string]bool{"|-o|a.png": false, "|-o|a%d.png": true, "|-o|a.webp": true, "": true} {
		if jobOf(t, output).Has("duration") != applies {
			t.Errorf("%q: want %t", output, applies)
		}
	}
}

func TestTheServerOffersNamedModelsAndIsQuietButForFailures(t *testing.T) {
	inNewFolder(t)
	useSettings(t, "[models.mine]", fmt.Sprintf("model = '%s'", demoFolder), "steps = 3", "[models.absent]", "diffusion-model = 'nowhere'")
	var log strings.Builder
	app := newApp(&log, consoleOf(&log))
	app.Command("serve").Action = func(c *cli.Context) error {
		config, err := serverConfig(c)
		config.Log("all is well")
		config.LogFailure("a job failed")
		if len(config.Models) != 1 || jobs.Job(config.Models["mine"]).Int("steps") != 3 {
			t.Errorf("the models are %v", config.Models)
		}
		return err
	}
	if err := runApp(t.Context(), app, []string{"reel", "serve", "--quiet", "--log-times=false"}); err != nil || log.String() != "a job failed\n" {
		t.Errorf("%v, after %q", err, &log)
	}
}

func TestAMistakeInTheSettingsHasItsLine(t *testing.T) {
	for text, says := range map[string]string{
		"stpes = 4":                        `line 2: "stpes" is no setting (did you mean steps?)`,
		"[models.a]\ncfg = 4":              `line 3: "cfg" is no setting (did you mean cfg-scale?)`,
		"[models]\na = { steps = 'x' }":    `line 3: steps is "x"; it must be a whole number`,
		"n = '''\n\n'''\nn = 1":            "line 5: ",
		"[sevre]":                          "line 2: [sevre] is no table of reel's (did you mean serve?)",
		"[worker]\nsteps = 4":              "line 3: steps cannot be set in [worker]",
		"[models]\nvae = 'a'":              "line 3: vae must be in a model's own table",
		"[[models]]":                       "line 2: a table's name goes in single brackets",
		"prompt = 'a'":                     "line 2: prompt belongs to one run",
		"overwrite = true":                 "line 2: overwrite belongs to one run",
		"max-vram = 1\nmax_vram = 2":       "line 3: max-vram is also set in",
		"steps = [1, 2]":                   "line 2: steps takes one value",
		"seed = 2024-01-02":                "line 2: seed must be text in quotes",
		"backend = cuda":                   "straight quotes",
		`model-dir = "C:\temp"`:            "line 2: the path",
		"steps =\u00a04":                   "line 2 has a no-break space",
		"version = 2":                      "line 2: the version is 2",
		"#" + strings.Repeat("-", 1<<20+1): "over 1 MiB",
	} {
		useSettings(t, "# settings", text)
		wantFailure(t, "models", 2, "config.toml", says)
	}
	wantFailure(t, "models|--config|absent.toml", 2, "absent.toml")
}

func TestSettingsAsWindowsSavesThem(t *testing.T) {
	useSettings(t)
	const text = "negative-prompt = 'flou, délavé'\r\n[generate]\r\nsteps = '7'\r\n"
	wide := testenv.Must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text))(t)
	for _, saved := range []string{"\ufeff" + text, wide} {
		writeFile(t, os.Getenv("REEL_CONFIG"), []byte(saved))
		wantJob(t, "", map[string]string{"negative-prompt": "flou, délavé", "steps": "7"})
	}
	writeFile(t, os.Getenv("REEL_CONFIG"), []byte("\r\n# d\xe9lav\xe9\r\n"))
	wantFailure(t, "models", 2, "line 2", "save it as UTF-8")
	for _, variable := range []string{"XDG_CONFIG_HOME", "HOME", "AppData"} {
		t.Setenv(variable, t.TempDir())
	}
	t.Setenv("REEL_CONFIG", "")
	writeText(t, filepath.Join(testenv.Must(os.UserConfigDir())(t), "reel", "config.toml.txt"), "steps = 7")
	wantFailure(t, "models", 2, "rename that file to config.toml")
}

func TestModelsAreFoundByNameInTheModelFolders(t *testing.T) {
	inNewFolder(t)
	home := useSettings(t, `model-dir = ["absent", "comfy"]`, `quality = 50`, `video-codec = "h265"`, "[models.ball]", `model = "demo-distilled"`, `lora = "style:0.5"`)
	comfy := filepath.Join(home, "comfy")
	if err := os.CopyFS(filepath.Join(comfy, "all", "demo"), os.DirFS(demoFolder)); err != nil {
		t.Fatal(err)
	}
	writeLoRA(t, filepath.Join(comfy, "loras", "style.safetensors"), false)
	_, log := mustRun(t, "generate|-p|a ball|-m|ball|-o|a.jpg"+smallest)
	stored := testenv.Must(pipeline.ReadStoredSettings("a.jpg"))(t).Flags
	if jobs.Job(stored).Text("lora") != "style.safetensors:0.5" || jobs.Job(stored).Text("llm") != "gemma.gguf" || !strings.Contains(log, "settings: lora, ") {
		t.Errorf("the result has %v, after:\n%s", stored, log)
	}
	if !strings.Contains(log, ", quality from ") { // and no video-codec, which a JPEG lacks
		t.Error(log)
	}
	wantFailure(t, quickJob+"|-m|balll", 3, "absent is not there", "comfy has no such file", "a model named ball")
	wantFailure(t, quickJob+"|--lora|stile:2|-o|b.jpg", 3, "comfy has no such file")
	mustRun(t, "generate|--from|a.jpg|--backend|cpu|--config|none|--quality|50|-o|b.jpg")
	if string(testenv.Must(os.ReadFile("a.jpg"))(t)) != string(testenv.Must(os.ReadFile("b.jpg"))(t)) {
		t.Error("flags give another file than settings")
	}
	if list, _ := mustRun(t, "models"); !strings.Contains(list, "\nball ") {
		t.Error(list)
	}
	writeText(t, filepath.Join(comfy, "old", "style.safetensors"))
	wantFailure(t, quickJob+"|--lora|style", 2, "several files are named style")
	wantJob(t, "|--lora|old/style:2|--lora|other", map[string]string{"lora": filepath.Join(comfy, "old", "style.safetensors") + ":2 other"})
}

func TestABatchTakesASettingOnlyWhereItHasAnEffect(t *testing.T) {
	inNewFolder(t)
	useSettings(t, "continue-frames = 9", `video-codec = "h265"`, `nats = "nats://127.0.0.1:1"`, `nats-ca = "ca.pem"`, "[batch]", "seed = 5")
	writeText(t, "jobs.csv", "prompt,seed", "one,", "two,6")
	t.Setenv("REEL_BAKEND", "cuda")
	_, log := mustRun(t, quickBatch+"|--nats|none")
	if r := recordsIn(t, "out"); r[0].Seed != 5 || r[1].Seed != 6 || !strings.Contains(log, "did you mean REEL_BACKEND?") {
		t.Errorf("the records are %+v, after:\n%s", r, log)
	}
}

func FuzzSettings(f *testing.F) {
	f.Add("a = 1\n[b.c]\nd = { e = ['f', 2.5], 'g.h'.i = true }\n[[j]]\n")
	f.Fuzz(func(t *testing.T, text string) {
		entries, _ := readEntries("a", strings.NewReader(text))
		for _, e := range entries {
			if len(e.path) == 0 || e.line > 1+strings.Count(text, "\n") {
				t.Errorf("there is the entry %+v", e)
			}
		}
	})
}

// eventsOf runs a line with --progress json, and returns its events by kind.
func eventsOf(t *testing.T, line string, wantCode int) map[string][]map[string]any {
	t.Helper()
	_, log, code := reel(t.Context(), line+"|--progress|json")
	events := map[string][]map[string]any{}
	for line := range strings.Lines(log) {
		var event map[string]any
		if err := json.Unmarshal([]byte(line), &event); err != nil || event["time"] == nil || code != wantCode {
			t.Fatalf("exit code %d, and the line %q", code, line)
		}
		kind := event["event"].(string)
		events[kind] = append(events[kind], event)
	}
	return events
}

func TestProgressAsJSON(t *testing.T) {
	inNewFolder(t)
	events := eventsOf(t, "generate|-p|a\nball|-o|a.png|-s|7"+smallest+"|--steps|2", 0)
	steps := map[any]bool{}
	for _, event := range events[progressEvent] {
		if event["stage"] == "denoise" {
			steps[event["step"]] = true
		}
	}
	if len(steps) != 3 || events[startEvent][0]["seed"] != 7.0 || events[resultEvent][0]["files"].([]any)[0] != "a.png" || events[noteEvent] == nil {
		t.Errorf("the events are %v", events)
	}
	if events = eventsOf(t, "generate|--stpes|2", 2); len(events) != 1 || events[errorEvent][0]["exit_code"] != 2.0 {
		t.Errorf("the events are %v", events)
	}
	writeLoRA(t, "style.safetensors", true)
	writeText(t, "jobs.csv", "prompt,lora,output", "one,style,1.png", "two,,2.png")
	events = eventsOf(t, quickBatch, 1)
	written := events[resultEvent][0]["files"].([]any)[0]
	if events[failedEvent][0]["line"] != 2.0 || written != filepath.Join("out", "2.png") || events[summaryEvent][0]["done"] != 1.0 || events[progressEvent][0]["output"] == nil {
		t.Errorf("the events are %v", events)
	}
	if events = eventsOf(t, quickBatch+"|--quiet", 1); len(events) != 2 || events[failedEvent] == nil || events[errorEvent] == nil {
		t.Errorf("the events are %v", events)
	}
}

func TestQuietAndTimes(t *testing.T) {
	inNewFolder(t)
	if _, log := mustRun(t, "generate|-p|a|--quiet"+smallest); log != "" {
		t.Error(log)
	}
	_, log := mustRun(t, "generate|-p|a|--log-times"+smallest)
	for line := range strings.Lines(log) {
		if stamp, _, _ := strings.Cut(line, " "); new(time.Time).UnmarshalText([]byte(stamp)) != nil {
			t.Errorf("the line %q has no time", line)
		}
	}
}
