package media

import (
	"encoding/binary"
	"image"
	"math/bits"
)

// H.264 without compression: every picture is one IDR slice of I_PCM macroblocks, which hold plain samples.
// The comments name the syntax elements of ITU-T H.264, section 7.3. No start code can appear by chance: samples
// in the limited range are never zero, and no header here has 22 zero bits in a row.

type bitWriter struct {
	data []byte
	free int // bits of the last byte
}

func (w *bitWriter) bits(value, n int) {
	for n--; n >= 0; n-- {
		if w.free == 0 {
			w.data = append(w.data, 0)
			w.free = 8
		}
		w.free--
		w.data[len(w.data)-1] |= byte(value >> n & 1 << w.free)
	}
}

// golomb writes unsigned Exp-Golomb codes. A signed 0 has the same code as an unsigned one.
func (w *bitWriter) golomb(values ...int) {
	for _, v := range values {
		w.bits(v+1, 2*bits.Len(uint(v+1))-1)
	}
}

func (w *bitWriter) end() []byte {
	w.bits(1, 1)
	return w.data
}

func macroblocks(pixels int) int { return (pixels + 15) / 16 }

// spsNAL returns the sequence parameter set.
func spsNAL(size image.Point) []byte {
	across, down := macroblocks(size.X), macroblocks(size.Y)
	level := 52
	if across*down > 36864 {
		level = 62
	}
	w := bitWriter{data: []byte{0x67, 66, 0xc0, byte(level)}} // constrained baseline profile
	w.golomb(0, 0, 2, 0)                                      // id, log2_max_frame_num_minus4, pic_order_cnt_type, max_num_ref_frames
	w.bits(0, 1)                                              // gaps_in_frame_num_value_allowed_flag
	w.golomb(across-1, down-1)
	w.bits(0b111, 3) // frame_mbs_only_flag, direct_8x8_inference_flag, frame_cropping_flag
	w.golomb(0, (16*across-size.X)/2, 0, (16*down-size.Y)/2)
	w.bits(0b1001, 4)    // VUI present: no aspect ratio, no overscan, a video signal type
	w.bits(0b101_0_1, 5) // format unspecified, limited range, colors described
	w.bits(0x010101, 24) // as BT.709
	w.bits(0, 6)         // no chroma location, timing, HRDs, picture structure or restrictions
	return w.end()
}

// ppsNAL returns the picture parameter set.
func ppsNAL() []byte {
	w := bitWriter{data: []byte{0x68}}
	w.golomb(0, 0)    // its id and the sequence's
	w.bits(0, 2)      // CAVLC, no bottom field order
	w.golomb(0, 0, 0) // one slice group, default reference counts
	w.bits(0, 3)      // no weighted prediction
	w.golomb(0, 0, 0) // quantizer offsets
	w.bits(0b100, 3)  // slices control the deblocking filter
	return w.end()
}

const macroblockBytes = 2 + 16*16*3/2 // its type, padded to whole bytes, and its samples

// rawFrameBytes counts the length prefix, the unit's and the slice's header, the macroblocks and the stop bit.
func rawFrameBytes(width, height int) int {
	return 4 + 1 + 2 + macroblocks(width)*macroblocks(height)*macroblockBytes + 1
}

// rawFrame is one MP4 sample.
func rawFrame(planes []byte, size image.Point, number int) []byte {
	length := rawFrameBytes(size.X, size.Y)
	w := bitWriter{data: append(binary.BigEndian.AppendUint32(make([]byte, 0, length), uint32(length-4)), 0x65)}
	w.golomb(0, 7, 0)      // first_mb_in_slice, slice_type I, pic_parameter_set_id
	w.bits(0, 4)           // frame_num
	w.golomb(1 + number%2) // idr_pic_id differs between neighbors; 1 and 2 have codes of one length
	w.bits(0, 2)           // dec_ref_pic_marking
	w.golomb(0, 1)         // slice_qp_delta, disable_deblocking_filter_idc
	area := size.X * size.Y
	for top := 0; top < size.Y; top += 16 {
		for left := 0; left < size.X; left += 16 {
			w.golomb(25) // mb_type I_PCM
			w.free = 0
			w.data = appendBlock(w.data, planes[:area], size.X, left, top, 16)
			w.data = appendBlock(w.data, planes[area:area*5/4], size.X/2, left/2, top/2, 8)
			w.data = appendBlock(w.data, planes[area*5/4:], size.X/2, left/2, top/2, 8)
		}
	}
	return w.end()
}

// appendBlock repeats the plane's edge where the block passes it.
func appendBlock(dst, plane []byte, width, left, top, side int) []byte {
	for y := range side {
		row := plane[min(top+y, len(plane)/width-1)*width:][left:min(left+side, width)]
		dst = append(dst, row...)
		for range side - len(row) {
			dst = append(dst, row[len(row)-1])
		}
	}
	return dst
}
