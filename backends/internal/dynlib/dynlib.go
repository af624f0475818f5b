// Package dynlib calls drivers that are opened at run time, without cgo.
package dynlib

import (
	"fmt"
	"reflect"
	"unsafe"

	"github.com/ebitengine/purego"
)

// Func is a C function that takes and returns integers or pointers.
type Func struct {
	Name    string
	Address uintptr // 0 if the driver lacks it
}

// Call passes the arguments on. A pointer converted to uintptr in the argument list stays valid for the call.
//
//go:uintptrescapes
func (f Func) Call(args ...uintptr) uintptr {
	result, _, _ := purego.SyscallN(f.Address, args...)
	return result
}

// Library is an open shared library. It is never closed, because drivers do not survive being unloaded.
type Library uintptr

// Open opens the first of the names that loads. Its error is that of the first name.
func Open(names ...string) (Library, error) {
	var first error
	for _, name := range names {
		library, err := open(name)
		if err == nil {
			return library, nil
		}
		if first == nil {
			first = err
		}
	}
	return 0, OpenError{first}
}

// OpenError says that a library is not installed, or does not load.
type OpenError struct{ error }

// Bind sets each field of a struct of Funcs to the function that its name, after the prefix, names in lookup.
// A field's `c` tag gives another name. Fields tagged `optional:"true"` may stay without an address.
func Bind(funcs any, prefix string, lookup func(name string) uintptr) error {
	for field, value := range reflect.ValueOf(funcs).Elem().Fields() {
		f := Func{Name: prefix + field.Name}
		if name, ok := field.Tag.Lookup("c"); ok {
			f.Name = name
		}
		f.Address = lookup(f.Name)
		if f.Address == 0 && field.Tag.Get("optional") == "" {
			return fmt.Errorf("the driver lacks %s; update it", f.Name)
		}
		value.Set(reflect.ValueOf(f))
	}
	return nil
}

// Text is the NUL-terminated string at the start of a buffer.
func Text(buffer []byte) string {
	for i, c := range buffer {
		if c == 0 {
			return string(buffer[:i])
		}
	}
	return string(buffer)
}

// TextAt is the NUL-terminated string that a driver points to.
func TextAt(p *byte) string {
	n := 0
	for p != nil && *(*byte)(unsafe.Add(unsafe.Pointer(p), n)) != 0 {
		n++
	}
	return string(unsafe.Slice(p, n))
}

// CString copies text and ends it with a NUL.
func CString(text string) *byte { return &[]byte(text + "\x00")[0] }

// Pointer is an address in a driver's memory, which Go's collector has nothing to do with.
func Pointer(address uintptr) unsafe.Pointer { return *(*unsafe.Pointer)(unsafe.Pointer(&address)) }
