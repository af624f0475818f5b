//go:build unix

package main

import (
	"bytes"
	"fmt"
	"os/exec"
	"slices"
	"strings"

	"github.com/reel/reel/shaders"
)

// shaderc has the paths of its compiler and of its optimizer.
type shaderc struct{ glslc, spirvOpt string }

func (s shaderc) compile(image *shaders.Image, kernel *shaders.Kernel) ([]byte, error) {
	version := "1.3"
	if slices.Contains(shaders.Portable, kernel) {
		version = "1.2"
	}
	code, err := pipe([]byte(image.Source(kernel)), s.glslc, "-fshader-stage=compute", "--target-env=vulkan"+version, "-O")
	if err != nil {
		return nil, err
	}
	// Like code in two kernels then has like ids, which makes their archive much smaller.
	return pipe(code, s.spirvOpt, "--canonicalize-ids")
}

func pipe(input []byte, program string, flags ...string) ([]byte, error) {
	var complaints strings.Builder
	command := exec.Command(program, append(flags, "-o", "-", "-")...)
	command.Stdin, command.Stderr = bytes.NewReader(input), &complaints
	output, err := command.Output()
	if err != nil {
		return nil, fmt.Errorf("%s: %w: %s", program, err, &complaints)
	}
	return output, nil
}
