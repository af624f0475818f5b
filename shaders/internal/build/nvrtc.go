//go:build unix

package main

import (
	"errors"
	"fmt"
	"log"
	"regexp"
	"strings"

	"github.com/ebitengine/purego"

	"github.com/reel/reel/shaders"
)

type nvrtc struct {
	library uintptr
	create  func(program *uintptr, source, name string, headers int32, texts, names uintptr) int32
	run     func(program uintptr, count int32, options **byte) int32
	destroy func(program *uintptr) int32
}

func openNVRTC(path string) (*nvrtc, error) {
	library, err := purego.Dlopen(path, purego.RTLD_NOW)
	if err != nil {
		return nil, err
	}
	n := &nvrtc{library: library}
	purego.RegisterLibFunc(&n.create, library, "nvrtcCreateProgram")
	purego.RegisterLibFunc(&n.run, library, "nvrtcCompileProgram")
	purego.RegisterLibFunc(&n.destroy, library, "nvrtcDestroyProgram")
	return n, nil
}

// NVRTC stamps PTX with its own version, which older drivers refuse. The kernels use nothing newer than CUDA 12.0's
// PTX 8.0, but for one hint to the optimizer, which newer drivers refuse under that stamp. TestPTXAssembles checks both.
var (
	ptxVersion = regexp.MustCompile(`(?m)^\.version \d+\.\d+$`)
	newerHint  = regexp.MustCompile(`(?m)^\s*\.pragma "used_bytes_mask \w+";$`)
)

func (n *nvrtc) compile(image *shaders.Image, kernel *shaders.Kernel) ([]byte, error) {
	var program uintptr
	if status := n.create(&program, image.Source(kernel), kernel.Name+".cu", 0, 0, 0); status != 0 {
		return nil, fmt.Errorf("nvrtcCreateProgram gave status %d", status)
	}
	defer n.destroy(&program)

	architecture := strings.TrimPrefix(image.Name, "cuda-")
	var options []*byte // 177 is the warning about unused functions
	for _, option := range []string{"--gpu-architecture=" + architecture, "--std=c++17", "--diag-suppress=177"} {
		options = append(options, &[]byte(option + "\x00")[0])
	}
	if n.run(program, int32(len(options)), &options[0]) != 0 {
		return nil, errors.New(string(n.fetch(program, "ProgramLog")))
	}
	complaints := strings.Trim(string(n.fetch(program, "ProgramLog")), "\x00\n")
	if strings.Contains(complaints, "ptxas") {
		log.Printf("%s of %s: %s", kernel.Name, image.Name, complaints) // such as wgmma instructions that had to be serialized
	}
	if strings.HasPrefix(architecture, "compute") {
		ptx := n.fetch(program, "PTX") // with the closing NUL that the driver needs
		ptx = newerHint.ReplaceAll(ptx, nil)
		return ptxVersion.ReplaceAll(ptx, []byte(".version 8.0")), nil
	}
	return n.fetch(program, "CUBIN"), nil
}

// fetch returns one of a compiled program's outputs. The calls fail only for an invalid program.
func (n *nvrtc) fetch(program uintptr, output string) []byte {
	var measure func(program uintptr, size *int) int32
	var get func(program uintptr, to []byte) int32
	purego.RegisterLibFunc(&measure, n.library, "nvrtcGet"+output+"Size")
	purego.RegisterLibFunc(&get, n.library, "nvrtcGet"+output)
	var size int
	measure(program, &size)
	data := make([]byte, size)
	get(program, data)
	return data
}
