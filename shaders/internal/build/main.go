//go:build unix

// Command build compiles the kernels whose sources have changed, and rewrites the images that hold them.
// It runs in the shaders folder and needs no GPU.
package main

import (
	"bytes"
	"compress/gzip"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/reel/reel/shaders"
)

func main() {
	library := flag.String("nvrtc", "libnvrtc.so.12", "the NVRTC `library` of CUDA 12")
	spirv := flag.String("glslc", "glslc", "shaderc's `compiler`, of 2026 or later")
	only := flag.String("only", "", "build just the images whose names contain `text`")
	kernels := flag.String("kernel", "", "compile just the kernels whose names contain `text`")
	all := flag.Bool("all", false, "compile unchanged kernels too")
	flag.Parse()
	log.SetFlags(0)

	compiler, err := openNVRTC(*library)
	if err != nil {
		log.Fatal(err)
	}
	var group errgroup.Group
	group.SetLimit(runtime.NumCPU())
	for _, image := range append(shaders.CUDAImages, shaders.Vulkan) {
		compile := compiler.compile
		if image == shaders.Vulkan {
			compile = glslc(*spirv).compile
		}
		if strings.Contains(image.Name, *only) {
			group.Go(func() error { return rebuild(image, compile, *kernels, *all) })
		}
	}
	if err := group.Wait(); err != nil {
		log.Fatal(err)
	}
}

func rebuild(image *shaders.Image, compile func(*shaders.Image, *shaders.Kernel) ([]byte, error), named string, all bool) error {
	if err := os.MkdirAll(image.Folder(), 0o755); err != nil {
		return err
	}
	unwanted, err := filepath.Glob(image.Folder() + "/*.gz")
	if err != nil {
		return err
	}
	var digests strings.Builder
	for _, kernel := range image.Kernels {
		unwanted = slices.DeleteFunc(unwanted, func(path string) bool { return path == image.Path(kernel) })
		wanted := strings.Contains(kernel.Name, named)
		if wanted || image.Current(kernel) {
			digests.WriteString(image.Digest(kernel))
		}
		if !wanted || (image.Current(kernel) && !all) {
			continue
		}
		log.Printf("compiling %s of %s", kernel.Name, image.Name)
		code, err := compile(image, kernel)
		if err != nil {
			return fmt.Errorf("%s of %s: %w", kernel.Name, image.Name, err)
		}
		if err := writeCompressed(image.Path(kernel), code); err != nil {
			return err
		}
	}
	for _, path := range unwanted {
		if err := os.Remove(path); err != nil {
			return err
		}
	}
	return os.WriteFile(image.DigestsPath(), []byte(digests.String()), 0o644)
}

func writeCompressed(path string, code []byte) error {
	var content bytes.Buffer
	writer := gzip.NewWriter(&content)
	_, err := writer.Write(code)
	if err := errors.Join(err, writer.Close()); err != nil {
		return err
	}
	return os.WriteFile(path, content.Bytes(), 0o644)
}
