package conformance

import (
	"fmt"

	"github.com/reel/reel/ggml"
)

// attendNearby makes random operands, with values that overflow F16, and applies neighborhood attention to them.
func (r *random) attendNearby(queries, keys [3]int, heads, size int, n ggml.Neighborhood) tensor {
	q := r.between(ggml.F32, -3, 3, queries[0], queries[1], queries[2], heads, size)
	shape := []int{keys[0], keys[1], keys[2], heads, size}
	return ggml.NeighborhoodAttention(q, r.f32(shape...), r.huge(shape...), n)
}

func neighborhoodCases() (c cases) {
	type grid = [3]int
	for _, s := range []struct {
		queries, keys, window, origin grid
		heads, size                   int
	}{
		{grid{1, 1, 1}, grid{1, 1, 1}, grid{1, 1, 1}, grid{}, 1, 64},
		{grid{5, 9, 11}, grid{5, 9, 11}, grid{3, 7, 7}, grid{}, 2, 64},
		{grid{4, 5, 9}, grid{13, 15, 19}, grid{11, 11, 11}, grid{4, 5, 6}, 1, 64},
		{grid{2, 6, 17}, grid{7, 6, 18}, grid{3, 6, 4}, grid{5, 0, 1}, 3, 24},
		{grid{9, 2, 3}, grid{9, 4, 3}, grid{5, 1, 3}, grid{0, 2, 0}, 2, 7},
	} {
		c.add(fmt.Sprint("neighborhood attention ", s), func(r *random) tensor {
			return r.attendNearby(s.queries, s.keys, s.heads, s.size, ggml.Neighborhood{Window: s.window, Origin: s.origin})
		})
	}
	c.add("neighborhood attention gated and autocast", func(r *random) tensor {
		heads := r.attendNearby(grid{3, 5, 10}, grid{3, 5, 10}, 2, 64, ggml.Neighborhood{Window: grid{3, 3, 5}})
		return heads.Mul(r.f32(3, 5, 10, 2, 1)).Autocast().Copy()
	})
	c.add("neighborhood attention with scores that overflow exp", func(r *random) tensor {
		q, k := r.between(ggml.BF16, 4, 6, 2, 9, 9, 1, 64), r.between(ggml.BF16, -4, -3, 2, 9, 9, 1, 64)
		return ggml.NeighborhoodAttention(q, k, r.f32(2, 9, 9, 1, 64), ggml.Neighborhood{Window: grid{1, 5, 3}})
	})
	return c
}
