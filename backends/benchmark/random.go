package benchmark

import (
	"bytes"
	"math/rand/v2"

	"github.com/reel/reel/ggml"
)

// Random gives values, about as large as scale, in F32, F16, BF16, Q8_0 or a K-quantized type of 4 to 6 bits. Zeros would
// draw less power than real data does, and run faster. The values repeat after a prime number of blocks.
func Random(t ggml.Type, values int, scale float32) []byte {
	const period = 4099
	source := rand.NewChaCha8([32]byte{})
	block := t.Bytes(t.BlockValues())
	pattern := make([]byte, period*block)
	_, _ = source.Read(pattern)
	normal := rand.New(source)
	for at := 0; at < len(pattern); at += block {
		switch t {
		case ggml.Q4_K: // the second scale centers the levels
			ggml.F16.Encode(pattern[at:], []float32{scale / 256, scale / 256 * 7.5})
		case ggml.Q5_K:
			ggml.F16.Encode(pattern[at:], []float32{scale / 512, scale / 512 * 15.5})
		case ggml.Q8_0:
			ggml.F16.Encode(pattern[at:], []float32{scale / 74})
		case ggml.Q6_K:
			ggml.F16.Encode(pattern[at+block-2:], []float32{scale / 1400})
		case ggml.I8: // codes, whose scales lie elsewhere
		default:
			t.Encode(pattern[at:], []float32{scale * float32(normal.NormFloat64())})
		}
	}
	return bytes.Repeat(pattern, t.Bytes(values)/len(pattern)+1)[:t.Bytes(values)]
}
