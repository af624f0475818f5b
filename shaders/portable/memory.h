// Reading and writing matrices of F32, F16 and BF16, four columns at a time.
#include "prelude.h"

// The score of a key that attention hides. It is finite, so that subtracting it from itself gives no NaN.
#define MASKED (-1e30f)

FN vec4 splat(float v) { return make4(v, v, v, v); }

FN float dot_onto(float sum, vec4 a, vec4 b) { return sum + a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w; }

// The 16-bit conversions are spelled out, because drivers differ in rounding and in flushing small values.
FN float from_f16(uint h) {
#ifdef UPCAST_F16
  return UPCAST_F16(h);
#else
  uint rest = h & 0x7fffu;
  uint bits = rest >= 0x7c00u  ? 0x7f800000u | rest << 13
              : rest >= 0x400u ? (rest << 13) + 0x38000000u
                               : bits_of(FLOAT(rest) * 5.9604644775390625e-8f);
  return float_of(bits | (h & 0x8000u) << 16);
#endif
}

FN uint to_f16(float v) {
  uint rest = bits_of(v) & 0x7fffffffu;
  // Adding 0.5 rounds a value below 2^-14 to a multiple of 2^-24.
  uint bits = rest > 0x7f800000u    ? 0x7e00u
              : rest >= 0x477ff000u ? 0x7c00u
              : rest >= 0x38800000u ? (rest - 0x38000000u + 0xfffu + (rest >> 13 & 1u)) >> 13
                                    : bits_of(float_of(rest) + 0.5f) - 0x3f000000u;
  return bits | (bits_of(v) >> 16 & 0x8000u);
}

FN uint to_bf16(float v) {
  uint bits = bits_of(v);
  return (bits & 0x7fffffffu) > 0x7f800000u ? 0x7fc0u : (bits + 0x7fffu + (bits >> 16 & 1u)) >> 16;
}

FN vec4 from_f32s(uvec4 w) { return make4(float_of(w.x), float_of(w.y), float_of(w.z), float_of(w.w)); }
FN uvec4 to_f32s(vec4 v) { return make4u(bits_of(v.x), bits_of(v.y), bits_of(v.z), bits_of(v.w)); }

FN vec4 from_bf16s(uvec2 h) {
  return make4(float_of(h.x << 16), float_of(h.x & 0xffff0000u), float_of(h.y << 16), float_of(h.y & 0xffff0000u));
}

#ifndef PACK_BF16  // unless the prelude has an instruction for it
#define PACK_BF16(low, high) (to_bf16(low) | to_bf16(high) << 16)
#endif
FN uvec2 to_bf16s(vec4 v) { return make2u(PACK_BF16(v.x, v.y), PACK_BF16(v.z, v.w)); }

FN float read1(Ptr p, int type, Index at) {
  if (type == TYPE_F32) return float_of(load32(p, at * 4));
  uint bits = load16(p, at * 2);
  return type == TYPE_BF16 ? float_of(bits << 16) : from_f16(bits);
}

FN void write1(Ptr p, int type, Index at, float v) {
  if (type == TYPE_F32) store32(p, at * 4, bits_of(v));
  else store16(p, at * 2, type == TYPE_BF16 ? to_bf16(v) : to_f16(v));
}

// Reads the values from number `at` on. Of an unaligned matrix only `left` exist; the others are zero.
FN vec4 read4(USING Matrix m, Index at, Index left) {
  Ptr p = POINTER(m.data);
  if (m.aligned == 0) {
    return make4(read1(p, m.type, at), left > 1 ? read1(p, m.type, at + 1) : 0.0f,
                 left > 2 ? read1(p, m.type, at + 2) : 0.0f, left > 3 ? read1(p, m.type, at + 3) : 0.0f);
  }
  if (m.type == TYPE_F32) return from_f32s(load128(p, at * 4));
  uvec2 h = load64(p, at * 2);
  if (m.type == TYPE_BF16) return from_bf16s(h);
  return make4(from_f16(h.x), from_f16(h.x >> 16), from_f16(h.y), from_f16(h.y >> 16));
}

FN void write4(USING Matrix m, Index at, Index left, vec4 v) {
  Ptr p = POINTER(m.data);
  if (m.aligned == 0) {
    ROLLED for (int i = 0; i < 4 && i < left; i++) {
      write1(p, m.type, at + i, v.x);
      v = make4(v.y, v.z, v.w, 0.0f);
    }
  } else if (m.type == TYPE_F32) {
    store128(p, at * 4, to_f32s(v));
  } else if (m.type == TYPE_BF16) {
    store64(p, at * 2, to_bf16s(v));
  } else {
    store64(p, at * 2, make2u(to_f16(v.x) | to_f16(v.y) << 16, to_f16(v.z) | to_f16(v.w) << 16));
  }
}

// Like read4, for an operand that may broadcast one value over a whole row.
FN vec4 read_operand(USING Matrix m, Index at, Index left) {
  if (m.colStride == 0) return splat(read1(POINTER(m.data), m.type, at));
  return read4(PASS m, at, left);
}

FN Index look_up(Ptr index, Index row, int rows) { return INDEX(max(0, min(INT(load32(index, row * 4)), rows - 1))); }
