package vulkan

import (
	_ "embed"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/shaders"
)

//go:embed testdata/matrices.glsl
var shuffledMatrices string

// shuffling is a driver whose kernels have shuffledMatrices in place of the driver's.
type shuffling struct {
	*driver
	glslc string
}

func (d shuffling) Compile(kernel *shaders.Kernel) (uintptr, error) {
	if !kernel.UsesSubgroups() {
		return d.driver.Compile(kernel)
	}
	source := strings.NewReplacer(
		"\nSum sums[DOWN]", "\n"+shuffledMatrices+"Sum sums[DOWN]",
		"\nvoid attend(", "\n"+shuffledMatrices+"void attend(",
		"sums[n] * factors", "times(sums[n], factors)",
	).Replace(shaders.Vulkan.Source(kernel))
	var complaints strings.Builder
	command := exec.Command(d.glslc, "-fshader-stage=compute", "--target-env=vulkan1.3", "-o", "-", "-")
	command.Stdin, command.Stderr = strings.NewReader(source), &complaints
	code, err := command.Output()
	if err != nil {
		return 0, fmt.Errorf("%w: %s", err, &complaints)
	}
	return d.build(kernel, code)
}

// With LP_NATIVE_VECTOR_WIDTH=512 lavapipe has subgroups of 16, but its own matrices then crash its compiler. The
// validation layer stays off, because the widest attention has more shared memory than lavapipe promises.
func TestSubgroupsOf16(t *testing.T) {
	if os.Getenv("LP_NATIVE_VECTOR_WIDTH") != "512" {
		t.Skip("it needs lavapipe and LP_NATIVE_VECTOR_WIDTH=512")
	}
	device, set := forMatrices(t, testenv.Must(Devices())(t))
	if set.tiling.Subgroup != 16 {
		t.Fatalf("subgroups have %d lanes", set.tiling.Subgroup)
	}
	set.tiling = chips()["Arc B580"].listed(t).kernelSets()[0].tiling
	set.tiling.Software = true
	d := shuffling{openSet(t, device, set), testenv.Program(t, "glslc")}
	runProbes(t, d, smallTiles, "matmul with a gated residual", "causal attention 64")
	runProbes(t, d, largeTiles, "conv", "attention 128")
	checkInt8(t, d)
}
