//go:build unix

// Command build compiles the kernels whose sources have changed, and rewrites the images that hold them.
// It runs in the shaders folder and needs no GPU.
package main

import (
	"archive/zip"
	"bytes"
	"flag"
	"fmt"
	"log"
	"os"
	"runtime"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/reel/reel/shaders"
)

func main() {
	library := flag.String("nvrtc", "libnvrtc.so.12", "the NVRTC `library` of CUDA 12")
	spirv := flag.String("glslc", "glslc", "shaderc's `compiler`, of 2026 or later")
	only := flag.String("only", "", "build just the images whose names contain `text`")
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
			group.Go(func() error { return rebuild(image, compile, *all) })
		}
	}
	if err := group.Wait(); err != nil {
		log.Fatal(err)
	}
}

func rebuild(image *shaders.Image, compile func(*shaders.Image, *shaders.Kernel) ([]byte, error), all bool) error {
	current := map[string]*zip.File{}
	if old, err := image.Archive(); err == nil && !all {
		for _, entry := range old.File {
			current[entry.Comment] = entry
		}
	}
	var content bytes.Buffer
	archive := zip.NewWriter(&content)
	for _, kernel := range image.Kernels {
		digest := image.Digest(kernel)
		if entry := current[digest]; entry != nil {
			if err := archive.Copy(entry); err != nil {
				return err
			}
			continue
		}
		log.Printf("compiling %s of %s", kernel.Name, image.Name)
		code, err := compile(image, kernel)
		if err != nil {
			return fmt.Errorf("%s of %s: %w", kernel.Name, image.Name, err)
		}
		entry, err := archive.CreateHeader(&zip.FileHeader{Name: kernel.Name, Comment: digest, Method: zip.Deflate})
		if err != nil {
			return err
		}
		if _, err := entry.Write(code); err != nil {
			return err
		}
	}
	if err := archive.Close(); err != nil {
		return err
	}
	return os.WriteFile(image.Path(), content.Bytes(), 0o644)
}
