//go:build libreel

// Libreel is reel as a C library, which reel.h documents. It is the only package that uses cgo; make lib builds it.
package main

// #cgo LDFLAGS: -pthread
// #include "bridge.h"
import "C"

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"unsafe"

	"github.com/reel/reel/internal/options"
	"github.com/reel/reel/jobs"
	"github.com/reel/reel/pipeline"
)

func main() {}

//export reel_version
func reel_version() C.int { return C.REEL_VERSION }

//export reel_error
func reel_error() *C.const_char { return C.reel_internal_message() }

// codes are in the order of the program's exit codes, since an error may be of several kinds.
var codes = []struct {
	kind error
	code C.int
}{
	{context.Canceled, C.REEL_CANCELLED}, {pipeline.ErrRequest, C.REEL_ERROR_REQUEST}, {pipeline.ErrClosed, C.REEL_ERROR_REQUEST},
	{pipeline.ErrModel, C.REEL_ERROR_MODEL}, {pipeline.ErrOutput, C.REEL_ERROR_OUTPUT}, {pipeline.ErrOutOfMemory, C.REEL_ERROR_MEMORY},
	{pipeline.ErrDevice, C.REEL_ERROR_DEVICE}, {pipeline.ErrNotFinite, C.REEL_ERROR_NOT_FINITE}, {pipeline.ErrSoundLost, C.REEL_ERROR_SOUND_LOST},
}

// status runs the body of an exported function and returns its code. It recovers, since a panic would end the host.
func status(work func() error) (code C.int) {
	defer func() {
		if cause := recover(); cause != nil {
			code = report(fmt.Errorf("a fault in reel: %v", cause))
		}
	}()
	if err := work(); err != nil {
		return report(err)
	}
	return C.REEL_OK
}

// report stores the message for reel_error and returns the code. An exported function stays on its caller's thread.
func report(err error) C.int {
	text := err.Error()
	if part, ok := errors.AsType[*pipeline.PartError](err); ok {
		text += fmt.Sprintf("; see the option %q", options.ForPart(part.Part).Name)
	}
	message := unsafe.Slice((*byte)(unsafe.Pointer(C.reel_internal_message())), C.message_size)
	copy(message, terminated(text[:min(len(text), len(message)-1)]))
	for _, c := range codes {
		if errors.Is(err, c.kind) {
			return c.code
		}
	}
	return C.REEL_ERROR_OTHER
}

// terminated returns text as valid UTF-8 with a final NUL. It adds no other byte, so the text still fits its buffer.
func terminated(text string) []byte {
	return append([]byte(strings.ToValidUTF8(strings.ReplaceAll(text, "\x00", " "), "?")), 0)
}

// temporaryCString is in Go memory, so it is valid only during the C call that gets it.
func temporaryCString(text string) *C.char { return (*C.char)(unsafe.Pointer(&terminated(text)[0])) }

var errNull = jobs.Refusef("a pointer is NULL")
