package weights

import (
	"unsafe"

	"golang.org/x/sys/windows"
)

// Read goes through the mapping, because Windows lets only one thread at a time read from a file's handle.
func (f mappedFiles) Read(to, part []byte) error {
	copy(to, part)
	f.Forget(part)
	return nil
}

// Forget drops part of a mapped file from the working set, which is what unlocking pages that are not locked does.
func (mappedFiles) Forget(data []byte) {
	_ = windows.VirtualUnlock(uintptr(unsafe.Pointer(unsafe.SliceData(data))), uintptr(len(data))) // always fails with ERROR_NOT_LOCKED
}
