package sd

import (
	"regexp"
	"strings"

	"github.com/reel/reel/weights"
)

var (
	kernel1x1 = regexp.MustCompile(`\.(proj_in|proj_out|conv_shortcut)\.weight$`)
	kernel3x3 = regexp.MustCompile(`(^|\.)conv(1|2|_in|_out)?\.weight$`)
)

// shapeKernels reshapes the UNet's 1x1 kernels to matrices, and restores the axes of flattened 3x3 kernels.
func shapeKernels(set *weights.Set, prefix string) {
	for name, t := range set.Tensors {
		bias := set.Tensors[strings.TrimSuffix(name, "weight")+"bias"]
		if !strings.HasPrefix(name, prefix) || bias == nil {
			continue
		}
		out := bias.Len()
		switch {
		case len(t.Shape) == 4 && t.Len() == t.Dim(0)*t.Dim(1) && kernel1x1.MatchString(name):
			set.Tensors[name] = weights.Reshaped(t, t.Dim(0), t.Dim(1))
		case len(t.Shape) == 2 && t.Len()%(9*out) == 0 && kernel3x3.MatchString(name):
			set.Tensors[name] = weights.Reshaped(t, out, t.Len()/(9*out), 3, 3)
		}
	}
}
