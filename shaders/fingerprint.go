package shaders

import (
	"fmt"
	"hash/crc32"
	"io/fs"
	"sync"
)

// Fingerprint changes whenever a kernel does. It reads the compiled code, which is quicker than expanding the sources.
var Fingerprint = sync.OnceValue(func() string {
	paths, _ := fs.Glob(files, "compiled/*/*") // the pattern is valid
	hash := crc32.NewIEEE()
	for _, path := range append(paths, "opencl/prelude.h") {
		content, _ := files.ReadFile(path) // it is embedded
		hash.Write(content)
	}
	return fmt.Sprintf("%08x", hash.Sum32())
})
