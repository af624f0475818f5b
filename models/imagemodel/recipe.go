package imagemodel

import (
	"math"
	"slices"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/models"
	"github.com/reel/reel/models/schedule"
)

// Spec is what every family that uses Plan accepts.
func Spec() models.Spec {
	return models.Spec{
		Parts: []models.PartSpec{
			{Part: models.Diffusion, Required: true}, {Part: models.TextEncoder, Required: true}, {Part: models.VAE, Required: true},
			{Part: models.TinyVAE},
		},
		Streams:  []models.StreamKind{models.Image},
		Inputs:   []models.Role{models.RoleInit, models.RoleMask},
		Guidance: []models.GuidanceKind{models.CFG},
		Settings: []models.Setting{models.Hires},
	}
}

// FlowSpec is Spec for a flow model that has no tiny VAE.
func FlowSpec() models.Spec {
	s := Spec()
	s.Parts = slices.DeleteFunc(s.Parts, func(part models.PartSpec) bool { return part.Part == models.TinyVAE })
	s.Settings = append(s.Settings, models.FlowShift)
	return s
}

// Plan gives the recipe of text-to-image, img2img or inpainting, with a hires fix if the params have one. Of network
// only the functions, NormPatch and the conditions to Attend are set. Both phases get them.
func Plan(m models.Model, params models.Params, inputs []models.Input, network models.Phase) (models.Recipe, error) {
	return plan(m, params, inputs, network, func(models.Size) (*models.Params, models.Scheduler) { return &params, params.Scheduled })
}

// Shifted names the schedule of diffusers' flow pipelines: even steps from 1 down to 1/steps, bent by the flow shift.
const Shifted = "shifted"

// PlanShifted is Plan for a flow model whose shift, a factor such as e^mu, depends on each phase's size. Its presets may
// have the schedule Shifted, which is then stretched so that its last step starts at terminal, unless that is 0. The
// user's flow shift replaces both.
func PlanShifted(
	m models.Model, params models.Params, inputs []models.Input, network models.Phase, shift func(models.Size) float64, terminal float64,
) (models.Recipe, error) {
	if params.FlowShift != 0 {
		terminal = 0
	}
	return plan(m, params, inputs, network, func(size models.Size) (*models.Params, models.Scheduler) {
		own := params
		own.Preset.Shift = shift(size)
		if own.ScheduleName() != Shifted || own.UsesDistilledSigmas() {
			return &own, own.Scheduled
		}
		return &own, func(steps int) ([]float64, error) {
			return schedule.Shifted(steps, math.Log(own.Shift()), terminal), nil
		}
	})
}

// References gives a condition for each reference image, stretched to the size that follows from its own.
func References(m models.Model, inputs []models.Input, size func(own models.Size) models.Size) (conditions []models.Condition) {
	for i, input := range inputs {
		if input.Role == models.RoleReference {
			e := models.Excerpt{Input: i, Size: size(input.Size), Antialias: true, Stretch: true, Alpha: m.Codec(models.VideoStream).Alpha}
			conditions = append(conditions, models.Condition{Excerpt: e, Use: models.Attend, Tokens: m.Streams(e.Size)[models.VideoStream].Tokens})
		}
	}
	return conditions
}

// plan takes the params and the scheduler of a phase from its size.
func plan(
	m models.Model, params models.Params, inputs []models.Input, network models.Phase, at func(models.Size) (*models.Params, models.Scheduler),
) (models.Recipe, error) {
	own, scheduler := at(params.Size)
	sigmas, err := own.FirstSigmas(scheduler)
	if err != nil {
		return models.Recipe{}, err
	}
	network.Part, network.Guidance = models.Diffusion, params.Guidance
	first := network
	first.Size, first.Streams = params.Size, m.Streams(params.Size)
	if init := models.IndexOf(inputs, models.RoleInit); init >= 0 {
		strength := inputs[init].Strength
		first.Conditions = append([]models.Condition{{
			Excerpt: models.Excerpt{Input: init, Size: params.Size, Antialias: true, Alpha: m.Codec(models.VideoStream).Alpha},
			Use:     models.Init, Tokens: first.Streams[models.VideoStream].Tokens,
		}}, network.Conditions...)
		first.Inpaints = models.IndexOf(inputs, models.RoleMask) >= 0
		if !first.Inpaints || strength < 1 { // diffusers inpaints at full strength from noise alone
			first.Start = models.FromInit
		}
		switch {
		case params.Sigmas != nil:
		case params.Preset.Flow() && params.UsesDistilledSigmas() && strength > 0:
			sigmas, first.FirstStep = own.InitSigmas(sigmas, strength)
		default:
			sigmas, first.FirstStep = own.Table().Tail(sigmas, float64(params.Steps)*strength)
		}
	}
	first.Sigmas = [][]float64{sigmas}
	if params.Hires == nil {
		return models.Recipe{Phases: []models.Phase{first}}, nil
	}

	own, scheduler = at(params.Hires.Size)
	sigmas, err = own.HiresSigmas(scheduler)
	if err != nil {
		return models.Recipe{}, err
	}
	hires := network
	hires.Hires, hires.Start, hires.Sigmas = true, models.Renoised, [][]float64{sigmas}
	hires.Size, hires.Streams = params.Hires.Size, m.Streams(params.Hires.Size)
	grid := hires.Streams[models.VideoStream].Grid
	hires.Upscale = func(latent *ggml.Tensor) *ggml.Tensor { return Resize(latent, grid[1], grid[2]) }
	return models.Recipe{Phases: []models.Phase{first, hires}}, nil
}

// RoundUp is Model.Fit for sides that are multiples of some pixels.
func RoundUp(size models.Size, multiple int) models.Size {
	size.Width, size.Height = (size.Width+multiple-1)/multiple*multiple, (size.Height+multiple-1)/multiple*multiple
	size.Frames = 1
	return size
}

// Resize scales a latent [1, rows, columns, channels] bilinearly.
func Resize(latent *ggml.Tensor, rows, columns int) *ggml.Tensor {
	return interpolate(interpolate(latent, 1, rows), 2, columns)
}

// interpolate resizes an axis of [frames, rows, columns, channels] linearly, with half-pixel centers.
func interpolate(x *ggml.Tensor, axis, size int) *ggml.Tensor {
	n := x.Dim(axis)
	before, after, fractions := make([]int32, size), make([]int32, size), make([]float32, size)
	for i := range size {
		at, fraction := math.Modf(max(0, (float64(i)+0.5)*float64(n)/float64(size)-0.5))
		before[i] = int32(at)
		after[i] = int32(min(int(at)+1, n-1))
		fractions[i] = float32(fraction)
	}
	order := []int{0, 1, 2, 3}
	order[0], order[axis] = axis, 0
	x = x.Permute(order...)
	pick := func(index []int32) *ggml.Tensor {
		return x.Reshape(n, -1).Rows(ggml.Weight("", ggml.I32, ggml.Reinterpret[byte](index), size))
	}
	low := pick(before)
	mixed := pick(after).Sub(low).Mul(ggml.Const(fractions, size, 1)).Add(low)
	return mixed.Reshape(size, x.Dim(1), x.Dim(2), x.Dim(3)).Permute(order...)
}
