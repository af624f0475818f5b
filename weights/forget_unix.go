//go:build unix

package weights

import (
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// forget drops the pages that lie wholly in part of a mapped file. They stay in the system's cache while that has
// room, and come back when they are read.
func forget(data []byte) {
	page := uintptr(os.Getpagesize())
	start := -uintptr(unsafe.Pointer(unsafe.SliceData(data))) % page
	if uintptr(len(data)) >= start+page {
		_ = unix.Madvise(data[start:][:(uintptr(len(data))-start)/page*page], unix.MADV_DONTNEED) // only advice
	}
}
