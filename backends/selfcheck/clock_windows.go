package selfcheck

import (
	"time"
	"unsafe"

	"golang.org/x/sys/windows"
)

var (
	kernel32  = windows.NewLazySystemDLL("kernel32.dll")
	counter   = kernel32.NewProc("QueryPerformanceCounter")
	frequency = kernel32.NewProc("QueryPerformanceFrequency")
)

func query(function *windows.LazyProc) (value int64) {
	_, _, _ = function.Call(uintptr(unsafe.Pointer(&value))) // neither fails since Windows XP
	return value
}

// startClock gives a function that tells the time since. Go's own clock moves in ticks of up to 16 ms here, which is
// longer than a timed run.
var startClock = func() func() time.Duration {
	perSecond, start := query(frequency), query(counter)
	return func() time.Duration {
		return time.Duration(float64(query(counter)-start) / float64(perSecond) * float64(time.Second))
	}
}
