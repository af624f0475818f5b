package server

import (
	"encoding/base64"
	"fmt"
	"image"
	"image/color"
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

func TestEditRouteFollowsThePresetOfAModelThatMayEdit(t *testing.T) {
	testenv.Long(t)
	const data = "../../models/mmdit/testdata/"
	folder := seeded.Folder(t, seeded.Set(t, data, "flux").Tensors, data+"flux.json") // it may be dev or Kontext
	c := start(t, func(o *Config) {
		o.Defaults = jobs.Job{"model": {folder}, "backend": {"cpu"}, "steps": {"2"}, "seed": {"7"}, "ref-resolution": {"64"}}
		o.Limits.Pixels = 1024 * 1024
	})
	source := c.stored("source.png")
	p := testenv.Must(pipeline.Open(t.Context(), pipeline.Config{Model: folder, Backend: "cpu"}))(t)
	defer func() { _ = p.Close() }()
	for preset, request := range map[string]pipeline.Request{
		"":                                {Image: c.image(source)},
		formPart("preset", "", "kontext"): {Preset: "kontext", References: []image.Image{c.image(source)}, ReferenceResolution: 64},
	} {
		request.Prompt, request.Width, request.Height, request.Steps, request.Seed = "a cat", 32, 32, 2, 7
		want := testenv.Must(p.Generate(t.Context(), request))(t).Frames[0]
		form := preset + formPart("prompt", "", "a cat") + formPart("size", "", "32x32") + formPart("image", "a.png", string(source))
		got := c.image(c.decoded(c.want(http.StatusOK, "POST /v1/images/edits", form+formEnd, "Content-Type", formType), "data.0.b64_json"))
		for at := range 32 * 32 {
			if color.RGBAModel.Convert(got.At(at%32, at/32)) != color.RGBAModel.Convert(want.At(at%32, at/32)) {
				t.Fatalf("with the preset %q, the result is not the pipeline's", request.Preset)
			}
		}
	}
}
