package pipeline

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"testing"

	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/internal/testgraph"
	"github.com/reel/reel/models"
)

func imageModels(t *testing.T) []*Pipeline {
	_, zImage := zImageFiles(t)
	zImage.Backend, zImage.Precision = "cpu", PrecisionF32
	return []*Pipeline{open(t, Config{Model: sdMiniature(t, "sd1"), Backend: "cpu", Precision: PrecisionF32}), open(t, zImage)}
}

// checkContinuous wants a falling schedule at each strength, whose start rises with the strength and never jumps.
func checkContinuous(t *testing.T, name string, sigmasAt func(strength float64) []float64) {
	t.Helper()
	var lower, twoBelow float64 // the lcm schedule has only 50 levels, so neighbors may be equal
	for percent := 1; percent <= 100; percent++ {
		strength := float64(percent) / 100
		sigmas := sigmasAt(strength)
		falling := slices.IsSortedFunc(sigmas, func(a, b float64) int { return int(math.Copysign(1, b-a)) })
		if !falling || sigmas[len(sigmas)-1] != 0 || sigmas[0] < lower-1e-9 || sigmas[0] <= twoBelow {
			t.Errorf("%s: strength %v has the sigmas %v, and the one below starts at %v", name, strength, sigmas, lower)
			return
		}
		twoBelow, lower = lower, sigmas[0]
		if near := sigmasAt(strength - 1e-5)[0]; math.Abs(near-lower) > 0.01*lower+1e-3 {
			t.Errorf("%s: the first sigma jumps from %v to %v at strength %v", name, near, lower, strength)
			return
		}
	}
}

func TestStrengthIsContinuousForEveryPreset(t *testing.T) {
	for _, p := range append(imageModels(t), open(t, Config{Backend: "cpu"})) {
		for _, preset := range p.model.Presets() {
			for _, steps := range []int{1, 2, 4, 9} {
				r := Request{Preset: preset.Name, Steps: steps}
				name := fmt.Sprintf("%s %s in %d steps", p.files.Family.Name, preset.Name, steps)
				j := testenv.Must(p.resolve(r))(t)
				checkContinuous(t, "hires of "+name, func(strength float64) []float64 {
					return hiresSigmas(t, p, j, steps, strength)
				})
				if !p.spec.Has(models.RoleInit) {
					continue
				}
				r.Image = gradient(16, 16)
				checkContinuous(t, name, func(strength float64) []float64 {
					r.Strength = &strength
					return firstSigmas(t, p, testenv.Must(p.resolve(r))(t))
				})
			}
		}
	}
}

// Stable Diffusion's sigma at timestep t is sqrt(1/ᾱ - 1), where ᾱ is the product of 1 - β up to t.
func TestOneStepStartsAtTheTimestepOfItsStrength(t *testing.T) {
	p := imageModels(t)[0]
	for _, strength := range []float64{0.2, 0.5, 0.9} {
		alphas := 1.0
		for step := range int(math.Round(1000 * strength)) {
			alphas *= 1 - math.Pow(math.Sqrt(0.00085)+(math.Sqrt(0.012)-math.Sqrt(0.00085))*float64(step)/999, 2)
		}
		j := testenv.Must(p.resolve(Request{Preset: "turbo", Image: gradient(16, 16), Strength: &strength}))(t)
		if got, want := firstSigmas(t, p, j), math.Sqrt(1/alphas-1); len(got) != 2 || math.Abs(got[0]-want) > 1e-6 {
			t.Errorf("strength %v has the sigmas %v, and should start at %v", strength, got, want)
		}
	}
}

func TestASliverOfAStepChangesTheImageLittle(t *testing.T) {
	for _, p := range imageModels(t) {
		r := Request{Prompt: "a cat", Width: 64, Height: 48, Steps: 4, Image: gradient(16, 16), Guidance: Guidance{CFG: new(2.0), Rescale: new(0.5)}}
		latentAt := func(strength float64) []float32 {
			r.Strength = &strength
			return denoised(t, p, r)[models.VideoStream]
		}
		for _, r.Sampler = range []string{"euler", "dpm++2m", "res_multistep"} {
			testgraph.Near(t, r.Sampler, latentAt(0.75001), latentAt(0.75), 1e-3)
		}
		unchanged := latentAt(0)
		r.Seed++
		testgraph.Near(t, "strength 0 with another seed", latentAt(0), unchanged, 1e-4)
	}
}

func TestSettingsOfVersion1KeepTheirSigmas(t *testing.T) {
	p := imageModels(t)[0]
	for _, c := range []struct {
		steps       int
		strength    string
		img2img     int // the steps that version 1 ran
		whole, last int // and for hires, of how many it ran the last
	}{{20, "0.7", 14, 28, 20}, {10, "0.75", 7, 13, 10}, {4, "0.1", 1, 40, 5}, {2, "0.5", 1, 4, 3}, {1, "0.75", 1, 1, 1}} {
		flags := fmt.Sprintf(`{"steps":["%d"],"init-img":["a.png"],"strength":[%[2]q],"hires":["true"],"hires-denoising-strength":[%[2]q]}`, c.steps, c.strength)
		upgraded := parseSettings("a cat\nSteps: 1, Reel: " + strconv.Quote(`{"version":1,"flags":`+flags+"}")).Flags
		number := func(name string) float64 { return testenv.Must(strconv.ParseFloat(upgraded[name][0], 64))(t) }
		j := testenv.Must(p.resolve(Request{Steps: c.steps, Image: gradient(16, 16), Strength: new(number("strength"))}))(t)
		if want := testenv.Must(j.params.Scheduled(c.steps))(t)[c.steps-c.img2img:]; !slices.Equal(firstSigmas(t, p, j), want) {
			t.Errorf("%+v: img2img has the sigmas %v, not %v", c, firstSigmas(t, p, j), want)
		}
		got := hiresSigmas(t, p, j, int(number("hires-steps")), number("hires-denoising-strength"))
		if want := testenv.Must(j.params.Scheduled(c.whole))(t)[c.whole-c.last:]; !slices.Equal(got, want) {
			t.Errorf("%+v: hires has the sigmas %v, not %v", c, got, want)
		}
	}
}

func TestTheSamplersOwnGeneratorChangesOnlyTheNoiseOfItsSteps(t *testing.T) {
	p := imageModels(t)[0]
	for _, c := range []struct {
		sampler, rng string
		same         bool
	}{{"euler", "cuda", true}, {"euler_a", "cpu", true}, {"euler_a", "cuda", false}} {
		r := Request{Prompt: "a cat", Width: 16, Height: 16, Steps: 3, RNG: "cpu", Sampler: c.sampler}
		shared := denoised(t, p, r)[models.VideoStream]
		r.SamplerRNG = c.rng
		if slices.Equal(denoised(t, p, r)[models.VideoStream], shared) != c.same {
			t.Errorf("%+v does not hold", c)
		}
	}
}

// firstSigmas are those of a resolved job's first phase.
func firstSigmas(t *testing.T, p *Pipeline, j *job) []float64 {
	return testenv.Must(p.planWindows(j, j.params, j.windowFirsts))(t)[0].recipe.Phases[0].Sigmas[models.VideoStream]
}

// hiresSigmas are those of a hires stage after a resolved job, with the family's own schedule.
func hiresSigmas(t *testing.T, p *Pipeline, j *job, steps int, strength float64) []float64 {
	params := j.params
	params.Hires = &models.HiresParams{Steps: steps, Strength: &strength}
	return testenv.Must(params.HiresSigmas(func(steps int) ([]float64, error) {
		whole := j.params
		whole.Steps = steps
		recipe, err := p.model.Plan(whole, nil)
		if err != nil {
			return nil, err
		}
		return recipe.Phases[0].Sigmas[models.VideoStream], nil
	}))(t)
}
