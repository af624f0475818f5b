package models

import (
	"cmp"
	"slices"

	"github.com/reel/reel/models/schedule"
	"github.com/reel/reel/weights"
)

// MaxSteps is the length of the longest schedule.
const MaxSteps = 1000

// Params is a request as Plan gets it: checked against the Spec, and with the preset's values filled in.
type Params struct {
	Preset Preset
	Size   Size // that Fit has rounded

	Steps     int
	Sampler   string
	Schedule  string    // "" unless the user has named one
	FlowShift float64   // 0 unless the user has set it
	Sigmas    []float64 // unless nil, the user's own, falling to 0

	Guidance []Guidance // of each stream
	Embedded float64
	ImageCRF int
	// ReferenceResolution, unless 0, is the side of a square with the area that reference images are scaled to.
	ReferenceResolution int
	// Control, unless nil, says that the first stage gets the control video, and at which scale.
	Control *Control

	HighNoise HighNoiseParams // with the setting Experts

	Hires *HiresParams // nil without a hires stage
	// TemporalUpscale asks for all phases but the last at half of the sizes' frame rate.
	TemporalUpscale bool
}

// HiresParams describes the hires stage.
type HiresParams struct {
	Size     Size
	Steps    int       // 0 unless the user has set it
	Strength *float64  // nil unless the user has set it
	Sigmas   []float64 // as in Params
	HasLoRA  bool      // the stage has LoRAs of its own
	Control  *Control  // as in Params
	// Upscaler is the file of that part, if the Spec has it. Plan leaves it as it is.
	Upscaler *weights.Set
}

// DefaultHiresStrength is the fraction of a whole schedule that a hires stage runs, as in AUTOMATIC1111.
const DefaultHiresStrength = 0.7

// Input is an image, a video or audio that the user has given. The pipeline keeps its pixels and samples.
type Input struct {
	Role Role
	Size Size // its own; 0 for audio
	// Frame is where a first frame, a keyframe or a last frame belongs, counted from 0.
	Frame int
	// Strength, from 0 to 1, is how firmly frames are held, or how much of an init image or video is denoised.
	Strength float64
	HasAudio bool // of a video
	IsLatent bool // of an init image or video: it has no pixels, so only an Init condition can use it
	// Seconds is the length of a reference's audio. That of a video's is 0 while a request is only being checked.
	Seconds float64
	// Masks, of RoleTokenMask, are for Phase.Masks.
	Masks [][]float32
}

// HasWeakFrames reports whether an input image, or a video to continue, has a strength under 1.
func HasWeakFrames(inputs []Input) bool {
	roles := []Role{RoleFirstFrame, RoleLastFrame, RoleKeyframe, RoleContinue, RoleReference}
	return slices.ContainsFunc(inputs, func(in Input) bool { return in.Strength != 1 && slices.Contains(roles, in.Role) })
}

// IndexOf finds the first input that has a role, or gives -1.
func IndexOf(inputs []Input, role Role) int {
	return slices.IndexFunc(inputs, func(input Input) bool { return input.Role == role })
}

// DefaultParams are those of a request that sets nothing but its size.
func DefaultParams(m Model, preset Preset, size Size) Params {
	return Params{
		Preset: preset, Size: size, Steps: preset.Steps, Sampler: preset.Sampler, Embedded: preset.Embedded, ImageCRF: preset.ImageCRF,
		Guidance:  []Guidance{preset.Video, preset.Audio}[:len(m.Spec().Streams)],
		HighNoise: HighNoiseParams{Boundary: preset.Boundary, CFG: preset.HighNoiseCFG},
	}
}

// samplersSchedules are those that a sampler brings with it, to a model that was trained on a table of sigmas.
var samplersSchedules = map[string]string{"lcm": "lcm", "ddim_trailing": "trailing"}

// ScheduleName is the schedule that the user names, or that the sampler brings, or else the preset's.
func (p *Params) ScheduleName() string {
	if p.Preset.Flow() || p.Sampler == p.Preset.Sampler {
		return cmp.Or(p.Schedule, p.Preset.Schedule)
	}
	return cmp.Or(p.Schedule, samplersSchedules[p.Sampler], p.Preset.Schedule)
}

// UsesDistilledSigmas reports whether the preset has sigmas, and the user has asked for no other schedule.
func (p *Params) UsesDistilledSigmas() bool {
	return p.Preset.Sigmas != nil && p.Schedule == "" && p.FlowShift == 0
}

// Shift is the user's flow shift, or else the preset's.
func (p *Params) Shift() float64 { return cmp.Or(p.FlowShift, p.Preset.Shift) }

// Table has the sigma of each training timestep.
func (p *Params) Table() schedule.Table {
	if p.Preset.Flow() {
		return schedule.FlowTable(p.Shift())
	}
	return p.Preset.Trained
}

// Scheduler gives the sigmas of a whole run in that many steps.
type Scheduler func(steps int) ([]float64, error)

// Scheduled is the Scheduler of a family that has no schedule of its own.
func (p *Params) Scheduled(steps int) ([]float64, error) {
	if p.UsesDistilledSigmas() {
		return schedule.Resampled(p.Preset.Sigmas, steps), nil
	}
	if p.ScheduleName() == schedule.AYS {
		return schedule.Aligned(p.Preset.Aligned, steps), nil
	}
	return schedule.Named(p.ScheduleName(), p.Table(), steps)
}

// FirstSigmas are the user's, or else the scheduler's.
func (p *Params) FirstSigmas(scheduled Scheduler) ([]float64, error) {
	if p.Sigmas != nil {
		return p.Sigmas, nil
	}
	return scheduled(p.Steps)
}

// InitSigmas gives the end of a first stage's sigmas that video to video runs at that strength, and Phase.FirstStep.
// Most of a distilled schedule's steps are close to pure noise, so that is cut at the sigma where an ordinary one would be.
func (p *Params) InitSigmas(sigmas []float64, strength float64) (tail []float64, firstStep float64) {
	switch {
	case p.Sigmas != nil || strength == 1:
		return sigmas, 0
	case strength == 0:
		return []float64{0}, 0
	case !p.UsesDistilledSigmas():
		return p.Table().Tail(sigmas, float64(p.Steps)*strength)
	}
	first := max(p.Shift()*strength/(1+(p.Shift()-1)*strength), 1e-6)
	return append([]float64{first}, sigmas[slices.IndexFunc(sigmas, func(sigma float64) bool { return sigma < first }):]...), 0
}

// HiresSigmas are the user's, or else cover the last part of one of the scheduler's runs.
func (p *Params) HiresSigmas(scheduled Scheduler) ([]float64, error) {
	h, table := p.Hires, p.Table()
	if h.Sigmas != nil {
		return h.Sigmas, nil
	}
	longest := min(schedule.MaxSteps(p.ScheduleName(), table), MaxSteps)
	return table.Refine(scheduled, cmp.Or(h.Steps, p.Steps), longest, *cmp.Or(h.Strength, new(DefaultHiresStrength)))
}
