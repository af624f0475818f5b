// Cooperative matrices made of shuffles, for subgroups of N lanes. A lane holds a column of a sum and of a right operand,
// and a row of a left one. This goes between a kernel's declarations and its body.
#undef Left
#undef Right
#undef Sum
// The sizes are Intel's M and K. A structure that is sized by a specialization constant cannot be assigned.
struct Left { Total v[16 << INT8]; };
struct Right { Total v[16 << INT8]; };
struct Sum { Total v[8]; };

const int ITEM_WORDS = INT8 != 0 ? 2 : 4;  // of scratch
#define WORD(at, n) scratch[(at) + (n) / ITEM_WORDS][(n) % ITEM_WORDS]

// Element n of a line of an operand, which starts at an item of scratch.
Total element(int at, int n) {
#if INT8
  return bitfieldExtract(int(WORD(at, n / 4)), n % 4 * 8, 8);
#else
  return unpackHalf2x16(WORD(at, n / 2))[n % 2];
#endif
}

void load(out Left m, int at, int stride, int order) {
  for (int k = 0; k < K; k++) m.v[k] = element(at + LANE % M * stride, k);
}

void load(out Right m, int at, int stride, int order) {
  for (int k = 0; k < K; k++) m.v[k] = order == BY_ROWS ? element(at + k * stride, LANE) : element(at + LANE * stride, k);
}

#if INT8
#define BITS uint
#else
#define BITS bits_of
void load(out Sum m, int at, int stride, int order) {
  for (int row = 0; row < M; row++) m.v[row] = float_of(WORD(at + row * stride, LANE));
}
#endif

void store(Sum m, int at, int stride) {
  for (int row = 0; row < M; row++) WORD(at + row * stride, LANE) = BITS(m.v[row]);
}

Sum multiply_add(Left left, Right right, Sum sum) {
  for (int k = 0; k < K; k++) {
    for (int row = 0; row < M; row++) sum.v[row] += subgroupShuffle(left.v[k], row) * right.v[k];
  }
  return sum;
}

Sum times(Sum a, Sum b) {
  for (int row = 0; row < M; row++) a.v[row] *= b.v[row];
  return a;
}

Sum filled(Total value) {
  Sum sum;
  for (int row = 0; row < M; row++) sum.v[row] = value;
  return sum;
}

#define Sum(value) filled(value)
#define coopMatLoad(m, memory, at, stride, order) load(m, at, stride, order)
#define coopMatStore(m, memory, at, stride, order) store(m, at, stride)
#define coopMatMulAdd multiply_add
