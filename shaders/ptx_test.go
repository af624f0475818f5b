package shaders

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// A driver compiles PTX with the assembler of its own release. make check-ptx runs this with the oldest, CUDA 12.0's.
func TestPTXAssemblesWithCUDA12(t *testing.T) {
	ptxas := os.Getenv("REEL_TEST_PTXAS")
	if ptxas == "" {
		t.Skip("set REEL_TEST_PTXAS to the ptxas of CUDA 12.0")
	}
	if version, err := exec.Command(ptxas, "--version").Output(); !bytes.Contains(version, []byte("release 12.0")) {
		t.Fatalf("%s is not of CUDA 12.0: %s %v", ptxas, version, err)
	}
	for _, image := range []*Image{PTX52, PTX75, PTX80} {
		for _, kernel := range image.Kernels {
			t.Run(image.Name+"/"+kernel.Name, func(t *testing.T) {
				t.Parallel()
				code, err := image.Code(kernel)
				if err != nil {
					t.Fatal(err)
				}
				path := filepath.Join(t.TempDir(), "kernel.ptx")
				if err := os.WriteFile(path, bytes.TrimSuffix(code, []byte{0}), 0o644); err != nil {
					t.Fatal(err)
				}
				target := strings.Replace(image.Name, "cuda-compute", "sm", 1)
				if output, err := exec.Command(ptxas, "-O0", "-arch", target, "-o", path+".cubin", path).CombinedOutput(); err != nil {
					t.Errorf("%v: %s", err, output)
				}
			})
		}
	}
}
