package server

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"image"
	"image/png"
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"github.com/reel/reel/internal/seeded"
	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/jobs"
	"github.com/reel/reel/pipeline"
)

func TestWanAndH3AreServed(t *testing.T) {
	testenv.Long(t)
	var first bytes.Buffer
	if err := png.Encode(&first, image.NewGray(image.Rect(0, 0, 32, 32))); err != nil {
		t.Fatal(err)
	}
	for _, family := range []struct {
		data, weights, configs, more string
		stored                       map[string]string
		frames, refused              string
	}{
		{
			"../../models/wan/testdata/", "i2v", "i2v.json", `"high_noise_sample_params": {"sample_steps": 2, "guidance": {"txt_cfg": 2}}`,
			map[string]string{"high-noise-steps": "2", "high-noise-cfg-scale": "2", "fps": "16"}, "21", `{"prompt": "a", "moe_boundary": 2}`,
		},
		{
			"../../models/h3/testdata/", "miniature", "configs.json", `"seed": 3`,
			map[string]string{"seed": "3", "fps": "24"}, "22", `{"prompt": "a", "fps": 30}`,
		},
	} {
		folder := seeded.Folder(t, seeded.Set(t, family.data, family.weights).Tensors, family.data+family.configs)
		c := start(t, func(o *Config) {
			o.Defaults = jobs.Job{"model": {folder}, "backend": {"cpu"}, "width": {"32"}, "height": {"32"}, "video-frames": {"22"}, "steps": {"1"}}
		})
		made := c.finish(videoKind, fmt.Sprintf(`{"prompt": "a fox", "output_format": "avi", "init_image": %q, %s}`,
			base64.StdEncoding.EncodeToString(first.Bytes()), family.more))
		c.check(made, "result.frame_count", family.frames)
		path := filepath.Join(t.TempDir(), "made.avi")
		if err := os.WriteFile(path, c.decoded(made, "result.b64_json"), 0o600); err != nil {
			t.Fatal(err)
		}
		flags := testenv.Must(pipeline.ReadSettings(path))(t).Flags
		for flag, want := range family.stored {
			if fmt.Sprint(flags[flag]) != "["+want+"]" {
				t.Errorf("%s: --%s is %v", family.data, flag, flags[flag])
			}
		}
		c.want(http.StatusBadRequest, "POST /sdcpp/v1/vid_gen", family.refused)
	}
}
