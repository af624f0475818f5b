package server

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"image"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/reel/reel/internal/seeded"
	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/jobs"
	"github.com/reel/reel/weights"
)

// endless is still running whenever a test looks.
const endless = `{"prompt": "a ball", "width": 256, "height": 256, "sample_params": {"sample_steps": 1000}, "preview": true}`

func TestNativeJobsAndTheirDefaults(t *testing.T) {
	t.Setenv("PATH", "")
	c := start(t, func(o *Config) { // without settings, which tell a default from the same value asked for
		o.Defaults["hires-steps"] = []string{"2"}
		o.Defaults["disable-image-metadata"] = []string{"true"}
	})
	capabilities := c.want(http.StatusOK, "GET /sdcpp/v1/capabilities", "")
	c.check(capabilities, "supported_modes", "[img_gen vid_gen]", "output_formats_by_mode.vid_gen", "[mp4 avi]", "defaults.width", "64",
		"features.cancel_generating", "true", "limits.max_queue_size", "3", "loras", "[]")
	var stated struct {
		Defaults map[string]json.RawMessage `json:"defaults_by_mode"`
	}
	if err := json.Unmarshal(capabilities.body, &stated); err != nil {
		t.Fatal(err)
	}
	for kind, file := range map[string]string{imageKind: "result.images.0.b64_json", videoKind: "result.b64_json"} {
		plain := c.finish(kind, `{"prompt": ""}`)
		c.check(plain, "kind", kind, "status", completed, "error", "<nil>", "queue_position", "0", "progress.percent", "100", "seed", "42")
		c.check(c.finish(kind, string(stated.Defaults[kind])), file, plain.at(file))
		if raw := c.want(http.StatusOK, "GET /sdcpp/v1/jobs/"+plain.at("id")+"/result", ""); !bytes.Equal(raw.body, c.decoded(plain, file)) {
			t.Errorf("%s: the file differs from its base64", kind)
		}
	}
	pair := c.finish(imageKind, `{"prompt": "a", "seed": 6, "batch_count": 2, "output_format": "JPG"}`)
	single := c.finish(imageKind, `{"prompt": "a", "seed": 7, "output_format": "jpeg"}`)
	c.check(pair, "result.output_format", "jpeg", "result.images.1.index", "1", "result.images.1.b64_json", single.at("result.images.0.b64_json"))

	video := c.finish(videoKind, fmt.Sprintf(`{"prompt": "a", "video_frames": 20, "fps": 12, "output_format": "avi", "end_image": %q,
		"control_frames": [], "vace_strength": 1.0, "high_noise_sample_params": {"sample_steps": -1}, "clip_skip": -1,
		"sample_params": {"flow_shift": 0.0, "guidance": {"slg": {"layers": [7, 8], "scale": 0.0}}}}`, single.at("result.images.0.b64_json")))
	c.check(video, "result.mime_type", "video/x-msvideo", "result.fps", "12", "result.frame_count", "17")
	c.check(c.want(http.StatusOK, "GET /sdcpp/v1/jobs", ""), "jobs.0.id", video.at("id"), "jobs.0.result", "<nil>")
	c.want(http.StatusBadRequest, "POST /sdcpp/v1/vid_gen", `{"prompt": "a", "output_format": "webm"}`)
}

func TestTwoExpertsTakeTheirOwnParameters(t *testing.T) {
	const data = "../../models/wan/testdata/"
	folder := seeded.Folder(t, seeded.Set(t, data, "t2v").Tensors, data+"t2v.json")
	c := start(t, func(o *Config) {
		o.Defaults["model"], o.Defaults["video-frames"], o.Limits.Steps = []string{folder}, []string{"1"}, 4
	})
	with := func(params string) string {
		return `{"prompt": "a", "output_format": "avi", "embed_image_metadata": false, "sample_params": {"guidance": {"txt_cfg": 1}},
			"high_noise_sample_params": ` + params + `}`
	}
	plain := c.finish(videoKind, with(`{"sample_steps": -1}`))
	guided := c.finish(videoKind, with(`{"guidance": {"txt_cfg": 3}}`))
	if plain.at("result.b64_json") == guided.at("result.b64_json") {
		t.Error("the high-noise CFG scale has no effect")
	}
	c.want(http.StatusBadRequest, "POST /sdcpp/v1/vid_gen", with(`{"sample_steps": 4}`))
}

func TestAVideoThatLosesItsAudioIsKept(t *testing.T) {
	const demo = "../../assets/demo"
	set, file := testenv.Must(weights.Open(demo+"/audio_vae.safetensors"))(t), testenv.Must(os.ReadFile(demo+"/audio_vae.safetensors"))(t)
	copy(file[bytes.Index(file, set.Tensors["vocoder.vocoder.conv_pre.bias"].Data):], "\xff\xff\xff\xff") // a NaN of any width
	damaged := filepath.Join(t.TempDir(), "audio_vae.safetensors")
	if err := errors.Join(set.Close(), os.WriteFile(damaged, file, 0o600)); err != nil {
		t.Fatal(err)
	}
	c := start(t, func(o *Config) { o.Defaults["model"], o.Defaults["audio-vae"] = []string{demo}, []string{damaged} })
	c.check(c.finish(videoKind, `{"prompt": "a", "output_format": "avi"}`),
		"status", completed, "result.frame_count", "9", "warning", jobs.ErrAudioLost.Error())
}

func TestRunningAndWaitingJobsAreCanceled(t *testing.T) {
	c := start(t, nil)
	var paths []string
	for range 3 {
		paths = append(paths, c.want(http.StatusAccepted, "POST /sdcpp/v1/vid_gen", endless).at("poll_url"))
	}
	c.want(http.StatusTooManyRequests, "POST /sdcpp/v1/vid_gen", endless)
	running := c.until("GET "+paths[0], func(r reply) bool { return r.at("progress.step") != "0" && r.at("progress.previews") != "0" })
	c.check(running, "status", generating, "progress.stage", "denoise", "progress.steps", "1000")
	if size := c.image(c.want(http.StatusOK, "GET "+paths[0]+"/preview", "").body).Bounds().Size(); size != image.Pt(256, 256) {
		t.Errorf("the preview has %v", size)
	}
	c.want(http.StatusConflict, "GET "+paths[0]+"/result", "")
	c.check(c.want(http.StatusOK, "GET "+paths[2], ""), "status", queued, "queue_position", "2", "started", "<nil>")
	for _, i := range []int{1, 2, 0, 0} {
		c.check(c.want(http.StatusOK, "POST "+paths[i]+"/cancel", ""), "status", canceled, "error.code", "cancelled")
	}
	next := c.finish(imageKind, `{"prompt": "a"}`)
	c.check(c.want(http.StatusOK, "POST /sdcpp/v1/jobs/"+next.at("id")+"/cancel", ""), "status", completed)
	if folders := c.jobFolders(); len(folders) != 1 {
		t.Errorf("the folders are %v", folders)
	}
	c.want(http.StatusNotFound, "POST "+paths[0]+"00/cancel", "")
}

func TestHangingUpOrStoppingEndsAWaitingRequest(t *testing.T) {
	c := start(t, nil)
	ask := func(ctx context.Context) (id string, status chan int) {
		status = make(chan int)
		go func() {
			r, _ := c.request(ctx, "POST /v1/images/generations", strings.NewReader(`{"prompt": "a", "size": "256x256", "steps": 1000, "n": 2}`))
			status <- r.status
		}()
		return c.until("GET /sdcpp/v1/jobs", func(r reply) bool { return r.at("jobs.0.progress.steps") == "1000" }).at("jobs.0.id"), status
	}
	ctx, hangUp := context.WithCancel(t.Context())
	id, status := ask(ctx)
	hangUp()
	<-status
	c.until("GET /sdcpp/v1/jobs", func(r reply) bool {
		if r.at("jobs.0.progress.step") == "500" {
			t.Fatal("the job goes on")
		}
		return r.at("jobs") == "[]"
	})
	c.want(http.StatusGone, "GET /sdcpp/v1/jobs/"+id, "")

	_, status = ask(t.Context())
	c.stop()
	if <-status != http.StatusServiceUnavailable {
		t.Error("the client was not told that the server stops")
	}
}

func TestVideos(t *testing.T) {
	t.Setenv("PATH", "")
	c := start(t, nil)
	ask := func() string {
		return string(c.decoded(c.want(http.StatusOK, "POST /v1/images/generations", `{"prompt": "a"}`), "data.0.b64_json"))
	}
	first := ask()
	if first == ask() {
		t.Error("the seed is not random")
	}
	form := formPart("prompt", "", "a <b>") + formPart("seconds", "", "2") + formPart("fps", "", "8") + formPart("seed", "", "1")
	ids := []string{
		c.want(http.StatusOK, "POST /v1/videos", form+formEnd, "Content-Type", formType).at("id"),
		c.want(http.StatusOK, "POST /v1/videos", form+formPart("input_reference", "../a.png", first)+formEnd, "Content-Type", formType).at("id"),
		c.want(http.StatusOK, "POST /v1/videos", fmt.Sprintf(`{"prompt": "a <b>", "seconds": 2, "fps": 8, "seed": 1, "size": "60 X 32",
			"input_reference": {"image_url": "data:image/png;base64,%s"}}`, base64.StdEncoding.EncodeToString([]byte(first)))).at("id"),
	}
	last := c.until("GET /v1/videos/"+ids[2], func(r reply) bool { return r.at("completed_at") != "<nil>" })
	c.check(last, "object", "video", "status", "completed", "progress", "100", "seconds", "2", "size", "64x32", "prompt", "a <b>", "error", "<nil>")
	content := func(i int, query string) []byte {
		return c.want(http.StatusOK, "GET /v1/videos/"+ids[i]+"/content"+query, "").body
	}
	if bytes.Equal(content(0, ""), content(1, "")) || !bytes.Equal(content(1, ""), content(2, "?variant=video")) {
		t.Error("the image must count, and the same in a form as in JSON")
	}
	for variant, width := range map[string]int{"thumbnail": 64, "spritesheet": 8 * 64} {
		if size := c.image(content(0, "?variant="+variant)).Bounds().Size(); size != image.Pt(width, 32) {
			t.Errorf("the %s has %v", variant, size)
		}
	}
	c.check(c.want(http.StatusOK, "GET /v1/videos?limit=2", ""), "first_id", ids[2], "last_id", ids[1], "has_more", "true")
	c.check(c.want(http.StatusOK, "DELETE /v1/videos/"+ids[1], ""), "object", "video.deleted", "deleted", "true")
	c.check(c.want(http.StatusOK, "GET /v1/videos?after="+ids[1], ""), "data.0.id", ids[0], "last_id", ids[0], "has_more", "false")
	c.check(c.want(http.StatusOK, "GET /v1/videos?order=asc&after="+ids[0], ""), "first_id", ids[2])
	c.want(http.StatusNotFound, "GET /v1/videos/"+ids[1]+"/content", "")
	c.check(c.want(http.StatusNotFound, "POST /v1/videos/"+ids[0]+"/remix", ""), "error.type", "invalid_request_error")
	if folders := c.jobFolders(); len(folders) != 4 { // two images and two videos
		t.Errorf("the folders are %v", folders)
	}
}

func TestBadJobsAreRefusedBeforeTheyAreQueued(t *testing.T) {
	c := start(t, nil)
	png := c.decoded(c.want(http.StatusOK, "POST /v1/images/generations", `{"prompt": "a"}`), "data.0.b64_json")
	onDisk := filepath.Join(t.TempDir(), "a.png")
	if err := os.WriteFile(onDisk, png, 0o600); err != nil {
		t.Fatal(err)
	}
	t.Chdir(filepath.Dir(onDisk))
	quoted := func(data []byte) string { return `"` + base64.StdEncoding.EncodeToString(data) + `"` }
	hugeGIF := append(testenv.Must(binary.Append([]byte("GIF89a"), binary.LittleEndian, []uint16{16000, 16000}))(t), 0, 0, 0)
	for route, cases := range map[string]map[string]string{
		"/v1/images/generations": {
			`"n": 3`: "--max-count", `"n": 0`: "is 0", `"n": -1`: "--max-count", `"n": 1.5`: "n is", `"size": "large"`: "size is",
			`"size": "288x256"`: "--max-pixels", `"size": "250x260"`: "256x288", `"size": "32x32", "width": 64`: "width sets", `"video_frames": 9`: "video_frames",
			`"stepz": 2`: "did you mean", `"stream": true`: "stream is", `"quality": "best"`: "quality is", `"style": "anime"`: "style is", `"response_format": "url"`: "response_format is",
			`"output_format": "svg"`: "output_format is", `"output_compression": -5`: "output_compression is", `"svg": {"model": "a"}`: "svg.model is",
			`"init-img": "a.png"`: "init-img is", `"prompt_file": "a.png"`: "prompt_file is", `"lora_model_dir": "."`: "lora_model_dir is",
			`"output": "b.png"`: "output is", `"backend": "cpu"`: "backend is", `"disable_image_metadata": false`: "disable_image_metadata is",
		},
		"/v1/images/edits": {
			`"n": 1`: "image is missing", `"images": [{"file_id": "a"}]`: "file_id is", `"image": [` + quoted(png) + "," + quoted(png) + "]": "several",
			`"image": ` + quoted(png) + `, "mask": ` + quoted(png): "mask is an input that this server's model does not take",
		},
		"/v1/videos": {
			`"seconds": "8"`: "--max-frames", `"seconds": "NaN"`: "seconds is", `"steps": 1001`: "--max-steps", `"input_reference": {"file_id": "a"}`: "file_id is",
			`"input_reference": {"image_url": "` + c.url + `/icon.svg"}`: "opens no URL",
		},
		"/sdcpp/v1/img_gen": {
			`"init_image": "a.png"`: "opens no URL or path", `"init_image": "AAAA"`: "init_image cannot be read", `"init_image": ` + quoted(hugeGIF): "16000x16000",
			`"init_image": ` + quoted(png[:60]): "init_image: this PNG is damaged", `"ref_images": [` + quoted(png) + "]": "ref_images.0 is",
			`"lora": [{"path": "a.png"}]`: "does not offer", `"negative_prompt": "< LoRA:a.png:1>"`: "has the tag", `"cache_mode": "spectrum"`: "cache_mode is",
			`"sample_params": {"sample_method": "none"}`: "euler", `"sample_params": {"guidance": {"slg": {"scale": 2}}}`: "slg.scale is",
			`"width": 4294967296, "height": 4294967296`: "--max-pixels", `"preview": "vae"`: "preview is", `"video_frames": 9`: "video_frames is",
		},
		"/sdcpp/v1/vid_gen": {
			`"width": 256, "height": 256, "hires": {"enabled": true}`: "512x512", `"hires": {"enabled": true}`: "upscaler, which the server was not given",
			`"hires": {"enabled": true, "upscaler": "a.png"}`: "does not offer", `"batch_count": 2`: "batch_count is",
		},
	} {
		for body, says := range cases {
			message := "error"
			if strings.HasPrefix(route, "/v1") {
				message = "error.message"
			}
			if got := c.want(http.StatusBadRequest, "POST "+route, `{"prompt": "a", `+body+"}").at(message); !strings.Contains(got, says) {
				t.Errorf("%s %.80s: %s", route, body, got)
			}
		}
		c.want(http.StatusBadRequest, "POST "+route, "{}")
		c.want(http.StatusBadRequest, "POST "+route, `{"prompt": "a <lora:a.png:1>"}`)
		c.want(http.StatusBadRequest, "POST "+route, `{"prompt": "`+strings.Repeat("a", maxPromptLength+1)+`"}`)
	}
	c.check(c.want(http.StatusOK, "GET /sdcpp/v1/jobs", ""), "jobs.1", "<nil>")
	if len(c.jobFolders()) != 1 { // the first image's
		t.Errorf("the folders are %v", c.jobFolders())
	}
}
