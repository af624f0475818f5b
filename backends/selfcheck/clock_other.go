//go:build !windows

package selfcheck

import "time"

// startClock gives a function that tells the time since.
var startClock = func() func() time.Duration {
	start := time.Now()
	return func() time.Duration { return time.Since(start) }
}
