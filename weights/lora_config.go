package weights

import (
	"cmp"
	"encoding/json"
	"math"
	"path/filepath"
	"strings"
)

// adapterConfig is PEFT's settings. diffusers keeps them in the metadata, each key behind the name of its network.
// The official LTX LoRAs have a bare "lora_alpha" in their metadata, which is not this and must not be applied.
type adapterConfig map[string]any

func (s *Set) adapterConfig() (config adapterConfig) {
	text := []byte(s.Text("lora_adapter_metadata"))
	if filepath.Base(s.Path) == "adapter_model.safetensors" {
		text, _ = readSmall(filepath.Join(filepath.Dir(s.Path), "adapter_config.json"), MaxConfig)
	}
	_ = json.Unmarshal(text[:min(len(text), MaxConfig)], &config) // most files have none
	return config
}

func (c adapterConfig) setting(layer, key string) any {
	network, _, _ := strings.Cut(layer, ".")
	if value, ok := c[network+"."+key]; ok {
		return value
	}
	return c[key]
}

// number returns a setting for a layer, or 0. A table of patterns may override it, and the longest matching suffix of
// the layer's name wins.
func (c adapterConfig) number(layer, key, table string) float64 {
	patterns, _ := c.setting(layer, table).(map[string]any)
	for ending := layer; ending != ""; _, ending, _ = strings.Cut(ending, ".") {
		if own, ok := patterns[ending].(float64); ok {
			return own
		}
	}
	value, _ := c.setting(layer, key).(float64)
	return value
}

// alpha is "lora_alpha" in a LoRA's settings, and "alpha" in a LoKr's or LoHa's.
func (c adapterConfig) alpha(layer string) float64 {
	return cmp.Or(c.number(layer, "lora_alpha", "alpha_pattern"), c.number(layer, "alpha", "alpha_pattern"))
}

func (c adapterConfig) scale(layer string, rank float64) float64 {
	if c.setting(layer, "use_rslora") == true {
		rank = math.Sqrt(rank)
	}
	return cmp.Or(c.alpha(layer), rank) / rank
}

// fullLoKrScale takes the rank from the settings, as a LoKr without factors does not show it.
func (c adapterConfig) fullLoKrScale(layer string) float64 {
	if rank := c.number(layer, "r", "rank_pattern"); rank > 0 {
		return c.scale(layer, rank)
	}
	return 1
}

// residualMethod names the initialization, if any, for which PEFT also changes the model's own weights.
func (c adapterConfig) residualMethod() string {
	for key, value := range c {
		method, _ := value.(string)
		method, _, _ = strings.Cut(strings.ToLower(method), "_") // as in "pissa_niter_4"
		if name := residualMethods[method]; name != "" && strings.HasSuffix(key, "init_lora_weights") {
			return name
		}
	}
	return ""
}

var residualMethods = map[string]string{"pissa": "PiSSA", "olora": "OLoRA", "corda": "CorDA"}
