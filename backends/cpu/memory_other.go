//go:build !linux

package cpu

import "math"

// availableMemory states no limit: Windows and macOS grow their swap files, and refuse a mapping they cannot back.
func availableMemory() (int, error) { return math.MaxInt, nil }
