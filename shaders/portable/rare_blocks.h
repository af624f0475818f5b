// Dequantizes GGUF's codebook, 4-bit float and ternary formats. Their layouts are described in package ggml/blocks.
// Each function gives values i to i+3 of the block at byte b. `book` is blocks.Codebooks.

// Negates value j if bit j of signs is set.
FN vec4 with_signs(vec4 v, uint signs) {
  return make4((signs & 1u) != 0u ? -v.x : v.x, (signs & 2u) != 0u ? -v.y : v.y, (signs & 4u) != 0u ? -v.z : v.z,
               (signs & 8u) != 0u ? -v.w : v.w);
}

// Completes seven sign bits with the eighth, which makes the number of negative values even.
FN uint even_signs(uint bits) {
  uint seven = bits & 127u;
  return seven | (0x6996u >> ((seven ^ seven >> 4) & 15u) & 1u) << 7;
}

// Moves four 2-bit digits into a byte each.
FN uint spread_digits(uint d) { return (d & 3u) | (d >> 2 & 3u) << 8 | (d >> 4 & 3u) << 16 | (d >> 6 & 3u) << 24; }

// The four digits of an entry of eight that belong to the values from i on.
FN uint digits_at(Ptr book, uint entry, int i) { return spread_digits(load16(book, INDEX(entry) * 2) >> (i & 4) * 2); }

FN vec4 iq1_block(Ptr p, Ptr book, int type, Index block, int i) {
  int k = i >> 3;
  uint index, scale, down;
  float d;
  if (type == TYPE_IQ1_S) {
    Index b = block * 50;
    uint bits = load16(p, b + 34 + (k >> 2) * 2);
    index = load8(p, b + 2 + k) | (bits >> (k & 3) * 3 & 7u) << 8;
    scale = bits >> 12 & 7u;
    down = bits >> 15;
    d = scale_at(p, b);
  } else {
    Index b = block * 56;
    uint nibble = load8(p, b + 32 + (k >> 1)) >> (k & 1) * 4;
    uint low = four_bytes(p, b + 48);
    uint high = four_bytes(p, b + 52);
    index = load8(p, b + k) | (nibble & 7u) << 8;
    scale = (i < 128 ? low : high) >> ((i >> 6 & 1) * 16 + (i >> 4 & 3) * 3) & 7u;
    down = nibble & 8u;
    d = from_f16((low >> 12 & 0xfu) | (low >> 24 & 0xf0u) | (high >> 4 & 0xf00u) | (high >> 16 & 0xf000u));
  }
  vec4 point = levels(digits_at(book, UINT(CODEBOOK_IQ1_S) + index, i)) - splat(down != 0u ? 1.125f : 0.875f);
  return point * (d * FLOAT(2u * scale + 1u));
}

FN vec4 iq2_block(Ptr p, Ptr book, int type, Index block, int i) {
  int k = i >> 3;
  int size = type == TYPE_IQ2_XXS ? 66 : type == TYPE_IQ2_XS ? 74 : 82;
  Index b = block * size;
  uint entry, signs, scale;
  if (type == TYPE_IQ2_XXS) {
    uint bits = four_bytes(p, b + 6 + (k >> 2) * 8);
    entry = UINT(CODEBOOK_IQ2_XXS) + load8(p, b + 2 + (k >> 2) * 8 + (k & 3));
    signs = even_signs(bits >> (k & 3) * 7);
    scale = bits >> 28;
  } else {
    scale = load8(p, b + size - 8 + (i >> 5)) >> (i >> 4 & 1) * 4 & 15u;
    if (type == TYPE_IQ2_XS) {
      uint bits = load16(p, b + 2 + k * 2);
      entry = UINT(CODEBOOK_IQ2_XS) + (bits & 511u);
      signs = even_signs(bits >> 9);
    } else {
      entry = UINT(CODEBOOK_IQ2_S) + (load8(p, b + 2 + k) | (load8(p, b + 66 + (k >> 2)) >> (k & 3) * 2 & 3u) << 8);
      signs = load8(p, b + 34 + k);
    }
  }
  uint digits = digits_at(book, entry, i);
  vec4 point = levels(0x08080808u + digits * 17u + (digits >> 1 & 0x01010101u));  // 8, 25 or 43
  return with_signs(point, signs >> (i & 4)) * (scale_at(p, b) * (0.5f + FLOAT(scale)) * 0.25f);
}

FN vec4 iq3_block(Ptr p, Ptr book, int type, Index block, int i) {
  int n = i >> 2;
  Index b = block * (type == TYPE_IQ3_XXS ? 98 : 110);
  uint entry = load8(p, b + 2 + n);
  entry += type == TYPE_IQ3_XXS ? UINT(CODEBOOK_IQ3_XXS) : UINT(CODEBOOK_IQ3_S) + ((load8(p, b + 66 + (n >> 3)) >> (n & 7) & 1u) << 8);
  uint e = load16(book, INDEX(entry) * 2);
  uint digits = (e & 7u) | (e >> 3 & 7u) << 8 | (e >> 6 & 7u) << 16 | (e >> 9 & 7u) << 24;
  if (type == TYPE_IQ3_XXS) {
    uint bits = four_bytes(p, b + 66 + (i >> 5) * 4);
    vec4 point = levels(0x04040404u + digits * 8u + ((digits + 0x01010101u) >> 2 & 0x02020202u));  // 4, 12 ... 52, 62
    uint signs = even_signs(bits >> (i >> 3 & 3) * 7);
    return with_signs(point, signs >> (i & 4)) * (scale_at(p, b) * (0.5f + FLOAT(bits >> 28)) * 0.5f);
  }
  uint scale = load8(p, b + 106 + (i >> 6)) >> (i >> 5 & 1) * 4 & 15u;
  return with_signs(levels(0x01010101u + digits * 2u), load8(p, b + 74 + (i >> 3)) >> (i & 4)) * (scale_at(p, b) * FLOAT(1u + 2u * scale));
}

// One nibble of each of four bytes, which need not be aligned, as 4-bit floats.
FN vec4 e2m1_field(Ptr p, Index at, int shift) {
  uvec4 q = make4u(load8(p, at) >> shift, load8(p, at + 1) >> shift, load8(p, at + 2) >> shift, load8(p, at + 3) >> shift);
  return EACH(from_e2m1, q);
}

FN uint first_trit(uint fraction) { return (fraction & 255u) * 3u >> 8; }

FN vec4 tq1_block(Ptr p, Index b, int i) {
  int place = i < 160 ? i & 31 : i < 240 ? 32 + (i & 15) : 48;
  int digit = i < 160 ? i >> 5 : i < 240 ? (i - 160) >> 4 : (i - 240) >> 2;
  uint power = digit == 4 ? 81u : 0x1b090301u >> digit * 8 & 255u;
  uint w = four_bytes(p, b + place);
  uint trits = first_trit(w * power) | first_trit((w >> 8) * power) << 8 | first_trit((w >> 16) * power) << 16 |
               first_trit((w >> 24) * power) << 24;
  return (levels(trits) - splat(1.0f)) * scale_at(p, b + 52);
}

// The four values from number `at` on.
FN vec4 rare_block(Ptr p, Ptr book, int type, Index at) {
  int i = INT(at & 255);
  if (type <= TYPE_IQ1_M) return iq1_block(p, book, type, at >> 8, i);
  if (type <= TYPE_IQ2_S) return iq2_block(p, book, type, at >> 8, i);
  if (type <= TYPE_IQ3_S) return iq3_block(p, book, type, at >> 8, i);
  if (type == TYPE_MXFP4) {
    Index b = (at >> 5) * 17;
    uint exponent = load8(p, b);  // 255 is a number like the others here
    return e2m1_field(p, b + 1 + (i & 15), (i >> 4 & 1) * 4) * (exponent == 255u ? 2.0f : 1.0f) * from_e8m0(min(exponent, 254u));
  }
  if (type == TYPE_NVFP4) {
    Index b = (at >> 6) * 36;
    uint scale = load8(p, b + (i >> 4 & 3)) & 127u;
    return e2m1_field(p, b + 4 + (i >> 4 & 3) * 8 + (i & 7), (i >> 3 & 1) * 4) * (scale == 127u ? 0.0f : from_e4m3(scale));
  }
  if (type == TYPE_TQ1_0) return tq1_block(p, (at >> 8) * 54, i);
  if (type == TYPE_TQ2_0) return (levels(two_bits(p, (at >> 8) * 66, i)) - splat(1.0f)) * scale_at(p, (at >> 8) * 66 + 64);
  if (type == TYPE_Q1_0) {
    Index b = (at >> 7) * 18;
    return with_signs(splat(-scale_at(p, b)), load8(p, b + 2 + (i >> 3 & 15)) >> (i & 4));
  }
  Index b = (at >> 6) * 18;  // Q2_0
  return (levels(spread_digits(load8(p, b + 2 + (i >> 2 & 15)))) - splat(1.0f)) * scale_at(p, b);
}
