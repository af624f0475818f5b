package shaders

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
)

// Fingerprint changes whenever a kernel does. It reads the images' digests, which is quicker than expanding the sources.
func Fingerprint() string {
	paths, _ := fs.Glob(files, "compiled/*/digests.txt") // the pattern is valid
	hash := sha256.New()
	for _, path := range append(paths, "opencl/prelude.h") {
		content, _ := files.ReadFile(path) // it is embedded
		hash.Write(content)
	}
	return fmt.Sprintf("%x", hash.Sum(nil)[:8])
}
