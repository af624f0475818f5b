package conformance

import (
	"fmt"

	"github.com/reel/reel/ggml"
)

// largeCases have the sizes of real jobs. Their inputs repeat a prime number of random rows on the device, so
// that an offset that wraps at a power of two lands on other values.
func largeCases() (c cases) {
	const period = 1009
	const times = 1<<31/128/period + 1 // rows of 128 then hold over 2^31 values
	rows := func(r *random) tensor { return r.between(ggml.BF16, -1, 1, period, 128).Repeat(0, times) }

	c.add("repeat past 2^32 bytes", func(r *random) tensor { return r.bits(ggml.F8E4M3, period).Repeat(0, 1<<32/period+9) })
	c.add("transpose past 2^31", func(r *random) tensor {
		return r.bits(ggml.F8E4M3, period, 128).Repeat(0, times).Reshape(-1, 8, 16).Permute(0, 2, 1)
	})
	c.add("rows past 2^31", func(r *random) tensor { return rows(r).Rows(r.index(64, period*times)) })
	c.add("dequantize past 2^31", func(r *random) tensor {
		return r.weight(ggml.Q4_K, period, 256).Rows(r.index(period, period).Repeat(0, times/2+1)).Cast(ggml.BF16)
	})
	c.add("map past 2^31", func(r *random) tensor { return rows(r).Mul(r.f32(128)).Cast(ggml.BF16) })
	c.add("norm past 2^31", func(r *random) tensor { return rows(r).RMSNorm(1e-6).Cast(ggml.BF16) })
	c.add("mean past 2^31", func(r *random) tensor { return rows(r).Mean() })
	c.add("condense past 2^31", func(r *random) tensor { return rows(r).Reshape(-1, period, 128).Condense() })
	c.add("mean of long rows", func(r *random) tensor {
		return r.between(ggml.F32, 0, 1, 4, period).Repeat(1, 4<<20/period).Mean()
	})
	c.add("rope past 2^31", func(r *random) tensor {
		return rows(r).Reshape(times, period, 128).RoPE(r.f32(times, 1, 64), r.f32(times, 1, 64)).Cast(ggml.BF16)
	})
	c.add("filter past 2^31", func(r *random) tensor {
		return rows(r).Filter(r.f32(3), ggml.Rate{Up: 1, Down: 1, Before: 1}).Cast(ggml.BF16)
	})
	c.add("matmul from past 2^31", func(r *random) tensor { return rows(r).MatMul(r.f32(8, 128)) })
	c.add("matmul to past 2^31", func(r *random) tensor {
		return r.f32(period, 8).Repeat(0, times).MatMul(r.f32(128, 8)).Cast(ggml.BF16)
	})
	c.add("conv past 2^31", func(r *random) tensor {
		return rows(r).Reshape(times, period, 1, 128).Conv(r.f32(8, 2, 1, 1, 128), ggml.Window{After: [3]int{1}})
	})
	c.add("attention of 66,000 heads", func(r *random) tensor {
		return ggml.Attention(r.f32(2, 66000, 16), r.f32(3, 66000, 16), r.f32(3, 66000, 16), ggml.AttentionOptions{})
	})

	c.add("feed-forward matmul of 6144 tokens", func(r *random) tensor {
		return r.f32(period, 4096).Repeat(0, 7).Slice(0, 0, 6144).MatMul(r.weight(ggml.Q4_K, 4096, 4096)).GELU()
	})
	c.add("matmul with an odd number of rows of tiles", func(r *random) tensor {
		return r.f32(4128, 256).MatMul(r.f32(3840, 256)).Autocast().Slice(0, 4094, 4128).Copy()
	})
	for _, s := range [][2]int{{4102, 1536}, {2400, 3328}, {100, 9000}} {
		c.add(fmt.Sprint("matmul whose every tile counts ", s), func(r *random) tensor {
			return r.between(ggml.BF16, 0, 1, s[0], 128).MatMul(r.between(ggml.BF16, 0, 1, s[1], 128)).Autocast().Mean()
		})
	}
	c.add("matmul of one round of narrow tiles", func(r *random) tensor {
		return r.f32(1024, 256).MatMul(r.f32(1280, 256)).Add(r.f32(1280)).Autocast().Slice(0, 96, 160).Copy()
	})
	c.add("attention of 6144 tokens", func(r *random) tensor {
		return ggml.Attention(r.between(ggml.F32, -4, 4, 6144, 8, 128), r.f32(6144, 8, 128), r.f32(6144, 8, 128), ggml.AttentionOptions{})
	})
	c.addInt8("of 6144 tokens", func(r *random) tensor { return r.attend(6144, 6144, 8, 8, 128, ggml.AttentionOptions{}) })
	c.add("conv of the decoder's last stage", func(r *random) tensor {
		window := ggml.Window{Before: [3]int{1, 1, 1}, After: [3]int{1, 1, 1}, RepeatFrames: true}
		return r.f32(5, 128, 192, 128).Conv(r.weight(ggml.BF16, 128, 3, 3, 3, 128), window)
	})
	c.add("conv of the decoder's middle stage", func(r *random) tensor {
		window := ggml.Window{Before: [3]int{1, 1, 1}, After: [3]int{1, 1, 1}, RepeatFrames: true}
		x := r.f32(3, 68, 60, 256).Autocast()
		return x.Conv(r.weight(ggml.BF16, 256, 3, 3, 3, 256), window).Add(x).Autocast()
	})
	return append(c, largeRunCases()...)
}
