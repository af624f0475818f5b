package ggml

import "math"

// Decode converts the first len(dst) values of src to float32, for a type that is not Quantized.
func (t Type) Decode(dst []float32, src []byte) {
	src = src[:t.Bytes(len(dst))]
	switch t {
	case F32:
		copy(dst, Reinterpret[float32](src))
	case F16:
		for i, bits := range Reinterpret[uint16](src) {
			dst[i] = FromF16(bits)
		}
	case BF16:
		for i, bits := range Reinterpret[uint16](src) {
			dst[i] = math.Float32frombits(uint32(bits) << 16)
		}
	case F8E4M3:
		for i, bits := range src {
			dst[i] = e4m3[bits]
		}
	case F8E5M2: // the upper half of an F16
		for i, bits := range src {
			dst[i] = FromF16(uint16(bits) << 8)
		}
	case F8E8M0:
		for i, bits := range src {
			dst[i] = FromE8M0(bits)
		}
	case I8:
		for i, level := range src {
			dst[i] = float32(int8(level))
		}
	case I32:
		for i, v := range Reinterpret[int32](src) {
			dst[i] = float32(v)
		}
	default:
		panic("ggml: cannot decode " + t.String() + "; use blocks.Dequantize")
	}
}

// Encode stores src as F32, F16 or BF16, rounding to the nearest even value.
func (t Type) Encode(dst []byte, src []float32) {
	switch t {
	case F32:
		copy(Reinterpret[float32](dst), src)
	case F16:
		halves := Reinterpret[uint16](dst)
		for i, v := range src {
			halves[i] = ToF16(v)
		}
	case BF16:
		halves := Reinterpret[uint16](dst)
		for i, v := range src {
			halves[i] = toBF16(v)
		}
	default:
		panic("ggml: cannot encode " + t.String())
	}
}

// FromF16 upcasts the bits of an F16.
func FromF16(h uint16) float32 {
	sign, rest := uint32(h&0x8000)<<16, uint32(h&0x7fff)
	switch {
	case rest >= 0x7c00:
		return math.Float32frombits(sign | 0x7f800000 | rest<<13)
	case rest < 0x400:
		return math.Float32frombits(sign | math.Float32bits(float32(rest)*0x1p-24))
	}
	return math.Float32frombits(sign | (rest<<13 + (127-15)<<23))
}

// ToF16 rounds to the nearest even F16, and returns its bits.
func ToF16(v float32) uint16 {
	bits := math.Float32bits(v)
	sign, rest := uint16(bits>>16)&0x8000, bits&0x7fffffff
	switch {
	case rest > 0x7f800000:
		return 0x7e00
	case rest >= 0x477ff000: // 65520 and above round to infinity
		return sign | 0x7c00
	case rest < 0x38800000: // below 2^-14 the steps are 2^-24
		return sign | uint16(math.RoundToEven(math.Abs(float64(v))*0x1p24))
	}
	return sign | uint16((rest-(127-15)<<23+0xfff+rest>>13&1)>>13)
}

func toBF16(v float32) uint16 {
	bits := math.Float32bits(v)
	if bits&0x7fffffff > 0x7f800000 {
		return 0x7fc0
	}
	return uint16((bits + 0x7fff + bits>>16&1) >> 16)
}

// FromE8M0 is 2^(bits-127), or a NaN for 255.
func FromE8M0(bits byte) float32 {
	switch bits {
	case 0:
		return 0x1p-127
	case 255:
		return float32(math.NaN())
	}
	return math.Float32frombits(uint32(bits) << 23)
}

// FromE4M3 upcasts the bits of an F8E4M3.
func FromE4M3(bits byte) float32 { return e4m3[bits] }

// e4m3 holds the values of the "fn" variant: bias 7, no infinities, and one NaN for each sign.
var e4m3 = func() (table [256]float32) {
	for bits := range 128 {
		exponent, fraction := bits>>3, float64(bits&7)
		value := math.Ldexp(8+fraction, exponent-10)
		switch {
		case bits == 127:
			value = math.NaN()
		case exponent == 0:
			value = math.Ldexp(fraction, -9)
		}
		table[bits], table[bits|128] = float32(value), float32(-value)
	}
	return table
}()
