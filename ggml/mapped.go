package ggml

import (
	"errors"
	"runtime/debug"
)

// ErrUnreadable says that the system could not deliver a page of a mapped file.
var ErrUnreadable = errors.New("a model file has shrunk while in use, or its disk has failed")

// MappedFiles keeps the pages of mapped weights out of the process.
type MappedFiles interface {
	// Read copies a part without leaving it mapped. Its error wraps ErrUnreadable, or it panics as ReadMapped expects.
	Read(to, part []byte) error
	// Forget drops a part from the process's memory, until it is used again.
	Forget(part []byte)
}

// ReadMapped runs a function that reads weights. A lost page, which would end the process, ends only the function.
// It does not cover the goroutines that the function starts.
func ReadMapped(read func()) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		switch r := recover().(type) {
		case nil:
		case interface{ Addr() uintptr }:
			err = ErrUnreadable
		default:
			panic(r)
		}
	}()
	read()
	return nil
}
