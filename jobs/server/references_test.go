package server

import (
	"encoding/base64"
	"fmt"
	"image"
	"net/http"
	"slices"
	"testing"

	"github.com/reel/reel/internal/seeded"
	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/jobs"
	"github.com/reel/reel/pipeline"
)

// The pipeline's tests hold this model's edits to diffusers.
func TestEditRoutesPassReferencesInOrderAndKeepAlpha(t *testing.T) {
	testenv.Long(t)
	const data = "../../models/qwenimage/testdata/"
	folder := seeded.Folder(t, seeded.Set(t, data, "2.1").Tensors, data+"2.1.json")
	c := start(t, func(o *Config) {
		o.Defaults = jobs.Job{"model": {folder}, "backend": {"cpu"}, "steps": {"1"}, "seed": {"7"}, "ref-resolution": {"64"}}
		o.Limits.Pixels = 1024 * 1024
	})
	first, second := c.stored("source.png"), c.stored("mask.png")
	p := testenv.Must(pipeline.Open(t.Context(), pipeline.Config{Model: folder, Backend: "cpu"}))(t)
	defer func() { _ = p.Close() }()
	request := pipeline.Request{Prompt: "a cat", Steps: 1, Seed: 7, ReferenceResolution: 64, References: []image.Image{c.image(first), c.image(second)}}
	want := testenv.Must(p.Generate(t.Context(), request))(t).Frames[0].(*image.NRGBA)

	form := formPart("prompt", "", "a cat") + formPart("image[]", "a.png", string(first)) + formPart("image[]", "b.png", string(second))
	encode := base64.StdEncoding.EncodeToString
	for path, r := range map[string]reply{
		"data.0.b64_json":          c.want(http.StatusOK, "POST /v1/images/edits", form+formEnd, "Content-Type", formType),
		"result.images.0.b64_json": c.finish(imageKind, fmt.Sprintf(`{"prompt": "a cat", "ref_images": [%q, %q]}`, encode(first), encode(second))),
	} {
		if got, ok := c.image(c.decoded(r, path)).(*image.NRGBA); !ok || got.Opaque() || !slices.Equal(got.Pix, want.Pix) {
			t.Errorf("%s is not the pipeline's image", path)
		}
	}
}
