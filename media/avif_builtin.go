//go:build nodynamic

package media

import "github.com/gen2brain/avif"

// Without its tag nodynamic, this library loads the system's libavif whenever the program starts. A build without the
// tag therefore leaves it out, and AVIF goes through ffmpeg as HEIC does.
func init() { decodeAVIF = avif.Decode }
