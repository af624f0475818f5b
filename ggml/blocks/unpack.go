package blocks

import (
	"encoding/binary"

	"github.com/reel/reel/ggml"
)

// UnpackedValues is the number of values that an Unpacked holds.
const UnpackedValues = 256

// Unpacked is the form that all quantized types share once their bits are sorted out:
// value i is Scale[i/16]·Level[i] + Offset[i/16], with Level read as a signed byte.
// The CPU kernels depend on the order of the fields.
type Unpacked struct {
	Level         [UnpackedValues]byte
	Scale, Offset [UnpackedValues / 16]float32
}

// Expand computes the first len(dst) values.
func (u *Unpacked) Expand(dst []float32) {
	for i := range dst {
		dst[i] = u.Scale[i/16]*float32(int8(u.Level[i])) + u.Offset[i/16]
	}
}

// Unpack fills u from whole blocks of a quantized type, UnpackedValues at most.
func Unpack(t ggml.Type, u *Unpacked, src []byte) {
	switch t {
	case ggml.Q2_K:
		u.q2k(src)
	case ggml.Q3_K:
		u.q3k(src)
	case ggml.Q4_K:
		u.q4k(src, src[16:], noBits[:])
	case ggml.Q5_K:
		u.q4k(src, src[48:], src[16:])
	case ggml.Q6_K:
		u.q6k(src)
	case ggml.IQ4_XS:
		u.iq4xs(src)
	case ggml.IQ1_S:
		u.iq1s(src)
	case ggml.IQ1_M:
		u.iq1m(src)
	case ggml.IQ2_XXS:
		u.iq2xxs(src)
	case ggml.IQ2_XS:
		u.iq2xs(src)
	case ggml.IQ2_S:
		u.iq2s(src)
	case ggml.IQ3_XXS:
		u.iq3xxs(src)
	case ggml.IQ3_S:
		u.iq3s(src)
	case ggml.TQ1_0:
		u.tq10(src)
	case ggml.TQ2_0:
		u.tq20(src)
	case ggml.F4E2M1:
		u.e2m1(src)
	default:
		u.shortBlocks(t, src)
	}
}

// shortBlocks unpacks the types of which several blocks fill an Unpacked.
func (u *Unpacked) shortBlocks(t ggml.Type, src []byte) {
	values := t.BlockValues()
	size := t.Bytes(values)
	for block := range len(src) / size {
		b := src[block*size:][:size]
		switch t {
		case ggml.MXFP4:
			u.mxfp4(block*values, b)
		case ggml.NVFP4:
			u.nvfp4(block*values, b)
		case ggml.Q1_0:
			u.q10(block*values, b)
		case ggml.Q2_0:
			u.q20(block*values, b)
		default:
			u.smallBlock(t, block, b)
		}
	}
}

// The loops below work on eight levels at a time, one in each byte of a word.
const eachByte = 0x0101010101010101

var noBits [32]byte

func word(b []byte, at int) uint64 { return binary.LittleEndian.Uint64(b[at:]) }

func half(b []byte, at int) float32 { return ggml.FromF16(binary.LittleEndian.Uint16(b[at:])) }

// put stores eight levels less a bias, without a borrow between them.
func (u *Unpacked) put(at int, levels, bias uint64) {
	const signs = 0x80 * eachByte
	binary.LittleEndian.PutUint64(u.Level[at:], (levels|signs-bias*eachByte)^signs)
}

// scale32 sets the scale and offset of the 32 values that start at 32·block.
func (u *Unpacked) scale32(block int, scale, offset float32) {
	u.Scale[2*block], u.Scale[2*block+1] = scale, scale
	u.Offset[2*block], u.Offset[2*block+1] = offset, offset
}

// smallBlock unpacks the types with 32 values a block: a scale, perhaps a minimum, perhaps a fifth bit for
// each value, and 16 bytes whose low nibbles come first.
func (u *Unpacked) smallBlock(t ggml.Type, block int, b []byte) {
	var offset float32
	var fifth, bias uint64
	switch t {
	case ggml.Q4_0:
		bias = 8
	case ggml.Q4_1:
		offset = half(b, 2)
	case ggml.Q5_0:
		fifth, bias = uint64(binary.LittleEndian.Uint32(b[2:])), 16
	case ggml.Q5_1:
		fifth, offset = uint64(binary.LittleEndian.Uint32(b[4:])), half(b, 2)
	}
	u.scale32(block, half(b, 0), offset)
	switch t {
	case ggml.Q8_0:
		copy(u.Level[32*block:], b[2:])
	case ggml.IQ4_NL:
		u.nonLinear(32*block, b[2:])
	default:
		for i := 0; i < 32; i += 8 {
			low := word(b, len(b)-16+i%16) >> (i / 16 * 4) & (15 * eachByte)
			u.put(32*block+i, low|spreadBits(byte(fifth>>i))<<4, bias)
		}
	}
}

var nonLinearLevels = [16]int8{-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113}

func (u *Unpacked) nonLinear(at int, nibbles []byte) {
	levels := u.Level[at:][:32]
	for i, pair := range nibbles[:16] {
		levels[i], levels[i+16] = byte(nonLinearLevels[pair&15]), byte(nonLinearLevels[pair>>4])
	}
}

// iq4xs: scale, 8 x 2 high scale bits, 8 x 4 low scale bits, 128 bytes of nibbles.
func (u *Unpacked) iq4xs(b []byte) {
	d, high := half(b, 0), int(binary.LittleEndian.Uint16(b[2:]))
	for j := range 8 {
		scale := int(b[4+j/2]>>(j%2*4)&15) | high>>(2*j)&3<<4
		u.scale32(j, d*float32(scale-32), 0)
		u.nonLinear(32*j, b[8+16*j:])
	}
}

// twoBits reads the levels that start at i from 64 bytes in which each run of 32 bytes holds 128 values.
func twoBits(b []byte, i int) uint64 {
	return word(b, i>>7<<5+i&31) >> (i >> 5 & 3 * 2) & (3 * eachByte)
}

// q2k: 16 bytes of scale and minimum nibbles, 64 bytes of levels, two super-scales.
func (u *Unpacked) q2k(b []byte) {
	d, dmin := half(b, 80), half(b, 82)
	for j, pair := range b[:16] {
		u.Scale[j], u.Offset[j] = d*float32(pair&15), -dmin*float32(pair>>4)
	}
	for i := 0; i < 256; i += 8 {
		u.put(i, twoBits(b[16:], i), 0)
	}
}

// q3k: 32 bytes of third bits, 64 bytes of low bits, 16 x 6 scale bits, a super-scale.
func (u *Unpacked) q3k(b []byte) {
	d := half(b, 108)
	for j := range 16 {
		scale := b[96+j%8]>>(j/8*4)&15 | b[104+j%4]>>(j/4*2)&3<<4
		u.Scale[j], u.Offset[j] = d*float32(int(scale)-32), 0
	}
	for i := 0; i < 256; i += 8 {
		u.put(i, twoBits(b[32:], i)|word(b, i&31)>>(i>>5)&eachByte<<2, 4)
	}
}

// q4k serves Q4_K and Q5_K: two super-scales, 8 x 6 bits each of scale and minimum, then the levels.
func (u *Unpacked) q4k(b, nibbles, fifth []byte) {
	d, dmin, s := half(b, 0), half(b, 2), b[4:16]
	for j := range 4 {
		u.scale32(j, d*float32(s[j]&63), -dmin*float32(s[j+4]&63))
		u.scale32(j+4, d*float32(s[j+8]&15|s[j]>>6<<4), -dmin*float32(s[j+8]>>4|s[j+4]>>6<<4))
	}
	for i := 0; i < 32; i += 8 {
		high := word(fifth, i)
		for j := range 4 {
			low := word(nibbles, 32*j+i)
			u.put(64*j+i, low&(15*eachByte)|high&eachByte<<4, 0)
			u.put(64*j+32+i, low>>4&(15*eachByte)|high&(2*eachByte)<<3, 0)
			high >>= 2
		}
	}
}

// q6k: 128 bytes of low nibbles, 64 bytes of high bits, 16 signed scales, a super-scale.
func (u *Unpacked) q6k(b []byte) {
	d := half(b, 208)
	for j, scale := range b[192:208] {
		u.Scale[j], u.Offset[j] = d*float32(int8(scale)), 0
	}
	for i := 0; i < 256; i += 8 {
		low := word(b, i>>7<<6+i&63) >> (i >> 6 & 1 * 4) & (15 * eachByte)
		u.put(i, low|twoBits(b[128:], i)<<4, 32)
	}
}
