package nn

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math"

	"github.com/reel/reel/weights"
)

// Limits on a network, far above any real one's. docs/models.md lists them.
const (
	MaxDepth  = 256 // entries of a list of layers
	MaxLevels = 8   // resolutions of a UNet or a VAE
)

// ReadConfig decodes a JSON config over the defaults in settings. The text may be "".
func ReadConfig(text string, settings any) error {
	if len(text) > weights.MaxConfig {
		return fmt.Errorf("it has over %d bytes", weights.MaxConfig)
	}
	return json.Unmarshal([]byte(cmp.Or(text, "{}")), settings)
}

// CheckRange returns an error that names the setting unless all its values lie from low to high.
func CheckRange[T int | float32 | float64](setting string, low, high T, values ...T) error {
	for _, value := range values {
		if value < low || value > high || math.IsNaN(float64(value)) {
			return fmt.Errorf("its %s is %v, outside the limits of %v and %v", setting, value, low, high)
		}
	}
	return nil
}

// CheckRoPETheta is CheckRange for the base of RoPE's frequencies.
func CheckRoPETheta(values ...float64) error {
	return CheckRange("RoPE theta", 1, 1e12, values...)
}

// CheckEpsilon is CheckRange for a norm's epsilon.
func CheckEpsilon(value float32) error { return CheckRange("epsilon", 1e-20, 0.1, value) }
