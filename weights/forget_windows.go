package weights

import (
	"unsafe"

	"golang.org/x/sys/windows"
)

// forget drops part of a mapped file from the working set, which is what unlocking pages that are not locked does.
func forget(data []byte) {
	_ = windows.VirtualUnlock(uintptr(unsafe.Pointer(unsafe.SliceData(data))), uintptr(len(data))) // always fails with ERROR_NOT_LOCKED
}
