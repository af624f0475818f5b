package dynlib

import (
	"fmt"

	"golang.org/x/sys/windows"
)

// open leaves the working folder out of the search, where anyone could have put a file of that name.
func open(name string) (Library, error) {
	handle, err := windows.LoadLibraryEx(name, 0, windows.LOAD_LIBRARY_SEARCH_DEFAULT_DIRS)
	if err != nil {
		return 0, fmt.Errorf("%s: %w", name, err)
	}
	return Library(handle), nil
}

// Lookup is the address of a function, or 0.
func (l Library) Lookup(name string) uintptr {
	address, _ := windows.GetProcAddress(windows.Handle(l), name)
	return address
}
