package blocks

import (
	"encoding/binary"
	"math"

	"github.com/reel/reel/ggml"
)

// Quantizable lists the types that Quantize writes.
func Quantizable() []ggml.Type {
	return []ggml.Type{ggml.F32, ggml.F16, ggml.BF16, ggml.Q8_0, ggml.Q6_K, ggml.Q5_K, ggml.Q4_K, ggml.Q4_0}
}

// Quantize stores src in a Quantizable type, with len(src) a multiple of BlockValues. It looks for the least squared
// error. It reports false, and leaves dst unusable, if a value is not finite or is too large for the type.
func Quantize(t ggml.Type, dst []byte, src []float32) bool {
	if t != ggml.F32 && len(src) > 0 && !(math.Abs(float64(farthest(src))) < limit(t)) {
		return false
	}
	if !t.Quantized() {
		t.Encode(dst, src)
		return true
	}
	n := t.BlockValues()
	for at := 0; at < len(src); at += n {
		block, values := dst[t.Bytes(at):t.Bytes(at+n)], src[at:at+n]
		clear(block)
		switch t {
		case ggml.Q8_0:
			quantizeSmall(block, ggml.Reinterpret[int8](block[2:]), values, -127, 127, 0, -1, -2)
		case ggml.Q4_0:
			quantizeQ40(block, values)
		case ggml.Q4_K:
			quantizeQ4K(block, block[16:], nil, values, 15)
		case ggml.Q5_K:
			quantizeQ4K(block, block[48:], block[16:48], values, 31)
		case ggml.Q6_K:
			quantizeQ6K(block, values)
		default:
			panic("blocks: cannot quantize to " + t.String())
		}
	}
	return true
}

// limit is the magnitude from which values would round to infinity or, with room to spare, their F16 scales would.
func limit(t ggml.Type) float64 {
	switch t {
	case ggml.BF16:
		return 0x1.ffp127
	case ggml.F16:
		return 65520
	}
	return 4 * 65504
}

// putHalf stores a scale as F16 and returns what is read back.
func putHalf(b []byte, scale float32) float32 {
	binary.LittleEndian.PutUint16(b, ggml.ToF16(scale))
	return half(b, 0)
}

// putUnit is putHalf for a block's super-scale, the unit of its groups' scales. Those of small weights fall among F16's coarse subnormal
// numbers, where rounding down would clip the largest values.
func putUnit(b []byte, unit float32) float32 {
	if size := math.Abs(float64(unit)); size < 0x1p-14 {
		unit = float32(math.Copysign(math.Ceil(size*0x1p24)*0x1p-24, float64(unit)))
	}
	return putHalf(b, unit)
}

// below is the lower of the two multiples of a unit, from low to high, that lie nearest to a value.
func below(value, unit float32, low, high int) int {
	if unit == 0 {
		return 0
	}
	return int(min(max(math.Floor(float64(value/unit)), float64(low)), float64(high-1)))
}

// quantizeSmall finds the scale and levels of a block of 32. The plain choice, which puts the farthest value on the
// lowest level, competes too: weights that were trained for the type lie exactly on it.
func quantizeSmall(block []byte, levels []int8, values []float32, low, high int32, tries ...float32) {
	s := newSearch(levels, values)
	for _, scale := range [...]float32{farthest(values) / float32(low), fitSigned(levels, values, low, high, tries...).scale} {
		s.try(grid{putUnit(block, scale), 0, low, high})
	}
	putHalf(block, s.best.scale)
	s.best.round(levels, values)
}

func quantizeQ40(block []byte, values []float32) {
	var levels [32]int8
	quantizeSmall(block, levels[:], values, -8, 7, 0, 0.5, -0.5)
	for i := range 16 {
		block[2+i] = byte(levels[i]+8) | byte(levels[i+16]+8)<<4
	}
}

// quantizeQ4K writes the layout that Unpacked.q4k reads. Each group's best grid is found first, then the units, then the
// best of the four grids around it that the units allow.
func quantizeQ4K(block, nibbles, fifth []byte, values []float32, high int32) {
	var levels [32]int8
	var free [8]grid
	var means [8]float32
	var widest, lowest float32
	for j := range free {
		free[j], means[j] = fitOffset(levels[:], values[32*j:][:32], high)
		widest, lowest = max(widest, free[j].scale), min(lowest, free[j].offset)
	}
	scaleUnit, offsetUnit := putUnit(block, widest/63), -putUnit(block[2:], -lowest/63)
	for j, g := range free {
		var scaleCode, offsetCode byte
		s := newSearch(levels[:], values[32*j:][:32])
		first := below(g.scale, scaleUnit, 0, 63)
		for _, a := range [...]int{first, first + 1} {
			scale := scaleUnit * float32(a)
			nearest := below(g.offset+(g.scale-scale)*means[j], offsetUnit, 0, 63) // the grid turns about its middle
			for _, b := range [...]int{nearest, nearest + 1} {
				better := s.try(grid{scale, offsetUnit * float32(b), 0, high})
				if better {
					scaleCode, offsetCode = byte(a), byte(b)
				}
			}
		}
		codes := block[4:16]
		if j < 4 {
			codes[j], codes[j+4] = scaleCode, offsetCode
		} else {
			codes[j+4] = scaleCode&15 | offsetCode<<4
			codes[j-4] |= scaleCode >> 4 << 6
			codes[j] |= offsetCode >> 4 << 6
		}
		s.best.round(levels[:], s.values)
		for i, level := range levels {
			nibbles[j/2*32+i] |= byte(level) & 15 << (j % 2 * 4)
			if fifth != nil {
				fifth[i] |= byte(level) >> 4 << j
			}
		}
	}
}

// quantizeQ6K writes the layout that Unpacked.q6k reads, in the same three steps.
func quantizeQ6K(block []byte, values []float32) {
	var levels [16]int8
	var free [16]float32
	for j := range free {
		free[j] = fitSigned(levels[:], values[16*j:][:16], -32, 31, 0, 0.4, -0.4, -0.8, -1.2, -1.6, -2, -2.5, -3, -3.5, -4).scale
	}
	unit := putUnit(block[208:], farthest(free[:])/-128)
	for j, scale := range free {
		s := newSearch(levels[:], values[16*j:][:16])
		first := below(scale, unit, -128, 127)
		for _, code := range [...]int{first, first + 1} {
			better := s.try(grid{unit * float32(code), 0, -32, 31})
			if better {
				block[192+j] = byte(code)
			}
		}
		s.best.round(levels[:], s.values)
		for k, level := range levels {
			i, bits := 16*j+k, byte(level+32)
			block[i>>7<<6+i&63] |= bits & 15 << (i >> 6 & 1 * 4)
			block[128+i>>7<<5+i&31] |= bits >> 4 << (i >> 5 & 3 * 2)
		}
	}
}
