//go:build !windows

package dynlib

import (
	"runtime"

	"github.com/ebitengine/purego"
)

func open(name string) (Library, error) {
	runtime.LockOSThread() // dlerror has the reason only on the thread that failed
	defer runtime.UnlockOSThread()
	handle, err := purego.Dlopen(name, purego.RTLD_NOW|purego.RTLD_LOCAL)
	return Library(handle), err
}

// Lookup is the address of a function, or 0.
func (l Library) Lookup(name string) uintptr {
	address, _ := purego.Dlsym(uintptr(l), name)
	return address
}
