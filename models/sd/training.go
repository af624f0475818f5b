package sd

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/nn"
	"github.com/reel/reel/weights"
)

// training holds a checkpoint's noise schedule and parameterization, which its shapes do not show.
type training struct {
	sigmas     []float64 // of each timestep
	prediction string    // epsilon, velocity or x0
	distilled  distillation
	idLabel    string
	zerosEmpty bool // SDXL had zeros in place of no prompt
}

// scheduler is diffusers' scheduler_config.json.
type scheduler struct {
	Class      string    `json:"_class_name"`
	Timesteps  int       `json:"num_train_timesteps"`
	FirstBeta  float64   `json:"beta_start"`
	LastBeta   float64   `json:"beta_end"`
	Betas      string    `json:"beta_schedule"`
	Table      []float64 `json:"trained_betas"`
	Prediction string    `json:"prediction_type"`
	Spacing    string    `json:"timestep_spacing"`
	ZeroSNR    bool      `json:"rescale_betas_zero_snr"`
}

// marked reports whether the set has a marker tensor, which may be empty.
func marked(set *weights.Set, name string) bool {
	_, empty := set.Raw[name]
	return empty || set.Tensors[name] != nil
}

var (
	velocityName = regexp.MustCompile(`(^|[^a-z])v[-_ ]?pred|768-v|v2-[01]_768`)
	x0Name       = regexp.MustCompile(`(^|[^a-z0-9]|step)x0([^a-z0-9]|pred|$)`)
)

func (m *model) loadTraining(set *weights.Set) error {
	config := set.Text("scheduler/scheduler_config.json")
	s := scheduler{Timesteps: 1000, FirstBeta: 0.00085, LastBeta: 0.012, Betas: "scaled_linear", ZeroSNR: marked(set, "ztsnr")}
	if err := nn.ReadConfig(config, &s); err != nil {
		return fmt.Errorf("its scheduler's config cannot be read (%w)", err)
	}
	if strings.HasPrefix(s.Class, "EDM") || marked(set, "edm_mean") || marked(set, "edm_vpred.sigma_max") {
		return errors.New("it was trained with EDM's sigmas, like Playground 2.5 and CosXL, which reel does not run")
	}
	name := set.Name()

	index := struct {
		Zeros bool `json:"force_zeros_for_empty_prompt"`
	}{true}
	if err := nn.ReadConfig(set.Text(weights.PipelineIndex), &index); err != nil {
		return fmt.Errorf("its %s cannot be read (%w)", weights.PipelineIndex, err)
	}

	t := &m.training
	t.zerosEmpty = m.version == xl && index.Zeros
	stated := cmp.Or(s.Prediction, set.Text("modelspec.prediction_type"))
	unstated := stated == "" && config == ""
	switch {
	case stated == "v_prediction", stated == "v", marked(set, "v_pred"):
		t.prediction = velocity
	case stated == "sample", stated == "x0":
		t.prediction = x0
	case stated != "" && stated != "epsilon":
		return fmt.Errorf("its prediction_type is %q, which reel does not run", stated)
	case unstated && (velocityName.MatchString(name) || (m.version == v2 && m.unet.looksLikeVelocity())):
		t.prediction = velocity
	case x0Name.MatchString(name): // such a UNet is put beside the base model's config, which says epsilon
		t.prediction = x0
	default:
		t.prediction = epsilon
	}

	var configured string // the preset that the network or its configs show
	switch {
	case m.unet.Guidance != nil, s.Class == "LCMScheduler":
		configured = lcm
	case s.Spacing == "trailing" && t.prediction != velocity && m.version != v1 && m.latentSide == 64:
		configured = turbo
	}
	t.distilled = checkpointDistillation(set, configured)
	t.idLabel = idLabel(name, configured, t.prediction)
	var err error
	t.sigmas, err = s.sigmas()
	return err
}

// looksLikeVelocity tells SD 2's 768-pixel v-prediction models from its 512-pixel ones, whose files do not say. The
// heuristic is ComfyUI's: v-prediction training left a larger variance in the biases of the last transformer's first
// norm.
func (u *unet) looksLikeVelocity() bool {
	last := u.Up[len(u.Up)-1].Transformers
	if len(last) == 0 {
		return false
	}
	bias := last[len(last)-1].Blocks[0].SelfNorm.Bias
	if bias.Data == nil || bias.Type == ggml.I32 {
		return false
	}
	values := weights.Dequantize(bias)
	var mean, meanSquare float32
	for _, v := range values {
		mean += v / float32(len(values))
		meanSquare += v * v / float32(len(values))
	}
	return meanSquare-mean*mean > 0.09*0.09
}

// sigmas returns the sigma of each training timestep, in rising order.
func (s scheduler) sigmas() ([]float64, error) {
	power, known := map[string]float64{"linear": 1, "scaled_linear": 2}[s.Betas]
	validTimesteps := s.Timesteps >= 50 && s.Timesteps <= 10000
	validBetas := s.FirstBeta >= 1e-8 && s.FirstBeta <= s.LastBeta && s.LastBeta < 0.05
	if !known || s.Table != nil || !validTimesteps || !validBetas {
		return nil, fmt.Errorf("its scheduler has %d %s betas from %v to %v, or a table of them, which reel does not run",
			s.Timesteps, s.Betas, s.FirstBeta, s.LastBeta)
	}
	first, last := math.Pow(s.FirstBeta, 1/power), math.Pow(s.LastBeta, 1/power)
	signal := make([]float64, s.Timesteps) // sqrt(alphas_cumprod)
	remaining := 1.0
	for t := range signal {
		remaining *= math.Sqrt(1 - math.Pow(first+(last-first)*float64(t)/float64(s.Timesteps-1), power))
		signal[t] = remaining
	}
	sigmas := make([]float64, s.Timesteps)
	for t, a := range signal {
		if s.ZeroSNR { // zero terminal SNR, with diffusers' floor
			a = max((a-remaining)*signal[0]/(signal[0]-remaining), 0x1p-12)
		}
		sigmas[t] = math.Sqrt(1-a*a) / a
	}
	return sigmas, nil
}

// timestep converts a sigma to a fractional timestep, by interpolating log sigma between the trained ones.
func (t *training) timestep(sigma float64) float64 {
	above, _ := slices.BinarySearch(t.sigmas, sigma)
	if above == 0 || above == len(t.sigmas) {
		return float64(min(above, len(t.sigmas)-1))
	}
	low, high := t.sigmas[above-1], t.sigmas[above]
	return float64(above-1) + math.Log(sigma/low)/math.Log(high/low)
}
