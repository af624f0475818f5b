//go:build unix

package weights

import (
	"fmt"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/reel/reel/ggml"
)

// Read asks the file. Faulting gigabytes in and unmapping them is slower, and stalls the process's other threads.
func (f mappedFiles) Read(to, part []byte) error {
	address := func(data []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(data))) }
	for _, m := range f.set.mappings {
		offset := address(part) - address(m.data)
		if offset >= uintptr(len(m.data)) {
			continue
		}
		if _, err := m.file.ReadAt(to[:len(part)], int64(offset)); err != nil {
			return fmt.Errorf("%w: %w", ggml.ErrUnreadable, err)
		}
		return nil
	}
	return ggml.ErrUnreadable // the set is closed
}

// Forget drops the pages that lie wholly in part of a mapped file. They stay in the system's cache while that has
// room, and come back when they are read.
func (mappedFiles) Forget(data []byte) {
	page := uintptr(os.Getpagesize())
	start := -uintptr(unsafe.Pointer(unsafe.SliceData(data))) % page
	if uintptr(len(data)) >= start+page {
		_ = unix.Madvise(data[start:][:(uintptr(len(data))-start)/page*page], unix.MADV_DONTNEED) // only advice
	}
}
