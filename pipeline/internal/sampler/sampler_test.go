package sampler

import (
	"encoding/json"
	"errors"
	"math"
	"os"
	"slices"
	"testing"

	"github.com/reel/reel/internal/testenv"
)

// toy is the denoiser of tools/sampling_values.py.
func toy(_ int, latents [][]float32, sigmas []float64) ([][]float32, error) {
	clean := make([][]float32, len(latents))
	for s, latent := range latents {
		sigma := sigmas[s]
		for _, v := range latent {
			x := float64(v) / math.Hypot(1, sigma)
			clean[s] = append(clean[s], float32(math.Tanh(x)+0.3*math.Sin(2*x+sigma)))
		}
	}
	return clean, nil
}

// runToy gives CFG++ the unconditional estimate of tools/sampling_values.py.
func runToy(name string, latents [][]float32, sigmas [][]float64, o Options) error {
	guided := make([][]float32, len(latents))
	o.Guided = func(stream int) []float32 { return guided[stream] }
	return Run(name, latents, sigmas, o, func(step int, latents [][]float32, sigmas []float64) ([][]float32, error) {
		x0, err := toy(step, latents, sigmas)
		for s := range x0 {
			guided[s] = nil
			for _, v := range x0[s] {
				guided[s] = append(guided[s], v-(0.7*v+0.1))
			}
		}
		return x0, err
	})
}

func TestAgainstIndependentSamplers(t *testing.T) {
	var cases []struct {
		Sampler, Source    string
		Flow               bool
		Eta                *float64
		Sigmas             []float64
		Start, Noise, Want []float32
	}
	if err := json.Unmarshal(testenv.Must(os.ReadFile("testdata/runs.json"))(t), &cases); err != nil {
		t.Fatal(err)
	}
	seen := map[bool][]string{}
	for _, c := range cases {
		seen[c.Flow] = append(seen[c.Flow], c.Sampler)
		for i := range c.Start {
			c.Start[i] *= float32(StartScale(c.Sampler, c.Sigmas[0], c.Flow))
		}
		latents := [][]float32{c.Start[:3], c.Start[3:]}
		noise := func(stream int) (drawn []float32) {
			drawn, c.Noise = c.Noise[:len(latents[stream])], c.Noise[len(latents[stream]):]
			return drawn
		}
		if err := runToy(c.Sampler, latents, [][]float64{c.Sigmas, c.Sigmas}, Options{Flow: c.Flow, Eta: c.Eta, Noise: noise}); err != nil {
			t.Fatal(err)
		}
		if len(c.Noise) > 0 || !slices.EqualFunc(c.Start, c.Want, func(a, b float32) bool { return math.Abs(float64(a-b)) < 3e-5 }) {
			t.Errorf("%s against %s: got %v, want %v, with %d draws left", c.Sampler, c.Source, c.Start, c.Want, len(c.Noise))
		}
	}
	for _, name := range Names() {
		if !slices.Contains(seen[false], name) || !slices.Contains(seen[true], name) {
			t.Errorf("%s lacks a case", name)
		}
	}
}

func TestOddSchedulesStayFinite(t *testing.T) {
	for _, name := range Names() {
		for _, sigmas := range [][]float64{{1, 0}, {1, 1, 0.5, 0.5, 0.2, 0}, {0.9, 0.4}} {
			for _, flow := range []bool{false, true} {
				latents, eta := [][]float32{{0.7}}, 3.0
				err := runToy(name, latents, [][]float64{sigmas}, Options{Flow: flow, Eta: &eta, Noise: func(int) []float32 { return []float32{1} }})
				if err != nil || !(math.Abs(float64(latents[0][0])) < 10) {
					t.Errorf("%s on %v, flow %v: %v, %v", name, sigmas, flow, latents, err)
				}
			}
		}
	}
}

func TestHeunRepeatsItsStepAndStopsAtAnError(t *testing.T) {
	var steps []int
	stop := errors.New("stop")
	err := Run("heun", [][]float32{{1}}, [][]float64{{3, 2, 1, 0}}, Options{}, func(step int, x [][]float32, sigmas []float64) ([][]float32, error) {
		steps = append(steps, step)
		if len(steps) == 4 {
			return nil, stop
		}
		return toy(step, x, sigmas)
	})
	if !errors.Is(err, stop) || !slices.Equal(steps, []int{0, 0, 1, 1}) {
		t.Errorf("got steps %v and %v", steps, err)
	}
	if Run("nothing", nil, [][]float64{{1, 0}}, Options{}, toy) == nil {
		t.Error("an unknown sampler ran")
	}
}

func TestEachStreamFollowsItsOwnSchedule(t *testing.T) {
	sigmas := [][]float64{{1, 0.9, 0.7, 0}, {1, 0.5, 0.2, 0}}
	options := Options{Flow: true, Noise: func(int) []float32 { return []float32{0.3} }}
	for _, name := range Names() {
		together := [][]float32{{0.7}, {0.7}}
		if err := runToy(name, together, sigmas, options); err != nil {
			t.Fatal(err)
		}
		for s := range sigmas {
			alone := [][]float32{{0.7}}
			if err := runToy(name, alone, sigmas[s:s+1], options); err != nil || alone[0][0] != together[s][0] {
				t.Errorf("%s: stream %d ends at %v, and alone at %v (%v)", name, s, together[s], alone, err)
			}
		}
	}
}

func TestOtherProgramsNamesAreKnown(t *testing.T) {
	for typed, want := range map[string]string{
		"euler_ancestral": "euler_a", "Euler a": "euler_a", "dpmpp_2m": "dpm++2m", "DPM++ 2M": "dpm++2m", "DDIM": "ddim_trailing",
		"dpmpp_2m_sde_gpu": "dpm++2m_sde", "DPM++ 2M SDE": "dpm++2m_sde", "DPM++ 2S a": "dpm++2s_a", "dpmpp_2s_ancestral": "dpm++2s_a",
		"euler_ancestral_cfg_pp": "euler_a_cfg_pp", "ER SDE": "er_sde", "dpmpp_3m_sde": "", "": "",
	} {
		if got := Named(typed); got != want {
			t.Errorf("%q is %q, not %q", typed, got, want)
		}
	}
}
