//go:build !linux

package cpu

import "math"

// FreeMemory states no limit: Windows and macOS grow their swap files, and refuse a mapping they cannot back.
func (*Backend) FreeMemory() (int, error) { return math.MaxInt, nil }
