// Dequantizes the block formats that most GGUF files use. Their layouts are described in package ggml/blocks.

FN uint non_linear(uint q) { // the sixteen levels, plus 128
  return (q < 4u ? 0x3f2d1801u : q < 8u ? 0x766a5d4fu : q < 12u ? 0xa6998d81u : 0xf1d9c5b5u) >> (q & 3u) * 8u & 255u;
}

FN vec4 non_linear_levels(uint q) {
  return levels(non_linear(q & 15u) | non_linear(q >> 8 & 15u) << 8 | non_linear(q >> 16 & 15u) << 16 |
                non_linear(q >> 24) << 24) - splat(128.0f);
}

// Values i to i+3 of a block of 32.
FN vec4 small_block(Ptr p, int type, Index block, int i) {
  int size = type == TYPE_Q8_0 ? 34 : type == TYPE_Q5_1 ? 24 : type == TYPE_Q5_0 ? 22 : type == TYPE_Q4_1 ? 20 : 18;
  Index b = block * size;
  float d = scale_at(p, b);
  if (type == TYPE_Q8_0) return (levels(four_bytes(p, b + 2 + i) ^ 0x80808080u) - splat(128.0f)) * d;
  uint q = field(p, b + size - 16 + (i & 15), (i >> 4) * 4, 15u);
  if (type == TYPE_IQ4_NL) return non_linear_levels(q) * d;
  if (size >= 22) q |= ((four_bytes(p, b + size - 20) >> i & 15u) * 0x00204081u & 0x01010101u) << 4;
  if (type == TYPE_Q4_1 || type == TYPE_Q5_1) return levels(q) * d + splat(scale_at(p, b + 2));
  return (levels(q) - splat(type == TYPE_Q4_0 ? 8.0f : 16.0f)) * d;
}

// Values i to i+3 of a block of 256.
FN vec4 large_block(Ptr p, int type, Index block, int i) {
  int j = i >> 5;
  if (type == TYPE_Q4_K || type == TYPE_Q5_K) {
    int size = type == TYPE_Q4_K ? 144 : 176;
    Index b = block * size;
    uvec4 head = load128(p, b);
    int shift = (j & 3) * 8;
    uint scale = j < 4 ? head.y >> shift & 63u : (head.w >> shift & 15u) | (head.y >> (shift + 2) & 48u);
    uint least = j < 4 ? head.z >> shift & 63u : (head.w >> (shift + 4) & 15u) | (head.z >> (shift + 2) & 48u);
    uint q = load32(p, b + size - 128 + (j >> 1) * 32 + (i & 31)) >> (j & 1) * 4 & 0x0f0f0f0fu;
    if (type == TYPE_Q5_K) q |= (load32(p, b + 16 + (i & 31)) >> j & 0x01010101u) << 4;
    return levels(q) * (from_f16(head.x) * FLOAT(scale)) - splat(from_f16(head.x >> 16) * FLOAT(least));
  }
  if (type == TYPE_Q6_K) {
    Index b = block * 210;
    uint q = field(p, b + (i >> 7) * 64 + (i & 63), (i >> 6 & 1) * 4, 15u) | two_bits(p, b + 128, i) << 4;
    return (levels(q) - splat(32.0f)) * (scale_at(p, b + 208) * (FLOAT(load8(p, b + 192 + (i >> 4)) ^ 128u) - 128.0f));
  }
  if (type == TYPE_Q2_K) {
    Index b = block * 84;
    uint both = load8(p, b + (i >> 4));
    return levels(two_bits(p, b + 16, i)) * (scale_at(p, b + 80) * FLOAT(both & 15u)) -
           splat(scale_at(p, b + 82) * FLOAT(both >> 4));
  }
  if (type == TYPE_Q3_K) {
    Index b = block * 110;
    int n = i >> 4;
    uint scale = (load8(p, b + 96 + (n & 7)) >> (n >> 3) * 4 & 15u) | (load8(p, b + 104 + (n & 3)) >> (n >> 2) * 2 & 3u) << 4;
    uint q = two_bits(p, b + 32, i) | field(p, b + (i & 31), j, 1u) << 2;
    return (levels(q) - splat(4.0f)) * (scale_at(p, b + 108) * (FLOAT(scale) - 32.0f));
  }
  Index b = block * 136;  // IQ4_XS
  uint scale = (load32(p, b + 4) >> j * 4 & 15u) | (load16(p, b + 2) >> j * 2 & 3u) << 4;
  return non_linear_levels(field(p, b + 8 + j * 16 + (i & 15), (i >> 4 & 1) * 4, 15u)) *
         (scale_at(p, b) * (FLOAT(scale) - 32.0f));
}
