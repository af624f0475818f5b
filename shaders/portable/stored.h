// Decodes the stored types: with RARE those of rare_blocks.h, and without it all others.

// Blocks are aligned to two bytes only.
FN uint four_bytes(Ptr p, Index at) { return load16(p, at) | load16(p, at + 2) << 16; }

// A field of four consecutive bytes, each left in its own byte.
FN uint field(Ptr p, Index at, int shift, uint mask) { return four_bytes(p, at) >> shift & mask * 0x01010101u; }

FN float scale_at(Ptr p, Index at) { return from_f16(load16(p, at)); }

FN vec4 levels(uint q) { return make4(FLOAT(q & 255u), FLOAT(q >> 8 & 255u), FLOAT(q >> 16 & 255u), FLOAT(q >> 24)); }

FN uint two_bits(Ptr p, Index at, int i) { return field(p, at + (i >> 7) * 32 + (i & 31), (i >> 5 & 3) * 2, 3u); }

// The bits of E4M3, moved into the places of F16's, give 1/256 of the value.
FN float from_e4m3(uint b) {
  return (b & 127u) == 127u ? float_of(0x7fc00000u) : from_f16((b & 128u) << 8 | (b & 127u) << 7) * 256.0f;
}

FN float from_e8m0(uint b) { return float_of(b == 255u ? 0x7fc00000u : b == 0u ? 0x400000u : b << 23); }

// The nibbles of the constant are twice the magnitudes.
FN float from_e2m1(uint q) { return FLOAT(0xc8643210u >> (q & 7u) * 4u & 15u) * ((q & 8u) != 0u ? -0.5f : 0.5f); }

#if RARE
#include "portable/rare_blocks.h"
#else
#include "portable/blocks.h"

FN bool one_byte_each(int type) {
  return type == TYPE_F8_E4M3 || type == TYPE_F8_E5M2 || type == TYPE_F8_E8M0 || type == TYPE_I8;
}

// Four values of such a type, from a word.
FN vec4 from_bytes(int type, uint w) {
  if (type == TYPE_I8) return levels(w ^ 0x80808080u) - splat(128.0f);
  uvec4 b = make4u(w & 255u, w >> 8 & 255u, w >> 16 & 255u, w >> 24);
  if (type == TYPE_F8_E4M3) return EACH(from_e4m3, b);
  if (type == TYPE_F8_E8M0) return EACH(from_e8m0, b);
  return make4(from_f16(b.x << 8), from_f16(b.y << 8), from_f16(b.z << 8), from_f16(b.w << 8));
}

// Four 4-bit floats from two bytes, the high nibble of each first.
FN vec4 from_nibbles(uint h) { return make4(from_e2m1(h >> 4), from_e2m1(h), from_e2m1(h >> 12), from_e2m1(h >> 8)); }

// The values from number `at` on, of which `left` are in the row.
FN vec4 stored_quad(USING Matrix table, Index at, Index left) {
  Ptr p = POINTER(table.data);
  if (table.type <= TYPE_BF16) return read4(PASS table, at, left);
  if (one_byte_each(table.type)) {
    uint w = load8(p, at);
    if (left > 1) w |= load8(p, at + 1) << 8;
    if (left > 2) w |= load8(p, at + 2) << 16;
    if (left > 3) w |= load8(p, at + 3) << 24;
    return from_bytes(table.type, w);
  }
  if (table.type == TYPE_F4_E2M1) return from_nibbles(load16(p, at >> 1));
  if (table.type <= TYPE_Q8_0 || table.type == TYPE_IQ4_NL) return small_block(p, table.type, at >> 5, INT(at & 31));
  return large_block(p, table.type, at >> 8, INT(at & 255));
}
#endif
