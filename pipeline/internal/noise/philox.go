package noise

import (
	"math"
	"math/bits"
	"sync"
)

// counted is the source of stable-diffusion.cpp, which imitates PyTorch's on CUDA.
type counted struct {
	seed  uint64
	draws uint32
}

func (c *counted) Normal(n int) []float32 {
	c.draws++
	return draw(c.seed, c.draws-1, n)
}

// draw is one of the draws of a seed. Each value depends only on its position, through the Philox 4x32-10
// generator of Salmon et al. (2011) and the Box-Muller transform.
func draw(seed uint64, number uint32, n int) []float32 {
	values := make([]float32, n)
	const partValues = 1 << 15 // about a millisecond's worth
	var parts sync.WaitGroup
	for start := 0; start < n; start += partValues {
		parts.Go(func() {
			for i := start; i < min(start+partValues, n); i++ {
				words := philox([4]uint32{number, 0, uint32(i), 0}, [2]uint32{uint32(seed), uint32(seed >> 32)})
				radius, turn := (float64(words[0])+0.5)/(1<<32), (float64(words[1])+0.5)/(1<<32)
				values[i] = float32(math.Sqrt(-2*math.Log(radius)) * math.Sin(2*math.Pi*turn))
			}
		})
	}
	parts.Wait()
	return values
}

func philox(counter [4]uint32, key [2]uint32) [4]uint32 {
	for range 10 {
		high0, low0 := bits.Mul32(0xd2511f53, counter[0])
		high1, low1 := bits.Mul32(0xcd9e8d57, counter[2])
		counter = [4]uint32{high1 ^ counter[1] ^ key[0], low1, high0 ^ counter[3] ^ key[1], low0}
		key = [2]uint32{key[0] + 0x9e3779b9, key[1] + 0xbb67ae85}
	}
	return counter
}
