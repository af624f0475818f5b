package main

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"image"
	"image/color"
	"io/fs"
	"maps"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/internal/seeded"
	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/jobs/batch"
	"github.com/reel/reel/weights"
)

const (
	smallest   = "|--backend|cpu|-W|32|-H|32|--video-frames|1|--steps|1"
	quickBatch = "batch|jobs.csv|--out-dir|out" + smallest
)

var demoFolder, _ = filepath.Abs("../../assets/demo")

// inNewFolder leaves ffmpeg off the PATH, which makes videos quick.
func inNewFolder(t *testing.T) {
	t.Chdir(t.TempDir())
	t.Setenv("REEL_CACHE_DIR", t.TempDir())
	if !testenv.Slow() {
		t.Setenv("PATH", "")
	}
}

func writeText(t *testing.T, path string, lines ...string) {
	_ = os.MkdirAll(filepath.Dir(path), 0o777)
	writeFile(t, path, []byte(strings.Join(lines, "\n")+"\n"))
}

// writeLoRA writes a LoRA for the demo model. With withNaN, it makes every result a NaN.
func writeLoRA(t *testing.T, path string, withNaN bool) {
	demo := testenv.Must(weights.Open(filepath.Join(demoFolder, "demo-distilled.gguf")))(t)
	defer func() { _ = demo.Close() }()
	shape := demo.Tensors["patchify_proj.weight"].Shape
	down := seeded.Tensor(path, 4, shape[1])
	if withNaN {
		ggml.Reinterpret[float32](down.Data)[0] = float32(math.NaN())
	}
	seeded.Write(t, path, map[string]*ggml.Tensor{"patchify_proj.lora_A.weight": down, "patchify_proj.lora_B.weight": seeded.Tensor("up", shape[0], 4)}, "")
}

// outputsIn has the content of each file in a folder, except the batch's own three.
func outputsIn(t *testing.T, folder string) map[string]string {
	files := map[string]string{}
	_ = fs.WalkDir(os.DirFS(folder), ".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() && !slices.Contains([]string{"results.jsonl", ".reel/id", ".reel/lock"}, path) {
			files[path] = string(testenv.Must(os.ReadFile(filepath.Join(folder, path)))(t))
		}
		return nil
	})
	return files
}

func wantSameOutputs(t *testing.T, folder, other string, count int) {
	t.Helper()
	got, want := outputsIn(t, folder), outputsIn(t, other)
	if len(got) != count || len(want) != count {
		t.Errorf("%s has %d files and %s %d, not %d", folder, len(got), other, len(want), count)
	}
	for name := range want {
		if got[name] != want[name] {
			t.Errorf("%s differs between %s and %s", name, folder, other)
		}
	}
}

func recordsIn(t *testing.T, folder string) (records []batch.Record) {
	t.Helper()
	for line := range bytes.Lines(testenv.Must(os.ReadFile(filepath.Join(folder, "results.jsonl")))(t)) {
		var record batch.Record
		if err := json.Unmarshal(line, &record); err != nil || record.Version != 1 {
			t.Fatalf("%v: %s", err, line)
		}
		records = append(records, record)
	}
	return records
}

// wantMade runs a batch, and checks the beginnings of the names that it says it wrote.
func wantMade(t *testing.T, line string, want ...string) {
	t.Helper()
	_, log := mustRun(t, line)
	var made []string
	for _, rest := range strings.Split(log, ": wrote ")[1:] {
		made = append(made, strings.Fields(rest)[0])
	}
	slices.Sort(made)
	if !slices.EqualFunc(made, want, strings.HasPrefix) {
		t.Fatalf("%s made %q, not %q", line, made, want)
	}
}

func wantRefusal(t *testing.T, line string, exitCode int, says ...string) {
	t.Helper()
	_, log, code := reel(t.Context(), line)
	for _, text := range says {
		if code != exitCode || !strings.Contains(log, text) {
			t.Errorf("%s: exit code %d, and not %d with %q:\n%s", line, code, exitCode, text, log)
		}
	}
}

func TestABatchMakesWhatGenerateMakes(t *testing.T) {
	inNewFolder(t)
	writeLoRA(t, "style.safetensors", false)
	writeSquare(t, "still.png", image.Rect(0, 0, 99, 99), color.RGBA{255, 0, 0, 255})
	writeText(t, "jobs.csv", "prompt;output;video frames;seed;batch count;init img;lora;cfg scale;disable image metadata",
		"a red ball;a.avi;9;7", "a ball <lora:style:0.5>;b.png", "a square;c/f_%02d.png;9;;2", "a ball;d.wav;9", "a ball;e_%d.jpg;;;2",
		"a ball;f.png;;;;still.png;style;2,5", "a ball;g.png;;;;;;;yes")
	mustRun(t, quickBatch+"|--image-crf|0")
	for _, flags := range []string{
		"a red ball|-o|one/a.avi|--video-frames|9|-s|7", "a ball <lora:style:0.5>|-o|one/b.png", "a square|-o|one/c/f_%02d.png|--video-frames|9|-b|2",
		"a ball|-o|one/d.wav|--video-frames|9", "a ball|-o|one/e_%d.jpg|-b|2", "a ball|-o|one/f.png|-i|still.png|--lora|style|--cfg-scale|2.5",
		"a ball|-o|one/g.png|--disable-image-metadata",
	} {
		mustRun(t, "generate"+smallest+"|--image-crf|0|-p|"+flags)
	}
	wantSameOutputs(t, "out", "one", 27)
	first := recordsIn(t, "out")[0]
	stages := slices.Sorted(maps.Keys(first.Seconds))
	if first.Line != 2 || first.Seed != 7 || strings.Join(stages, ",") != "decode audio,decode video,denoise,load,save,text,total" {
		t.Errorf("the first record is %+v", first)
	}
}

func TestABatchRedoesOnlyWhatIsMissingOrChanged(t *testing.T) {
	inNewFolder(t)
	const line, header = "batch|in/jobs.csv|--out-dir|out|--image-crf|0" + smallest, "prompt,seed,init-img,output,video-frames"
	rows := []string{"one,-1", "one,-1", "two,,still.png", "three <lora:style>", "four,,,frame_%d.png,9"}
	writeText(t, "in/jobs.csv", slices.Concat([]string{header}, rows)...)
	writeLoRA(t, "in/style.safetensors", false)
	writeSquare(t, "in/still.png", image.Rect(0, 0, 99, 99), color.RGBA{255, 0, 0, 255})
	wantMade(t, line, "frame", "one", "one", "three", "two")
	before, records := outputsIn(t, "out"), recordsIn(t, "out")
	if records[0].Seed == records[1].Seed || records[0].Seed < 0 {
		t.Errorf("the random seeds are %d and %d", records[0].Seed, records[1].Seed)
	}

	slices.Reverse(rows)
	writeText(t, "in/jobs.csv", slices.Concat([]string{header, "new"}, rows)...)
	_, _ = os.Remove("out/"+records[0].Output), os.Remove("out/frame.wav")
	wantMade(t, line, "frame", "new", "one")
	for name, content := range before {
		if outputsIn(t, "out")[name] != content {
			t.Errorf("%s has changed", name)
		}
	}

	journal := testenv.Must(os.ReadFile("out/results.jsonl"))(t)
	writeFile(t, "out/results.jsonl", journal[:len(journal)-40])
	wantMade(t, line, "one")

	writeSquare(t, "in/still.png", image.Rect(0, 0, 50, 99), color.RGBA{255, 0, 0, 255})
	writeLoRA(t, "other.safetensors", false)
	_ = os.Rename("other.safetensors", "in/style.safetensors")
	writeText(t, "in/jobs.csv", header, rows[2], rows[1], "four,,,frame_%d.png,1")
	wantMade(t, line, "frame", "three", "two")
	if frames, _ := filepath.Glob("out/frame*"); len(frames) != 1 || len(recordsIn(t, "out")) != 6 {
		t.Errorf("a shorter video left %q, or rows that are gone lost their records", frames)
	}

	writeText(t, "in/jobs.csv", header, "new")
	wantMade(t, line+"|-t|1")
	files := "|--diffusion-model|@demo-distilled.gguf|--llm|@gemma.gguf|--embeddings-connectors|@projections.safetensors|--vae|@video_vae.safetensors"
	onDisk := line + strings.ReplaceAll(files, "@", demoFolder+"/")
	wantMade(t, onDisk+"|--audio-vae|"+demoFolder+"/audio_vae.safetensors")
	wantMade(t, line+"|--steps|2", "new")
	wantMade(t, line+"|--steps|2|--precision|f32", "new")
	wantMade(t, onDisk, "new")
	vae := testenv.Must(os.ReadFile(demoFolder + "/video_vae.safetensors"))(t)
	for i := len(vae) / 8 * 4; i < len(vae); i += 4 {
		vae[i] ^= 1 // the last bit of a value, in any float type
	}
	writeFile(t, "tuned.safetensors", vae)
	wantMade(t, onDisk+"|--vae|tuned.safetensors", "new")
}

func TestEveryRowIsCheckedBeforeTheFirstRuns(t *testing.T) {
	inNewFolder(t)
	writeText(t, "out/real/mine.png", "mine")
	testenv.Link(t, "..", "out/up")
	testenv.Link(t, "real", "out/alias")
	testenv.Link(t, "../jobs.csv", "out/link.png")
	rows, says := []string{"prompt,output,video-frames,batch-count,init-img,lora,sampling-method", "a,Café.png", "a,f_%d.png,9", "a,real/a.png"}, []string{}
	for _, c := range [][2]string{
		{"a,../a.png", `the output "../a.png" leaves out`},
		{`a,b\..\..\a.png`, `the output "b/../../a.png" leaves out`},
		{"a,/a.png", `the output "/a.png" leaves`},
		{`a,C:\a.png`, `the output "C:/a.png" leaves`},
		{"a,up/a.png", "up leads out of out by a link"},
		{"a,./CAFÉ.PNG", "it would write CAFÉ.PNG, as would line 2"},
		{"a,f_8.png", "it would write f_8.png, as would line 3"},
		{"a,f.png,,2", "it would write f_0.png, as would line 3"},
		{"a,F.wav,9", "it would write F.wav, as would line 3"},
		{"a,alias/a.png", "it would write real/a.png, as would line 4"},
		{"a,café.png/a.png", "café.png is a folder here, and a file of line 2"},
		{"a,.reel/a.png", "the batch keeps its records in .reel"},
		{"a,a.flv", "cannot write a.flv: end the name with"},
		{"a,,,,absent.png", "absent.png"},
		{"a,,,,,absent:1", "absent: file does not exist"},
		{"a,,,,,,eular", `the sampler "eular"`},
		{",x.png", "there is no prompt"},
	} {
		rows = append(rows, c[0])
		says = append(says, fmt.Sprintf("jobs.csv, line %d: %s", len(rows), c[1]))
	}
	writeText(t, "jobs.csv", rows...)
	wantRefusal(t, quickBatch, 2, says...)
	writeText(t, "jobs.csv", "prompt,output,lora", "a,a.png", "a,real/mine.png", "a,link.png", "a,,"+demoFolder+"/gemma.gguf")
	wantRefusal(t, quickBatch, 3, filepath.FromSlash("line 3: out/real/mine.png exists, and is not as this batch wrote it"),
		filepath.FromSlash("line 4: out/link.png exists and is no ordinary file"), "line 5: "+filepath.ToSlash(demoFolder)+"/gemma.gguf holds no low-rank factors")
	if left := outputsIn(t, "out"); len(left) != 1 || left["real/mine.png"] != "mine\n" {
		t.Errorf("refused batches left %q", slices.Collect(maps.Keys(left)))
	}

	writeText(t, "jobs.csv", "prompt,output", "a,real/mine.png")
	stdout, _ := mustRun(t, quickBatch+"|--out-dir|new|--dry-run")
	if !strings.HasPrefix(stdout, `{"line":2,"output":"real/mine.png","status":"pending"`) {
		t.Errorf("a dry run says %s", stdout)
	} else if _, err := os.Stat("new"); err == nil {
		t.Error("a dry run made its folder")
	}
	wantMade(t, quickBatch+"|--overwrite", "real/mine.png")
	wantRefusal(t, quickBatch+"|-i|out/real/mine.png|--image-crf|0", 2, "is about to be written by line 2")
	writeText(t, "out/real/mine.png", "retouched")
	wantRefusal(t, quickBatch, 4, "is not as this batch wrote it")
	writeText(t, "out/results.jsonl", `{"version": 2}`)
	wantRefusal(t, quickBatch, 4, "from a later release")
	writeText(t, "out/results.jsonl", `{"loss": 0.1}`)
	wantRefusal(t, quickBatch, 4, "line 1 is no record of reel's")
}

func TestTheAudioBesideAGIFIsClaimed(t *testing.T) {
	testenv.Program(t, "ffmpeg")
	t.Chdir(t.TempDir())
	writeText(t, "jobs.csv", "prompt,output", "a,a.gif", "b,a.wav")
	wantRefusal(t, quickBatch+"|--video-frames|9", 2, "line 3: it would write a.wav, as would line 2 (a.gif)")
}

func TestAFailedJobDoesNotStopTheRest(t *testing.T) {
	inNewFolder(t)
	writeLoRA(t, "style.safetensors", true)
	writeText(t, "jobs.csv", "prompt,lora", "one,style", "two")
	wantRefusal(t, quickBatch, 1, "1 of 2 jobs failed")
	if r := recordsIn(t, "out"); r[0].Status != batch.Failed || !strings.Contains(r[0].Error, "NaN") || r[1].Status != batch.Done || len(outputsIn(t, "out")) != 1 {
		t.Errorf("the records are %+v", r)
	}
	writeLoRA(t, "style.safetensors", false)
	wantMade(t, quickBatch, "one")
}

// process is a program that runs beside the test, which reads its log.
type process struct {
	*exec.Cmd
	lines chan string
	log   string // as far as it has been read
}

func start(t *testing.T, program string, args ...string) *process {
	p := &process{Cmd: exec.Command(program, args...), lines: make(chan string, 10_000)}
	p.Env = append(os.Environ(), asProgram+"=1")
	scanner := bufio.NewScanner(testenv.Must(p.StderrPipe())(t))
	if err := p.Start(); err != nil {
		t.Fatal(err)
	}
	go func() {
		for scanner.Scan() {
			p.lines <- scanner.Text()
		}
		close(p.lines)
	}()
	if deadline, ok := t.Deadline(); ok { // at the deadline, the test would end without running its cleanups
		time.AfterFunc(time.Until(deadline)*9/10, func() { _ = p.Process.Kill() })
	}
	t.Cleanup(p.kill)
	return p
}

func startReel(t *testing.T, line string) *process {
	return start(t, testenv.Must(os.Executable())(t), strings.Split(line, "|")...)
}

// await reads the log until that many lines have had the text, and returns what follows it in the last one.
func (p *process) await(t *testing.T, text string, times int) string {
	t.Helper()
	for line := range p.lines {
		p.log += line + "\n"
		if _, rest, found := strings.Cut(line, text); found {
			times--
			if times == 0 {
				return rest
			}
		}
	}
	t.Fatalf("the process ended before %q:\n%s", text, p.log)
	return ""
}

func (p *process) wait() (exitCode int) {
	for line := range p.lines {
		p.log += line + "\n"
	}
	_ = p.Wait()
	return p.ProcessState.ExitCode()
}

func (p *process) kill() {
	_ = p.Process.Kill()
	p.wait()
}

// writeManyJobs makes every fiftieth a video with audio, or with REEL_TEST_SLOW all of them.
func writeManyJobs(t *testing.T, count int) {
	testenv.Long(t)
	rows := []string{"prompt,seed,video-frames"}
	for i := range count {
		frames := 1
		if i%50 == 0 || testenv.Slow() {
			frames = 9
		}
		rows = append(rows, fmt.Sprintf("a %s ball,%d,%d", []string{"red", "green", "blue"}[i%3], i, frames))
	}
	writeText(t, "jobs.csv", rows...)
}

func TestABatchThatIsKilledThreeTimesEndsAsAnUnbrokenOne(t *testing.T) {
	inNewFolder(t)
	writeManyJobs(t, 200)
	mustRun(t, quickBatch+"|--out-dir|unbroken")
	made := 0
	for _, after := range []int{3, 41, 77} {
		p := startReel(t, quickBatch)
		p.await(t, ": wrote ", 1)
		if after == 77 {
			wantRefusal(t, quickBatch, 4, "another batch is running in it")
		}
		p.await(t, ": wrote ", after-1)
		p.kill()
		made += strings.Count(p.log, ": wrote ")
	}
	writeText(t, "out/.reel/work/1/.reel-LEFT.tmp", "as a kill may leave it")
	_, log := mustRun(t, quickBatch)
	// A job may be finished and not yet told of at each kill.
	if last := strings.Count(log, ": wrote "); last == 0 || made+last > 200 || made+last < 197 {
		t.Errorf("%d jobs were made before the last run, and %d in it", made, last)
	}
	wantSameOutputs(t, "out", "unbroken", 200)
	if len(recordsIn(t, "out")) != 200 {
		t.Errorf("there are %d records", len(recordsIn(t, "out")))
	}
}
