// Package cmd_test builds the program and the C library with the fake families, and compares what they make.
package cmd_test

import (
	"bufio"
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"image"
	"image/color"
	"image/draw"
	"image/png"
	"io"
	"maps"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/models"
	"github.com/reel/reel/models/modeltest"
)

type object = map[string]any

func TestFakeFamiliesGiveTheSameFileThroughEveryFrontEnd(t *testing.T) {
	testenv.Long(t) // it compiles reel twice more
	// Listing the sources makes go test run this again when they change.
	for _, folder := range []string{"reel", "libreel", "../jobs", "../jobs/batch", "../jobs/server", "../internal/options", "../pipeline"} {
		testenv.Must(os.ReadDir(folder))(t)
	}
	reel := filepath.Join(t.TempDir(), "reel.exe")
	build(t, exec.Command(testenv.Program(t, "go"), "build", "-tags", "modeltest", "-o", reel, "./reel"))

	var all []*fixture
	for _, family := range modeltest.Families() {
		f := newFixture(t, reel, family)
		all = append(all, f)
		t.Run(family.Name+"/generate", f.checkGenerate)
		t.Run(family.Name+"/batch", f.checkBatch)
		t.Run(family.Name+"/serve", f.checkServe)
	}
	t.Run("C library", func(t *testing.T) {
		host := buildHost(t)
		for _, f := range all {
			f.run(t, host, asJSON(object{"model": f.model, "backend": "cpu"}), asJSON(f.job), "c"+f.extension)
			f.wantSame(t, "the C library", f.read(t, "c"+f.extension))
		}
	})
}

func build(t *testing.T, command *exec.Cmd) {
	t.Helper()
	if output, err := command.CombinedOutput(); err != nil {
		t.Fatalf("%s: %v: %s", command, err, output)
	}
}

func buildHost(t *testing.T) string {
	if runtime.GOOS != "linux" {
		t.Skip("this needs Linux's tools")
	}
	gcc := testenv.Program(t, "gcc")
	folder := t.TempDir()
	library := exec.Command("go", "build", "-tags", "libreel,modeltest", "-buildmode=c-shared", "-o", filepath.Join(folder, "libreel.so"), "./libreel")
	library.Env = append(os.Environ(), "CGO_ENABLED=1")
	build(t, library)
	host := filepath.Join(folder, "host")
	build(t, exec.Command(gcc, "testdata/generate_file.c", "-Ilibreel", "-L"+folder, "-lreel", "-Wl,-rpath,"+folder, "-o", host))
	return host
}

// fixture is one job of a fake family, with every input image that the family takes.
type fixture struct {
	reel, folder, model string
	family              models.Family
	job                 object
	extension           string
	want                []byte // the output of reel generate
}

func newFixture(t *testing.T, reel string, family models.Family) *fixture {
	f := &fixture{
		reel: reel, folder: t.TempDir(), model: modeltest.Write(t, family.Name), family: family, extension: ".png",
		// Stored settings differ where a front end spells out a default.
		job: object{"prompt": "a ball", "width": 32, "height": 16, "steps": 4, "seed": 7, "disable-image-metadata": true},
	}
	f.writeImage(t, "red.png", color.RGBA{R: 255, A: 255})
	f.writeImage(t, "blue.png", color.RGBA{B: 255, A: 255})
	if family.Spec.Has(models.Video) {
		f.extension = ".avi"
		f.job["video-frames"] = 9
	}
	if family.Spec.Has(models.RoleFirstFrame) {
		f.job["init-img"] = "red.png"
	}
	if family.Spec.Has(models.RoleReference) {
		f.job["ref-image"] = []string{"red.png", "blue.png"}
	}
	f.want = f.generate(t, f.job)
	return f
}

func (f *fixture) writeImage(t *testing.T, name string, fill color.Color) {
	pixels := image.NewRGBA(image.Rect(0, 0, 32, 32))
	draw.Draw(pixels, pixels.Rect, image.NewUniform(fill), image.Point{}, draw.Src)
	var file bytes.Buffer
	if err := png.Encode(&file, pixels); err != nil {
		t.Fatal(err)
	}
	f.write(t, name, file.String())
}

func (f *fixture) write(t *testing.T, name, text string) {
	if err := os.WriteFile(filepath.Join(f.folder, name), []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
}

func (f *fixture) read(t *testing.T, name string) []byte {
	t.Helper()
	return testenv.Must(os.ReadFile(filepath.Join(f.folder, name)))(t)
}

// command runs without ffmpeg, and with a cache of its own.
func (f *fixture) command(t *testing.T, program string, args ...string) *exec.Cmd {
	c := exec.CommandContext(t.Context(), program, args...)
	c.Dir = f.folder
	c.Env = append(os.Environ(), "PATH=", "REEL_API_KEY=", "REEL_CONFIG=none", "REEL_CACHE_DIR="+filepath.Join(f.folder, "cache"))
	return c
}

func (f *fixture) run(t *testing.T, program string, args ...string) {
	t.Helper()
	build(t, f.command(t, program, args...))
}

func (f *fixture) wantSame(t *testing.T, frontEnd string, got []byte) {
	t.Helper()
	if !bytes.Equal(got, f.want) {
		t.Errorf("%s: %s makes another file than generate", f.family.Name, frontEnd)
	}
}

func asJSON(value any) string {
	text, _ := json.Marshal(value)
	return string(text)
}

func (f *fixture) generate(t *testing.T, job object) []byte {
	t.Helper()
	args := []string{"generate", "--model", f.model, "--backend", "cpu", "-o", "generated" + f.extension}
	for name, value := range job {
		values, isList := value.([]string)
		if !isList {
			values = []string{fmt.Sprint(value)}
		}
		for _, value := range values {
			args = append(args, "--"+name+"="+value)
		}
	}
	f.run(t, f.reel, args...)
	return f.read(t, "generated"+f.extension)
}

func (f *fixture) checkGenerate(t *testing.T) {
	hasAudio := f.extension == ".avi" && bytes.Contains(f.want, []byte("auds")) // the type of an AVI's audio stream
	if hasAudio != f.family.Spec.Has(models.Audio) {
		t.Errorf("the file has audio: %t", hasAudio)
	}
	for name, other := range map[string]any{"seed": 8, "init-img": "blue.png", "ref-image": []string{"red.png", "red.png"}} {
		if f.job[name] == nil {
			continue
		}
		changed := maps.Clone(f.job)
		changed[name] = other
		if bytes.Equal(f.generate(t, changed), f.want) {
			t.Errorf("--%s has no effect", name)
		}
	}
}

// checkBatch also writes a frame sequence, beside which a batch expects a WAV only from a model with audio.
func (f *fixture) checkBatch(t *testing.T) {
	var rows string
	for _, output := range []string{"row" + f.extension, "frame_%d.png"} {
		row := maps.Clone(f.job)
		row["output"] = output
		rows += asJSON(row) + "\n"
	}
	f.write(t, "jobs.jsonl", rows)
	f.run(t, f.reel, "batch", "jobs.jsonl", "--out-dir", "out", "--model", f.model, "--backend", "cpu")
	f.wantSame(t, "batch", f.read(t, "out/row"+f.extension))
	wavs, _ := filepath.Glob(filepath.Join(f.folder, "out", "*.wav"))
	if (len(wavs) > 0) != f.family.Spec.Has(models.Audio) {
		t.Errorf("the WAV files are %q", wavs)
	}
}

func (f *fixture) checkServe(t *testing.T) {
	url := f.startServer(t)
	spec := f.family.Spec
	var capabilities struct {
		Mode     string          `json:"current_mode"`
		Features map[string]bool `json:"features"`
		Defaults object          `json:"defaults"`
	}
	call(t, url+"/sdcpp/v1/capabilities", nil, http.StatusOK, &capabilities)
	if (capabilities.Mode == "vid_gen") != spec.Has(models.Video) {
		t.Errorf("the mode is %s", capabilities.Mode)
	}
	for name, feature := range map[string]models.Feature{
		"init_image": models.RoleFirstFrame, "end_image": models.RoleLastFrame, "mask_image": models.RoleMask,
		"ref_images": models.RoleReference, "hires": models.Hires,
	} {
		if capabilities.Features[name] != spec.Has(feature) {
			t.Errorf("the feature %s is %t", name, capabilities.Features[name])
		}
	}

	// Like sd-server's clients, this sends all the defaults back.
	red := base64.StdEncoding.EncodeToString(f.read(t, "red.png"))
	blue := base64.StdEncoding.EncodeToString(f.read(t, "blue.png"))
	request := capabilities.Defaults
	maps.Copy(request, object{"prompt": f.job["prompt"], "seed": f.job["seed"], "output_format": f.extension[1:], "embed_image_metadata": false})
	if spec.Has(models.Video) {
		request["video_frames"] = f.job["video-frames"]
	}
	if spec.Has(models.RoleFirstFrame) {
		request["init_image"] = red
	}
	if spec.Has(models.RoleReference) {
		request["ref_images"] = []string{red, blue}
	}
	f.wantSame(t, "serve", runNativeJob(t, url, capabilities.Mode, request))

	edit := object{"prompt": f.job["prompt"], "seed": f.job["seed"], "images": []object{{"image_url": red}, {"image_url": blue}}}
	if !spec.Has(models.RoleReference) {
		request["ref_images"] = []string{red}
		call(t, url+"/sdcpp/v1/"+capabilities.Mode, request, http.StatusBadRequest, nil)
		call(t, url+"/v1/images/edits", edit, http.StatusBadRequest, nil)
		return
	}
	var edited struct {
		Data []struct {
			File []byte `json:"b64_json"`
		}
	}
	call(t, url+"/v1/images/edits", edit, http.StatusOK, &edited)
	got := testenv.Must(png.Decode(bytes.NewReader(edited.Data[0].File)))(t) // this route always stores the settings
	want := testenv.Must(png.Decode(bytes.NewReader(f.want)))(t)
	if asJSON(got) != asJSON(want) {
		t.Error("OpenAI's edit route makes another image than generate")
	}
}

func (f *fixture) startServer(t *testing.T) (url string) {
	server := f.command(t, f.reel, "serve", "--model", f.model, "--backend", "cpu", "--listen-port", "0", "--out-dir", "results",
		"-W", fmt.Sprint(f.job["width"]), "-H", fmt.Sprint(f.job["height"]), "--steps", fmt.Sprint(f.job["steps"]))
	lines := bufio.NewScanner(testenv.Must(server.StderrPipe())(t))
	if err := server.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = server.Wait() }) // the end of the test's context kills it
	for lines.Scan() {
		t.Log(lines.Text())
		if _, url, found := strings.Cut(lines.Text(), "listening on "); found {
			return url
		}
	}
	t.Fatal("the server did not start")
	return ""
}

func runNativeJob(t *testing.T, url, mode string, request object) []byte {
	var job struct {
		PollURL   string `json:"poll_url"`
		Completed *int
	}
	call(t, url+"/sdcpp/v1/"+mode, request, http.StatusAccepted, &job)
	for job.Completed == nil {
		time.Sleep(10 * time.Millisecond)
		call(t, url+job.PollURL, nil, http.StatusOK, &job)
	}
	return call(t, url+job.PollURL+"/result", nil, http.StatusOK, nil)
}

// call posts a request, or gets the URL if that is nil. It returns the body, and decodes it into a result that is not nil.
func call(t *testing.T, url string, request object, status int, result any) []byte {
	t.Helper()
	var response *http.Response
	if request == nil {
		response = testenv.Must(http.Get(url))(t)
	} else {
		response = testenv.Must(http.Post(url, "application/json", strings.NewReader(asJSON(request))))(t)
	}
	defer func() { _ = response.Body.Close() }()
	body := testenv.Must(io.ReadAll(response.Body))(t)
	if response.StatusCode != status {
		t.Fatalf("%s: want %d, got %d: %.300s", url, status, response.StatusCode, body)
	}
	if result != nil {
		if err := json.Unmarshal(body, result); err != nil {
			t.Fatal(err)
		}
	}
	return body
}
