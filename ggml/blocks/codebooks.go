package blocks

import (
	_ "embed"
	"encoding/binary"
	"math/bits"
	"sync"

	"github.com/reel/reel/ggml"
)

// Codebooks has the lattice points that the IQ1, IQ2 and IQ3 types index, as ggml defines them (MIT license,
// copyright The ggml authors). An entry is 16 bits: eight digits of two bits, or for IQ3 four digits of three bits,
// lowest first. A digit picks one of the type's magnitudes.
//
//go:embed codebooks.bin
var Codebooks string

// codebook is one type's range of the entries in Codebooks.
type codebook struct {
	start, entries int
	magnitudes     []int8
}

var (
	iq1Magnitudes = []int8{-8, 0, 8} // in eighths, to leave room for the shift of an eighth
	iq2Magnitudes = []int8{8, 25, 43}

	codebooks = map[ggml.Type]codebook{
		ggml.IQ2_XXS: {0, 256, iq2Magnitudes},
		ggml.IQ2_XS:  {256, 512, iq2Magnitudes},
		ggml.IQ2_S:   {768, 1024, iq2Magnitudes},
		ggml.IQ3_XXS: {1792, 256, []int8{4, 12, 20, 28, 36, 44, 52, 62}},
		ggml.IQ3_S:   {2048, 512, []int8{1, 3, 5, 7, 9, 11, 13, 15}},
		ggml.IQ1_S:   {2560, 2048, iq1Magnitudes},
		ggml.IQ1_M:   {2560, 2048, iq1Magnitudes},
	}
)

// CodebookStart is the type's first entry in Codebooks, if it uses them.
func CodebookStart(t ggml.Type) (start int, ok bool) {
	book, ok := codebooks[t]
	return book.start, ok
}

// latticePoints has each type's entries with their magnitudes looked up, one in each byte of a word.
var latticePoints = sync.OnceValue(func() [][]uint64 {
	points := make([][]uint64, len(ggml.Types()))
	for t, book := range codebooks {
		digitBits := bits.Len(uint(len(book.magnitudes) - 1))
		digits := 8
		if digitBits == 3 {
			digits = 4
		}
		points[t] = make([]uint64, book.entries)
		for i := range points[t] {
			at := 2 * (book.start + i)
			entry := int(Codebooks[at]) | int(Codebooks[at+1])<<8
			for d := range digits {
				digit := entry >> (d * digitBits) & (1<<digitBits - 1)
				points[t][i] |= uint64(byte(book.magnitudes[digit])) << (8 * d)
			}
		}
	}
	return points
})

// spreadBits moves bit j of a byte to the lowest bit of byte j of a word.
func spreadBits(b byte) uint64 {
	// Byte j keeps bit j of the eight; adding 0x7f carries any set bit to the top of its byte.
	return ((uint64(b)*eachByte)&0x8040201008040201 + 0x7f*eachByte) >> 7 & eachByte
}

// putSigned stores eight positive levels, negating level j if bit j of signs is set.
func (u *Unpacked) putSigned(at int, levels uint64, signs byte) {
	negative := spreadBits(signs)
	binary.LittleEndian.PutUint64(u.Level[at:], (levels^negative*0xff)+negative)
}

// evenSigns completes seven sign bits with the eighth, which makes the number of negative values even.
func evenSigns(packed uint32) byte {
	seven := byte(packed & 127)
	return seven | byte(bits.OnesCount8(seven)&1)<<7
}

// iq2xxs: a scale, then for each 32 values four indices and a word of 4 x 7 sign bits and 4 scale bits.
func (u *Unpacked) iq2xxs(b []byte) {
	d, points := half(b, 0), latticePoints()[ggml.IQ2_XXS]
	for j := range 8 {
		group := b[2+8*j:]
		packed := binary.LittleEndian.Uint32(group[4:])
		u.scale32(j, d*(0.5+float32(packed>>28))*0.25, 0)
		for k := range 4 {
			u.putSigned(32*j+8*k, points[group[k]], evenSigns(packed>>(7*k)))
		}
	}
}

// iq2Scales reads the 16 scale nibbles of IQ2_XS and IQ2_S.
func (u *Unpacked) iq2Scales(d float32, nibbles []byte) {
	for j := range 16 {
		u.Scale[j] = d * (0.5 + float32(nibbles[j/2]>>(j%2*4)&15)) * 0.25
		u.Offset[j] = 0
	}
}

// iq2xs: a scale, for each 8 values 9 index bits and 7 sign bits, then the scale nibbles.
func (u *Unpacked) iq2xs(b []byte) {
	u.iq2Scales(half(b, 0), b[66:])
	points := latticePoints()[ggml.IQ2_XS]
	for k := range 32 {
		packed := uint32(binary.LittleEndian.Uint16(b[2+2*k:]))
		u.putSigned(8*k, points[packed&511], evenSigns(packed>>9))
	}
}

// iq2s: a scale, 32 low index bytes, 32 sign bytes, 32 x 2 high index bits, then the scale nibbles.
func (u *Unpacked) iq2s(b []byte) {
	u.iq2Scales(half(b, 0), b[74:])
	points := latticePoints()[ggml.IQ2_S]
	for k := range 32 {
		high := int(b[66+k/4]>>(k%4*2)) & 3
		u.putSigned(8*k, points[int(b[2+k])|high<<8], b[34+k])
	}
}

// iq3xxs: a scale, an index for each 4 values, then for each 32 values a word of 4 x 7 sign bits and 4 scale bits.
func (u *Unpacked) iq3xxs(b []byte) {
	d, points := half(b, 0), latticePoints()[ggml.IQ3_XXS]
	for j := range 8 {
		packed := binary.LittleEndian.Uint32(b[66+4*j:])
		u.scale32(j, d*(0.5+float32(packed>>28))*0.5, 0)
		for k := range 4 {
			indices := b[2+8*j+2*k:]
			u.putSigned(32*j+8*k, points[indices[0]]|points[indices[1]]<<32, evenSigns(packed>>(7*k)))
		}
	}
}

// iq3s: a scale, 64 low index bytes, 64 high index bits, 32 sign bytes, 8 scale nibbles.
func (u *Unpacked) iq3s(b []byte) {
	d, points := half(b, 0), latticePoints()[ggml.IQ3_S]
	point := func(n int) uint64 { return points[int(b[2+n])|int(b[66+n/8]>>(n%8)&1)<<8] }
	for j := range 8 {
		u.scale32(j, d*float32(1+2*(b[106+j/2]>>(j%2*4)&15)), 0)
	}
	for k := range 32 {
		u.putSigned(8*k, point(2*k)|point(2*k+1)<<32, b[74+k])
	}
}

// putShifted stores eight IQ1 levels, all moved an eighth up or down.
func (u *Unpacked) putShifted(at int, levels uint64, down bool) {
	const signs = 0x80 * eachByte
	if down {
		levels = ((levels ^ signs) - eachByte) ^ signs // biased by 128, no byte borrows from the next
	} else {
		levels |= eachByte // they are multiples of 8
	}
	binary.LittleEndian.PutUint64(u.Level[at:], levels)
}

// iq1s: a scale, 32 low index bytes, then for each 32 values 4 x 3 high index bits, 3 scale bits and the shift's sign.
func (u *Unpacked) iq1s(b []byte) {
	d, points := half(b, 0), latticePoints()[ggml.IQ1_S]
	for j := range 8 {
		packed := int(binary.LittleEndian.Uint16(b[34+2*j:]))
		u.scale32(j, d*float32(2*(packed>>12&7)+1)/8, 0)
		for k := range 4 {
			u.putShifted(32*j+8*k, points[int(b[2+4*j+k])|packed>>(3*k)&7<<8], packed>>15 != 0)
		}
	}
}

// iq1m: 32 low index bytes, 32 nibbles of 3 high index bits and the shift's sign, then four 16-bit words. Each has
// 4 x 3 scale bits, and on top a nibble of the block's F16 scale.
func (u *Unpacked) iq1m(b []byte) {
	scales, points := word(b, 48), latticePoints()[ggml.IQ1_M]
	d := ggml.FromF16(uint16(scales>>12&0xf | scales>>24&0xf0 | scales>>36&0xf00 | scales>>48&0xf000))
	for j := range 16 {
		u.Scale[j] = d * float32(2*(scales>>(j/4*16+j%4*3)&7)+1) / 8
		u.Offset[j] = 0
	}
	for k := range 32 {
		nibble := int(b[32+k/2] >> (k % 2 * 4))
		u.putShifted(8*k, points[int(b[k])|nibble&7<<8], nibble&8 != 0)
	}
}
