package h3

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/weights"
)

// FitLoRA applies the conventions of this family's trainers, and refuses a LoRA for the other kind of modulation.
func (m *model) FitLoRA(file *weights.Set, lora *weights.LoRA) error {
	alpha, err := alphaOf(file)
	if err != nil {
		return err
	}
	for name, u := range lora.Updates {
		if err := m.checkModulation(name, u); err != nil {
			return err
		}
		if alpha != 0 && u.Down != nil {
			u.Scale = float32(alpha) / float32(u.Rank())
		}
		// DiffSynth-Studio, which leaves PEFT's adapter name in its keys, trains on the maker's interleaved shards.
		if strings.HasSuffix(name, "qkv_proj") && file.Tensors[name+".lora_B.default.weight"] != nil {
			if err := ggml.Build(func() { u.Up = stackHeads(u.Up, m.transformer.headSize()) }); err != nil {
				return fmt.Errorf("its update of %s does not have whole heads; use a LoRA that was trained for MiniMax-H3", name)
			}
		}
		lora.Updates[name] = u
	}
	return nil
}

// alphaOf gives the alpha of all layers for a file that has none for each, or 0.
func alphaOf(file *weights.Set) (float64, error) {
	hasOwn, isPEFT := file.Text("lora_adapter_metadata") != "", false
	for name := range file.Tensors {
		hasOwn = hasOwn || strings.HasSuffix(name, ".alpha")
		isPEFT = isPEFT || strings.HasSuffix(name, "to_q.lora_A.default.weight")
	}
	for name := range file.Raw {
		hasOwn = hasOwn || strings.HasSuffix(name, ".alpha")
	}
	text := file.Text("alpha")
	switch {
	case hasOwn:
		return 0, nil
	case text != "":
		alpha, err := strconv.ParseFloat(strings.TrimSpace(text), 64)
		if err != nil || !(alpha > 0) || math.IsInf(alpha, 0) {
			return 0, fmt.Errorf("the alpha in its metadata is %q; save it with a positive number there", text)
		}
		return alpha, nil
	case isPEFT && strings.Contains(file.Name(), "turbo_4step_v0.1"): // lightx2v's first has it only in its makers' script
		return 8, nil
	}
	return 0, nil
}

func (m *model) checkModulation(name string, u weights.Update) error {
	name = strings.ReplaceAll(name, ".", "_")
	fits := !strings.Contains(name, "time_embedder") || !m.transformer.pruned()
	if u.Kind != 0 && (strings.HasSuffix(name, "adaln_proj_linear") || strings.HasSuffix(name, "norm_out_linear")) {
		_, columns := u.Size()
		fits = columns == m.transformer.OutModulation.Weight.Dim(-1)
	}
	switch {
	case fits:
		return nil
	case m.transformer.pruned():
		return errors.New("it changes the modulation of an unpruned MiniMax-H3, and this model is pruned; " +
			"use a diffusion model without \"pruned\" in its name, or the LoRA's version for pruned models")
	}
	return errors.New("it changes the modulation of a pruned MiniMax-H3, and this model is not pruned; use a pruned diffusion model")
}
