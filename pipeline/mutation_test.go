package pipeline

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime/debug"
	"runtime/metrics"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/reel/reel/internal/seeded"
	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/models"
	"github.com/reel/reel/pipeline/internal/modelfiles"
	"github.com/reel/reel/weights"
)

// victim is a file of a model, and the calls that read its weights.
type victim struct {
	part models.Part
	path string
	set  *weights.Set
	data []byte // none for a folder
	use  func(context.Context, *Pipeline) error
}

func newVictim(t testing.TB, part models.Part, path string, use func(context.Context, *Pipeline) error) victim {
	set := testenv.Must(weights.Open(path))(t)
	t.Cleanup(func() { _ = set.Close() })
	data, _ := os.ReadFile(path)
	return victim{part, path, set, data, use}
}

func (v victim) intact() *weights.Set {
	return &weights.Set{Path: v.path, Tensors: maps.Clone(v.set.Tensors), Raw: maps.Clone(v.set.Raw), Meta: maps.Clone(v.set.Meta)}
}

func (v victim) mutated(m mutator) (set *weights.Set, what string, err error) {
	switch set = v.intact(); {
	case len(v.data) > 0 && m.IntN(10) < 6:
		data, what := m.changeBytes(slices.Clone(v.data), v.set)
		set, err = weights.Parse(v.path, data)
		return set, what, err
	case len(set.Meta) > 0 && m.IntN(4) == 0:
		return set, m.changeSetting(set), nil
	}
	return set, m.changeTensor(set), nil
}

// useModel opens the victims' files, one of which is replaced by a set, and runs what reads that one.
func useModel(ctx context.Context, victims []victim, changed victim, set *weights.Set) error {
	var paths []modelfiles.Path
	sets := map[string]*weights.Set{}
	for _, v := range victims {
		paths = append(paths, modelfiles.Path{Part: v.part, Path: v.path})
		sets[v.path] = v.intact()
	}
	sets[changed.path] = set
	p, err := openWith(ctx, Config{Backend: "cpu"}, true, func(context.Context, modelfiles.Config) (*modelfiles.Files, error) {
		return modelfiles.OpenWith(paths, func(path string) (*weights.Set, error) { return sets[path], nil })
	})
	if err != nil {
		return err
	}
	return errors.Join(changed.use(ctx, p), p.Close())
}

func allocated() uint64 {
	sample := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}

// mutate tries a percentage of REEL_TEST_MUTATIONS seeds, each on one of the victims.
func mutate(t *testing.T, percent int, victims []victim, use func(context.Context, victim, *weights.Set) error) {
	count := testenv.Must(strconv.Atoi(cmp.Or(os.Getenv("REEL_TEST_MUTATIONS"), "200")))(t) * percent / 100
	for _, v := range victims {
		if err := use(t.Context(), v, v.intact()); err != nil {
			t.Fatalf("%s, unchanged: %v", v.path, err)
		}
	}
	outcomes, most := map[string]int{}, uint64(0)
	try := func(seed int) {
		v, what, before := victims[seed%len(victims)], "", allocated()
		defer func() {
			if r := recover(); r != nil {
				t.Errorf("seed %d, %s, %s: %v\n%s", seed, v.path, what, r, debug.Stack())
			}
		}()
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute) // only to name the seed that hangs
		defer cancel()
		set, what, err := v.mutated(mutator{rand.New(rand.NewPCG(uint64(seed), 0))})
		outcome := "refused by the parser"
		if err == nil {
			switch err = use(ctx, v, set); {
			case err == nil:
				outcome = "a result"
			case errors.Is(err, ErrModel):
				outcome = "refused as a model"
			case errors.Is(err, ErrNotFinite):
				outcome = "not finite"
			default:
				t.Errorf("seed %d, %s, %s: %v", seed, v.path, what, err)
			}
		}
		outcomes[outcome]++
		used := (allocated() - before) >> 20
		if most = max(most, used); used > 200 {
			t.Errorf("seed %d, %s, %s: %d MiB were allocated", seed, v.path, what, used)
		}
	}
	for seed := range count {
		try(seed)
	}
	t.Logf("%v; at most %d MiB were allocated", outcomes, most)
}

func mutateModel(t *testing.T, percent int, victims []victim) {
	mutate(t, percent, victims, func(ctx context.Context, v victim, set *weights.Set) error { return useModel(ctx, victims, v, set) })
}

func smallest() Request {
	return Request{Prompt: "a red ball", Width: 16, Height: 16, Steps: 1, Frames: 1}
}

func TestMutationsOfTheDemoEndCleanly(t *testing.T) {
	config, r := demoOnDisk(), smallest()
	p := open(t, config)
	encoding := testenv.Must(p.EncodePrompt(t.Context(), r))(t)
	latents := testenv.Must(p.Denoise(t.Context(), r, encoding))(t)
	text := func(ctx context.Context, p *Pipeline) error { return errorOf(p.EncodePrompt(ctx, r)) }
	plan := func(ctx context.Context, p *Pipeline, image bool) error { // the encoders run only on what is given
		given := r
		if given.Frames = 9; image {
			given.Image, given.ImageCRF = pattern(0), new(0)
		} else {
			given.Audio = sawTooth(4000)
		}
		err := errorOf(p.Plan(ctx, given))
		if errors.Is(err, ErrRequest) { // the file has lost its encoder
			return nil
		}
		return err
	}
	mutateModel(t, 100, []victim{
		newVictim(t, models.Diffusion, config.DiffusionModel, func(ctx context.Context, p *Pipeline) error {
			undecoded := r
			undecoded.NoFrames = true
			return errorOf(p.Generate(ctx, undecoded))
		}),
		newVictim(t, models.TextEncoder, config.TextEncoder, text),
		newVictim(t, models.TextProjection, config.TextProjection, text),
		newVictim(t, models.VAE, config.VAE, func(ctx context.Context, p *Pipeline) error {
			return cmp.Or(errorOf(p.DecodeVideo(ctx, Request{}, latents)), plan(ctx, p, true))
		}),
		newVictim(t, models.AudioVAE, config.AudioVAE, func(ctx context.Context, p *Pipeline) error {
			return cmp.Or(errorOf(p.DecodeAudio(ctx, Request{}, latents)), plan(ctx, p, false))
		}),
	})
}

func makeImage(ctx context.Context, p *Pipeline) error {
	return errorOf(p.Generate(ctx, Request{Prompt: "a cat", Width: 16, Height: 16, Steps: 1}))
}

func TestMutationsOfTheImageModelsEndCleanly(t *testing.T) {
	folder, split := zImageFiles(t)
	for name, victims := range map[string][]victim{
		"sd1": {newVictim(t, "", sdMiniature(t, "sd1"), makeImage)}, "sd2": {newVictim(t, "", sdMiniature(t, "sd2"), makeImage)},
		"sdxl": {newVictim(t, "", sdMiniature(t, "sdxl"), makeImage)}, "tiny": {newVictim(t, "", sdMiniature(t, "tiny"), makeImage)},
		"z-image-folder": {newVictim(t, "", folder.Model, makeImage)},
		"z-image": {
			newVictim(t, models.Diffusion, split.DiffusionModel, makeImage), newVictim(t, models.TextEncoder, split.TextEncoder, makeImage),
			newVictim(t, models.VAE, split.VAE, makeImage),
		},
	} {
		t.Run(name, func(t *testing.T) { mutateModel(t, 3, victims) })
	}
}

func TestMutationsOfALoRAEndCleanly(t *testing.T) {
	_, split := zImageFiles(t)
	split.Backend = "cpu"
	for config, path := range map[*Config]string{
		{Model: sdMiniature(t, "sd1"), Backend: "cpu"}: sdLoRA(t, "sd1"),
		&split: seeded.Write(t, filepath.Join(t.TempDir(), "fused.safetensors"), seeded.Set(t, zImageData, "fused-lora").Tensors, ""),
	} {
		p, v := open(t, *config), newVictim(t, "", path, nil)
		mutate(t, 3, []victim{v}, func(ctx context.Context, _ victim, set *weights.Set) error {
			if err := p.extras.CloseExcept(nil, p.executor.Forget); err != nil {
				return err
			}
			p.extras.Opener = func(string) (*weights.Set, error) { return set, nil }
			return errorOf(p.Generate(ctx, Request{Prompt: "a cat", Width: 16, Height: 16, Steps: 1, LoRAs: []LoRA{{Path: path}}}))
		})
	}
}
