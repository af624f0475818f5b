package blocks

import "github.com/reel/reel/ggml"

// This file unpacks the 4-bit floats, and the types of one or two bits a value.

// e2m1Doubled has twice the value of each 4-bit float, which is a whole number.
var e2m1Doubled = [16]int8{0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12}

// fillScale gives one scale, and no offset, to the values from start up to end.
func (u *Unpacked) fillScale(start, end int, scale float32) {
	for j := start / 16; j < end/16; j++ {
		u.Scale[j], u.Offset[j] = scale, 0
	}
}

// putE2M1 stores the low nibbles of some bytes, and then their high ones.
func (u *Unpacked) putE2M1(at int, pairs []byte) {
	for i, pair := range pairs {
		u.Level[at+i] = byte(e2m1Doubled[pair&15])
		u.Level[at+len(pairs)+i] = byte(e2m1Doubled[pair>>4])
	}
}

// e2m1 reads bare 4-bit floats, the high nibble of each byte first.
func (u *Unpacked) e2m1(pairs []byte) {
	u.fillScale(0, 2*len(pairs), 0.5)
	for i, pair := range pairs {
		u.Level[2*i] = byte(e2m1Doubled[pair>>4])
		u.Level[2*i+1] = byte(e2m1Doubled[pair&15])
	}
}

// mxfp4: an E8M0 scale and 16 bytes of nibbles. ggml takes the exponent 255 for a number like the others.
func (u *Unpacked) mxfp4(at int, b []byte) {
	halved := float32(0x1p127)
	if b[0] != 255 {
		halved = ggml.FromE8M0(b[0]) / 2
	}
	u.fillScale(at, at+32, halved)
	u.putE2M1(at, b[1:17])
}

// nvfp4: four unsigned E4M3 scales, then 8 bytes of nibbles for each. ggml takes a scale of NaN for 0.
func (u *Unpacked) nvfp4(at int, b []byte) {
	for j, bits := range b[:4] {
		scale := ggml.FromE4M3(bits&127) / 2
		if bits&127 == 127 {
			scale = 0
		}
		u.fillScale(at+16*j, at+16*j+16, scale)
		u.putE2M1(at+16*j, b[4+8*j:][:8])
	}
}

// q10: a scale and 128 sign bits, of which 1 is positive.
func (u *Unpacked) q10(at int, b []byte) {
	u.fillScale(at, at+128, half(b, 0))
	for k, signs := range b[2:18] {
		u.put(at+8*k, 2*spreadBits(signs), 1)
	}
}

// q20: a scale and 64 levels from -1 to 2, four in each byte.
func (u *Unpacked) q20(at int, b []byte) {
	u.fillScale(at, at+64, half(b, 0))
	for i := range 64 {
		u.Level[at+i] = b[2+i/4]>>(i%4*2)&3 - 1
	}
}

// tq10: runs of 32, 16 and 4 bytes, then a scale. A byte is a base-3 fraction of five digits, or four in the last run.
func (u *Unpacked) tq10(b []byte) {
	u.fillScale(0, 256, half(b, 52))
	at := 0
	for _, run := range [...]struct{ start, end, digits int }{{0, 32, 5}, {32, 48, 5}, {48, 52, 4}} {
		for _, power := range []byte{1, 3, 9, 27, 81}[:run.digits] {
			for _, fraction := range b[run.start:run.end] {
				u.Level[at] = byte(int(fraction*power)*3>>8) - 1
				at++
			}
		}
	}
}

// tq20: 64 bytes of levels laid out as in Q2_K, then a scale.
func (u *Unpacked) tq20(b []byte) {
	u.fillScale(0, 256, half(b, 64))
	for i := 0; i < 256; i += 8 {
		u.put(i, twoBits(b, i), 1)
	}
}
