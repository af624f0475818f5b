// What the kernels on pairs of F16 share. A slab is 32 consecutive BF16 values of a row. Each slab is multiplied by a
// power of two of its own, which brings its largest value under 32. So F16 holds the dot product of two slabs, under
// 2^15, whatever the operands are; values down to 2^-18 of the largest stay exact even where subnormals are flushed;
// and an outlier affects no other slab. Rounding those 32 terms costs less than rounding the operands to BF16 did.
#define SLAB 32
#define RUN 8  // values of a slab that a loop is unrolled for
#define QUAD(type, array, at) type(array[at], array[(at) + 1], array[(at) + 2], array[(at) + 3])

struct Slab {
  uvec4 chunks[SLAB / 8];
};

// The biased exponent of the largest value, but high enough that both scales are normal numbers.
uint exponent_of(Slab slab) {
  uvec4 largest = uvec4(8u << 23);
  UNROLL for (int c = 0; c < SLAB / 8; c++) {
    uvec4 pairs = slab.chunks[c] & 0x7fff7fffu;
    largest = max(largest, max(pairs, pairs << 16));
  }
  return max(max(largest.x, largest.y), max(largest.z, largest.w)) >> 23;
}

float16_t half_of(Slab slab, int i, uint exponent) {
  uint pair = slab.chunks[i / 8][i / 2 % 4];
  return float16_t(float_of(i % 2 == 0 ? pair << 16 : pair & 0xffff0000u) * float_of((258u - exponent) << 23));
}

// What 1 stands for in the scaled slab.
float unit_of(uint exponent) { return float_of((exponent - 4u) << 23); }
