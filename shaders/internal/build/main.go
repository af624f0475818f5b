//go:build unix

// Command build compiles the kernels whose sources have changed, and rewrites their archives.
// It runs in the shaders folder, and needs zstd but no GPU.
package main

import (
	"flag"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"runtime"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/reel/reel/shaders"
)

var (
	library = flag.String("nvrtc", "libnvrtc.so.12", "the NVRTC `library` of CUDA 12")
	glslc   = flag.String("glslc", "glslc", "shaderc's `compiler`, of 2026 or later, with spirv-opt beside it")
	only    = flag.String("only", "", "build just the images whose names contain `text`")
	named   = flag.String("kernel", "", "compile just the kernels whose names contain `text`")
	all     = flag.Bool("all", false, "compile unchanged kernels too")
)

type compiler interface {
	compile(*shaders.Image, *shaders.Kernel) ([]byte, error)
}

// form is a kernel in one image.
type form struct {
	image  *shaders.Image
	kernel *shaders.Kernel
}

func main() {
	flag.Parse()
	log.SetFlags(0)
	if err := build(); err != nil {
		log.Fatal(err)
	}
}

func build() error {
	cuda, err := openNVRTC(*library)
	if err != nil {
		return err
	}
	compilers := map[string]compiler{"cuda": cuda, "vulkan": shaderc{*glslc, filepath.Join(filepath.Dir(*glslc), "spirv-opt")}}
	archives := map[string][]form{}
	for _, image := range append(shaders.CUDAImages, shaders.Vulkan) {
		for _, kernel := range image.Kernels {
			path := image.Archive(kernel)
			archives[path] = append(archives[path], form{image, kernel})
		}
	}
	var group errgroup.Group
	group.SetLimit(runtime.NumCPU())
	for path, forms := range archives {
		group.Go(func() error { return rebuild(path, forms, compilers[forms[0].image.API]) })
	}
	if err := group.Wait(); err != nil {
		return err
	}

	present, err := filepath.Glob("compiled/*/*")
	for _, path := range present {
		if archives[path] == nil && err == nil {
			err = os.Remove(path)
		}
	}
	return err
}

// rebuild rewrites an archive if it has forms to compile. The others keep the code that they have, if any.
func rebuild(path string, forms []form, c compiler) error {
	var entries []entry
	changed := false
	for _, f := range forms {
		code, digest, err := f.image.Compiled(f.kernel)
		wanted := strings.Contains(f.image.Name, *only) && strings.Contains(f.kernel.Name, *named)
		if wanted && (*all || digest != f.image.Digest(f.kernel)) {
			log.Printf("compiling %s of %s", f.kernel.Name, f.image.Name)
			code, err = c.compile(f.image, f.kernel)
			if err != nil {
				return fmt.Errorf("%s of %s: %w", f.kernel.Name, f.image.Name, err)
			}
			digest, changed = f.image.Digest(f.kernel), true
		}
		if err == nil {
			entries = append(entries, entry{f.image.Folder(f.kernel) + "/" + digest, code})
		}
	}
	if !changed {
		return nil
	}
	return writeArchive(path, entries)
}
