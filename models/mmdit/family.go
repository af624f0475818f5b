package mmdit

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/reel/reel/assets"
	"github.com/reel/reel/ggml"
	"github.com/reel/reel/models"
	"github.com/reel/reel/nn"
	"github.com/reel/reel/weights"
)

// This file has what the families need beside the network.

// Find returns the prefix of a whole transformer whose image tokens have that many channels, and which has a layer under
// one of the names.
func Find(set *weights.Set, channels int, names ...string) (string, bool) {
	for _, prefix := range Prefixes {
		in := Weight(set, prefix, "img_in", "x_embedder")
		whole := in != nil && Weight(set, prefix, "final_layer.linear", "proj_out") != nil
		if whole && len(in.Shape) == 2 && in.Dim(1) == channels && Weight(set, prefix, names...) != nil {
			return prefix, true
		}
	}
	return "", false
}

// Weight returns that of the first of the layers that the set has under a prefix, or nil.
func Weight(set *weights.Set, prefix string, layers ...string) (weight *ggml.Tensor) {
	for _, layer := range layers {
		weight = cmp.Or(weight, set.Tensors[prefix+layer+".weight"])
	}
	return weight
}

var blockInLoRA = regexp.MustCompile(`(double|single|single_transformer|transformer)_blocks[._](\d+)`)

// FitLoRA is that of models.LoRAFitter. These models have layers of the same names and shapes, so a LoRA of one
// would apply in part to another. Their depths tell them apart.
func (t *Transformer) FitLoRA(_ *weights.Set, lora *weights.LoRA) error {
	for _, name := range slices.Sorted(maps.Keys(lora.Updates)) {
		match := blockInLoRA.FindStringSubmatch(name)
		if match == nil {
			continue
		}
		depth := len(t.DoubleBlocks)
		if strings.HasPrefix(match[1], "single") {
			depth = len(t.SingleBlocks)
		}
		if number, err := strconv.Atoi(match[2]); err != nil || number >= depth {
			return fmt.Errorf("it changes %s, and this model has only %d such blocks; use a LoRA that was trained for this model", name, depth)
		}
	}
	return nil
}

// Scheduler is the config of diffusers' FlowMatchEulerDiscreteScheduler.
type Scheduler struct {
	Dynamic  bool    `json:"use_dynamic_shifting"`
	Shift    float64 `json:"shift"` // unless Dynamic
	Terminal float64 `json:"shift_terminal"`
	// FLUX.1's mu is the line through these two points.
	BaseMu     float64 `json:"base_shift"`
	BaseTokens float64 `json:"base_image_seq_len"`
	MaxMu      float64 `json:"max_shift"`
	MaxTokens  float64 `json:"max_image_seq_len"`
}

// ReadScheduler returns a folder's scheduler, or else FLUX's: dynamic, or with no shift.
func ReadScheduler(set *weights.Set, dynamic bool) (Scheduler, error) {
	s := Scheduler{Dynamic: dynamic, Shift: 1, BaseMu: 0.5, BaseTokens: 256, MaxMu: 1.15, MaxTokens: 4096}
	if err := nn.ReadConfig(set.Text("scheduler/scheduler_config.json"), &s); err != nil {
		return s, fmt.Errorf("its scheduler_config.json cannot be read (%w)", err)
	}
	return s, cmp.Or(
		nn.CheckRange("schedule's shift", 0.01, 100, s.Shift),
		nn.CheckRange("shift_terminal", 0, 0.9, s.Terminal),
		nn.CheckRange("base_shift or max_shift", -10, 10, s.BaseMu, s.MaxMu),
		nn.CheckRange("max_image_seq_len less base_image_seq_len", 1, 1e9, s.MaxTokens-s.BaseTokens),
	)
}

// ShiftFor is the flow shift for a family's mu. Its limit, which 8192x8192 would pass, keeps the sigmas apart.
func (s Scheduler) ShiftFor(mu float64) float64 {
	if s.Dynamic {
		return min(max(math.Exp(mu), 0.01), 1000)
	}
	return s.Shift
}

// ShiftAt is ShiftFor with the mu of an image of that many tokens.
func (s Scheduler) ShiftAt(tokens int) float64 {
	return s.ShiftFor(s.BaseMu + (s.MaxMu-s.BaseMu)*(float64(tokens)-s.BaseTokens)/(s.MaxTokens-s.BaseTokens))
}

var blockOf = regexp.MustCompile(`^[a-z_]*blocks\.(\d+)`)

// Files is that of a models.Benchmark. The transformer's manifest is the first, and quantize, unless nil, replaces the
// matrices of its blocks.
func Files(quantize func(*ggml.Tensor) *ggml.Tensor, manifests ...string) func(oneBlock bool) ([]*weights.Set, error) {
	return func(oneBlock bool) (sets []*weights.Set, err error) {
		for _, manifest := range manifests {
			set, err := weights.FromManifest(assets.Manifests, manifest)
			if err != nil {
				return nil, err
			}
			sets = append(sets, set)
		}
		for name, t := range sets[0].Tensors {
			switch block := blockOf.FindStringSubmatch(name); {
			case block == nil:
			case oneBlock && block[1] != "0":
				delete(sets[0].Tensors, name)
			case quantize != nil && len(t.Shape) == 2:
				sets[0].Tensors[name] = quantize(t)
			}
		}
		return sets, nil
	}
}

// AsQ4K quantizes for Files.
func AsQ4K(t *ggml.Tensor) *ggml.Tensor { return ggml.Weight(t.Name, ggml.Q4_K, nil, t.Shape...) }

// Benchmark times a transformer whose tokens have 16 pixels to a side, usually at 1024x1024. The rest is as for Files.
func Benchmark(name string, quantize func(*ggml.Tensor) *ggml.Tensor, manifests ...string) models.Benchmark {
	sizeFor := func(tokens int) models.Size { return models.Squarest(cmp.Or(tokens, 4096), 16) }
	return models.Benchmark{Case: name, Files: Files(quantize, manifests...), SizeFor: sizeFor}
}
