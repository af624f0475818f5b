//go:build unix

package main

import (
	"fmt"
	"os/exec"
	"slices"
	"strings"

	"github.com/reel/reel/shaders"
)

// glslc is the path of shaderc's compiler.
type glslc string

func (g glslc) compile(image *shaders.Image, kernel *shaders.Kernel) ([]byte, error) {
	version := "1.3"
	if slices.Contains(shaders.Portable, kernel) {
		version = "1.2"
	}
	var complaints strings.Builder
	command := exec.Command(string(g), "-fshader-stage=compute", "--target-env=vulkan"+version, "-O", "-o", "-", "-")
	command.Stdin, command.Stderr = strings.NewReader(image.Source(kernel)), &complaints
	code, err := command.Output()
	if err != nil {
		return nil, fmt.Errorf("%w: %s", err, &complaints)
	}
	return code, nil
}
