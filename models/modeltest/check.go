package modeltest

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/models"
	"github.com/reel/reel/weights"
)

// Check holds a family to the contract of package models, with the files of one of its checkpoints. It builds graphs
// and runs none, so the files need no values.
func Check(t *testing.T, family models.Family, files []*weights.Set) {
	t.Helper()
	parts, before := map[models.Part]*weights.Set{}, map[*weights.Set]map[string]*ggml.Tensor{}
	for _, set := range files {
		before[set] = maps.Clone(set.Tensors)
		for _, part := range family.Detect(set) {
			if !family.Spec.Has(part) {
				t.Errorf("%s holds the %s, which the spec lacks", set.Path, part)
			}
			parts[part] = set
		}
	}
	upscaler := parts[models.Upscaler]
	for _, own := range family.Spec.Parts {
		if own.OnDemand {
			delete(parts, own.Part)
		}
	}
	m, unused, err := family.Load(parts)
	if err != nil {
		t.Fatal(err)
	}
	for _, set := range files {
		if !maps.Equal(set.Tensors, before[set]) || len(unused[set]) > 0 {
			t.Errorf("loading changes %s, or leaves %v unused", set.Path, unused[set])
		}
	}
	checkSpec(t, family.Spec, m.Spec())
	for i, preset := range m.Presets() {
		checkPreset(t, m, preset)
		for name, job := range jobsOf(m, preset, upscaler) {
			recipe, err := m.Plan(job.params, job.inputs)
			if err == nil {
				err = checkRecipe(m, recipe, job)
			}
			if err == nil && i == 0 { // the other presets have the same graphs, which take long to build
				err = ggml.Build(func() { checkGraphs(m, recipe) })
			}
			if err != nil {
				t.Errorf("preset %s, %s: %v", preset.Name, name, err)
			}
		}
	}
}

func checkSpec(t *testing.T, family, own models.Spec) {
	if !within(own.Streams, family) || !within(own.Inputs, family) || !within(own.Guidance, family) || !within(own.Settings, family) {
		t.Errorf("the model accepts %+v, and its family only %+v", own, family)
	}
	if len(own.Streams) == 0 || own.Streams[0] == models.Audio || len(own.Streams) > 1 && !slices.Equal(own.Streams[1:], []models.StreamKind{models.Audio}) {
		t.Errorf("the streams are %v", own.Streams)
	}
	for feature, limit := range map[models.Feature]int{models.STG: own.Blocks, models.ClipSkip: own.MaxClipSkip, models.RoleReference: own.MaxReferences} {
		if own.Has(feature) != (limit > 0) {
			t.Errorf("the limit on %s is %d", feature, limit)
		}
	}
	if (own.Has(models.RoleInitVideo) || own.Has(models.RoleOverlap)) && own.Timing.FrameStride < 1 {
		t.Errorf("the timing is %+v", own.Timing)
	}
	if !own.Requires(models.Diffusion) {
		t.Error("the diffusion model is not required")
	}
}

func within[T models.Feature](features []T, spec models.Spec) bool {
	return !slices.ContainsFunc(features, func(f T) bool { return !spec.Has(f) })
}

func checkPreset(t *testing.T, m models.Model, preset models.Preset) {
	spec := m.Spec()
	if m.Fit(preset.Size) != preset.Size || preset.Flow() != spec.Has(models.FlowShift) || (preset.Embedded != 0) != spec.Has(models.Embedded) {
		t.Errorf("the preset %s does not fit the model: %+v", preset.Name, preset)
	}
	for _, g := range models.DefaultParams(m, preset, preset.Size).Guidance {
		if g.CFG != 1 && !spec.Has(models.CFG) || g.STG != 0 && !spec.Has(models.STG) || g.Modality != 1 && !spec.Has(models.Modality) {
			t.Errorf("the preset %s has guidance that the spec lacks: %+v", preset.Name, g)
		}
	}
	odd := m.Fit(models.Size{Width: 101, Height: 75, Frames: 30, FPS: 24})
	if m.Fit(odd) != odd || odd.Width < 101 || odd.Height < 75 || odd.Frames < 1 {
		t.Errorf("101x75 with 30 frames is fitted to %+v", odd)
	}
}

type job struct {
	params models.Params
	inputs []models.Input
}

// jobsOf has a small job for each input that the model accepts, and for the ends of the range of steps.
func jobsOf(m models.Model, preset models.Preset, upscaler *weights.Set) map[string]job {
	spec, size := m.Spec(), m.Fit(models.Size{Width: 96, Height: 64, Frames: 33, FPS: 24})
	params := models.DefaultParams(m, preset, size)
	oneStep, ownSigmas := params, params
	oneStep.Steps = 1
	ownSigmas.Steps, ownSigmas.Sigmas = 2, []float64{0.5, 0.25, 0}
	jobs := map[string]job{"text": {params: params}, "one step": {params: oneStep}, "own sigmas": {params: ownSigmas}}
	for _, role := range spec.Inputs {
		input := models.Input{Role: role, Size: models.Size{Width: 50, Height: 70, Frames: 1}, Strength: 0.75}
		var inputs []models.Input
		params := params
		switch role {
		case models.RoleKeyframe:
			input.Frame = size.Frames / 2
		case models.RoleLastFrame:
			input.Frame = size.Frames - 1
		case models.RoleContinue:
			input.Size.Frames, input.HasAudio = 10, true
		case models.RoleMask:
			inputs = []models.Input{{Role: models.RoleInit, Size: input.Size, Strength: 1}}
		case models.RoleTokenMask:
			inputs = []models.Input{{Role: models.RoleInitVideo, Size: size, Strength: 1}}
			input.Masks = [][]float32{make([]float32, m.Streams(size)[models.VideoStream].Tokens)}
			input.Masks[models.VideoStream][0] = 1
		case models.RoleInitVideo:
			input.Size.Frames, input.HasAudio = size.Frames, spec.Has(models.Audio)
		case models.RoleReferenceVideo:
			input.Size.Frames, input.HasAudio, input.Seconds = size.Frames, spec.Has(models.Audio), 1
		case models.RoleReferenceAudio:
			inputs, input.Seconds = []models.Input{{Role: models.RoleReference, Size: input.Size, Strength: 1}}, 1
		case models.RoleOverlap:
			input.Size.Frames = spec.Timing.Period() + spec.Timing.Tail()
		case models.RoleControl:
			input.Size.Frames, params.Control = size.Frames, &models.Control{Downscale: 1, TemporalScale: 1}
		}
		jobs[string(role)] = job{params, append(inputs, input)}
	}
	if spec.Has(models.Hires) && (upscaler != nil || !spec.Has(models.Upscaler)) {
		larger := size
		larger.Width, larger.Height = 2*size.Width, 2*size.Height
		params.Hires = &models.HiresParams{Size: m.Fit(larger), Upscaler: upscaler}
		jobs["hires"] = job{params: params}
	}
	return jobs
}

func checkRecipe(m models.Model, recipe models.Recipe, j job) error {
	if len(recipe.Phases) == 0 {
		return fmt.Errorf("the recipe %+v has no phase", recipe)
	}
	used := map[int]bool{}
	for _, image := range recipe.PromptImages {
		used[image.Input] = true
	}
	for i := range recipe.Phases {
		phase := &recipe.Phases[i]
		if err := checkPhase(m, recipe.Phases, i); err != nil {
			return fmt.Errorf("phase %d: %w", i, err)
		}
		for _, c := range phase.Conditions {
			used[c.Input] = true
		}
		if phase.Inpaints {
			used[models.IndexOf(j.inputs, models.RoleMask)] = true
		}
		if phase.Masks != nil {
			used[models.IndexOf(j.inputs, models.RoleTokenMask)] = true
		}
	}
	for i, input := range j.inputs {
		if !used[i] {
			return fmt.Errorf("the %s is accepted and then ignored", input.Role)
		}
	}
	want := j.params.Size
	if j.params.Hires != nil {
		want = j.params.Hires.Size
	}
	if got := recipe.Phases[len(recipe.Phases)-1].Size; got != want {
		return fmt.Errorf("the result is %+v, not %+v", got, want)
	}
	return nil
}

func checkPhase(m models.Model, phases []models.Phase, i int) error {
	phase, streams := &phases[i], len(m.Spec().Streams)
	switch followsAnother := phase.Start == models.Continued || phase.Start == models.Renoised; {
	case !m.Spec().Has(phase.Part):
		return fmt.Errorf("the spec lacks the %s", phase.Part)
	case len(phase.Streams) != streams || len(phase.Sigmas) != streams || len(phase.Guidance) != streams:
		return fmt.Errorf("it does not have a latent, a schedule and guidance for each of %d streams", streams)
	case followsAnother != (i > 0):
		return fmt.Errorf("it starts in the way %d", phase.Start)
	case i > 0 && phase.Size != phases[i-1].Size && (phase.Upscale == nil || phase.Start == models.Continued):
		return fmt.Errorf("nothing brings the latent to its size, %+v", phase.Size)
	}
	for s, sigmas := range phase.Sigmas {
		end := 0.0
		if i+1 < len(phases) && phases[i+1].Start == models.Continued {
			end = phases[i+1].Sigmas[s][0]
		}
		falls := len(sigmas) > 1 && len(sigmas) == phase.Steps()+1 && sigmas[len(sigmas)-1] == end
		for step := range len(sigmas) - 1 {
			falls = falls && sigmas[step] > sigmas[step+1]
		}
		if !falls {
			return fmt.Errorf("the sigmas %v do not fall to %v in %d steps", sigmas, end, phase.Steps())
		}
	}
	return nil
}

// checkGraphs builds a job's graphs, and ends the enclosing ggml.Build at a shape that the contract does not allow.
func checkGraphs(m models.Model, recipe models.Recipe) {
	input := func(shape ...int) *ggml.Tensor { return ggml.Input("", ggml.F32, shape...) }
	prompt := models.Prompt{Tokens: m.Tokenize("a red ball")}
	for _, image := range recipe.PromptImages {
		prompt.Images = append(prompt.Images, input(1, image.Size.Height, image.Size.Width, 3))
	}
	pass := models.Pass{Embeddings: recipe.PromptEncoder(m)(prompt)}
	for i, phase := range recipe.Phases {
		if phase.Upscale != nil {
			before := recipe.Phases[i-1].Streams[models.VideoStream]
			phase.Upscale(input(before.Grid...)).RequireShape(phase.Streams[models.VideoStream].Grid...)
		}
		for _, c := range phase.Conditions {
			codec, channels := m.Codec(c.Stream), phase.Channels(c)
			if c.Encoder != nil {
				codec.Encode = c.Encoder.Encode
			}
			if c.Stream == models.AudioStream && codec.Encode == nil { // the pipeline then asks for the audio VAE
				continue
			}
			if c.Stream == models.AudioStream {
				samples := int(float64(c.Size.Frames) / c.Size.FPS * float64(codec.EncodeRate))
				codec.Encode(input(samples, 2)).Slice(0, 0, c.Tokens).RequireShape(c.Tokens, channels)
			} else {
				codec.Encode(c.Gap.Fill(input(c.Gap.Given(c.Excerpt), c.Size.Height, c.Size.Width, c.Colors()))).RequireShape(c.Tokens, channels)
			}
		}
		step := phase.NewStep(pass, pass)
		estimates := phase.Denoise(step)
		for s, latent := range step.Latents {
			estimates[1][s].RequireShape(latent.Shape...)
		}
	}
	last := recipe.Phases[len(recipe.Phases)-1]
	video := last.Streams[models.VideoStream]
	codec := m.Codec(models.VideoStream)
	chunks := codec.Decode(last.Size, input(video.Tokens, video.Channels), 1<<16)
	ggml.Concat(0, chunks...).RequireShape(last.Size.Frames, last.Size.Height, last.Size.Width, models.Excerpt{Alpha: codec.Alpha}.Colors())
}

// FirstPhase is that of a text-only job with the checkpoint's own preset, for a family's tests of its network.
func FirstPhase(m models.Model, size models.Size) models.Phase {
	recipe, err := m.Plan(models.DefaultParams(m, m.Presets()[0], size), nil)
	if err != nil {
		panic(err) // Check reports this as a test's failure
	}
	return recipe.Phases[0]
}

// PassOf is the plain pass for a prompt.
func PassOf(m models.Model, prompt string) models.Pass {
	return models.Pass{Embeddings: m.EncodePrompt(models.Prompt{Tokens: m.Tokenize(prompt)})}
}

// PartsOf gives each part that detect finds its file. Later files replace the parts of earlier ones.
func PartsOf(detect func(*weights.Set) []models.Part, files ...*weights.Set) map[models.Part]*weights.Set {
	parts := map[models.Part]*weights.Set{}
	for _, set := range files {
		for _, part := range detect(set) {
			parts[part] = set
		}
	}
	return parts
}
