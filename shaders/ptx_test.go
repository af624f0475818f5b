package shaders

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"
)

// A driver compiles PTX with the assembler of its own release. An old one lacks what is newer than the PTX's version, and
// a new one refuses it, so run this with both.
func TestPTXAssembles(t *testing.T) {
	ptxas := os.Getenv("REEL_TEST_PTXAS")
	if ptxas == "" {
		t.Skip("set REEL_TEST_PTXAS to the ptxas of CUDA 12.0, and then to that of the newest CUDA")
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
				if output, err := exec.Command(ptxas, "-O0", "-arch", "sm_80", "-o", path+".cubin", path).CombinedOutput(); err != nil {
					t.Errorf("%v: %s", err, output)
				}
			})
		}
	}
}

func TestPTXHasNoPragmaNewerThanItsVersion(t *testing.T) {
	pragma := regexp.MustCompile(`\.pragma "(\w+)`)
	for _, kernel := range Turing.MatMul {
		code, err := PTX75.Code(kernel)
		if err != nil || !bytes.Contains(code, []byte("\n.version 8.0\n")) {
			t.Fatalf("%s is not PTX 8.0; error %v", kernel.Name, err)
		}
		for _, match := range pragma.FindAllSubmatch(code, -1) {
			if string(match[1]) != "nounroll" {
				t.Errorf("%s has the pragma %s", kernel.Name, match[1])
			}
		}
	}
}
