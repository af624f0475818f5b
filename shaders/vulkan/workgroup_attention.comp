// Flash attention. src: queries, keys and values, with heads of up to TILE_COLS values.
//
// A softmax may subtract any reference from a query's scores, and BF16 has the range of F32. So the highest score of the
// first block of keys serves all queries of the tile, and the loop has no maxima and no rescaling. If a query's weights
// then add up to too much or too little, the group starts again with a running maximum for each query.
#include "vulkan/workgroup.glsl"

#define Scores Sum(TILE_ROWS, KEYS)
// Between these totals every weight that matters is a normal number, and so is its product with a value within 2^±40.
#define LIGHTEST 5.4210109e-20f  // 2^-64
#define HEAVIEST 1.8446744e19f   // 2^64

float higher(const in float a, const in float b) { return max(a, b); }
float plus(const in float a, const in float b) { return a + b; }
float either(const in float a, const in float b) { return a; }
float higher_element(const in uint row, const in uint col, const in float a, const in float b) { return max(a, b); }
float power(const in uint row, const in uint col, const in float x) { return exp2(x); }
float weight(const in uint row, const in uint col, const in float score, const in float scale, const in float reference) {
  return exp2(score * scale - reference);
}
float strays(const in uint row, const in uint col, const in float total) { return total >= LIGHTEST && total <= HEAVIEST ? 0.0f : 1.0f; }

// Query `row` sees the keys before `end`, and those up to its own position, `diagonal` further on.
float masked(const in uint row, const in uint col, const in float score, const in int end, const in int diagonal) {
  return int(col) < end && int(col) <= int(row) + diagonal ? score : MASKED;
}

#define LOAD_KEYS(k, from, key) \
  coopMatLoadTensorNV(k, Operand(args.src[1].data).at, group_start, sliceTensorLayoutNV(from, key, KEYS, 0, TILE_COLS), TRANSPOSED)
#define LOAD_VALUES(v, from, key) \
  coopMatLoadTensorNV(v, Operand(args.src[2].data).at, group_start, sliceTensorLayoutNV(from, key, KEYS, 0, TILE_COLS))

KERNEL {
  int queries = args.rows / args.heads;
  int blocks = (queries + TILE_ROWS - 1) / TILE_ROWS;
  int first = GROUP % blocks * TILE_ROWS;
  int head = GROUP / blocks;
  uint size = IN_CHUNKS(args.cols, 8);
  uint group_start = uint(head / args.sharing) * size;
  int visible = args.causal != 0 ? min(args.depth, args.lead + first + TILE_ROWS) : args.depth;
  int unmasked = args.causal != 0 ? min(args.depth, args.lead + first + 1) : args.depth;  // keys that all queries see
  float scale = args.value * 1.44269504f;

  fold_epilogue(first * args.heads + head, args.heads, 0);
  Left(TILE_ROWS, TILE_COLS) q;
  coopMatLoadTensorNV(q, Operand(args.src[0].data).at, uint(head) * size,
                      sliceTensorLayoutNV(OPERAND_LAYOUT(ZEROS_OUTSIDE, queries, size, args.src[0].stride), first, TILE_ROWS, 0, TILE_COLS));
  Right(TILE_COLS, KEYS) k;
  Right(KEYS, TILE_COLS) v;
  Result(float) sums = Result(float)(0.0f);
  Scores totals = Scores(0.0f);  // whose columns are yet to be added up
  float start = MASKED;          // the reference that the running maxima start from
  int key = 0;

  if (size == TILE_COLS && unmasked >= 2 * KEYS) {
    Layout(ALL_INSIDE) keys = OPERAND_LAYOUT(ALL_INSIDE, args.depth, TILE_COLS, args.src[1].stride);
    Layout(ALL_INSIDE) values = OPERAND_LAYOUT(ALL_INSIDE, args.depth, TILE_COLS, args.src[2].stride);
    Scores scores;
    LOAD_KEYS(k, keys, 0);
    coopMatReduceNV(scores, coopMatMulAdd(q, k, Scores(0.0f)) * scale, gl_CooperativeMatrixReduceRowAndColumnNV, higher);
    start = scores[0];
    ROLLED for (; key + KEYS <= unmasked; key += KEYS) {
      LOAD_KEYS(k, keys, key);
      LOAD_VALUES(v, values, key);
      coopMatPerElementNV(scores, coopMatMulAdd(q, k, Scores(0.0f)), weight, scale, start);
      totals += scores;
      sums = coopMatMulAdd(Left(TILE_ROWS, KEYS)(scores), v, sums);
    }
    coopMatReduceNV(scores, totals, gl_CooperativeMatrixReduceRowNV, plus);
    coopMatPerElementNV(scores, scores, strays);
    coopMatReduceNV(scores, scores, gl_CooperativeMatrixReduceRowAndColumnNV, higher);
    if (scores[0] != 0.0f) {
      key = 0;
      start = MASKED;
      sums = Result(float)(0.0f);
      totals = Scores(0.0f);
    }
  }

  // The keys that are left, or all of them.
  Scores reference = Scores(start);  // every column has its row's
  ROLLED for (; key < visible; key += KEYS) {
    LOAD_KEYS(k, OPERAND_LAYOUT(ZEROS_OUTSIDE, args.depth, size, args.src[1].stride), key);
    Scores scores = coopMatMulAdd(q, k, Scores(0.0f)) * scale;
    if (key + KEYS > unmasked) {
      coopMatPerElementNV(scores, scores, masked, args.depth - key, args.causal != 0 ? args.lead + first - key : KEYS);
    }
    Scores highest, rescale;
    coopMatReduceNV(highest, scores, gl_CooperativeMatrixReduceRowNV, higher);
    coopMatPerElementNV(highest, highest, higher_element, reference);
    coopMatPerElementNV(rescale, reference - highest, power);
    coopMatPerElementNV(scores, scores - highest, power);
    reference = highest;
    totals = totals * rescale + scores;
    Result(float) factors;
    coopMatReduceNV(factors, rescale, gl_CooperativeMatrixReduceRowNV, either);
    LOAD_VALUES(v, OPERAND_LAYOUT(ZEROS_OUTSIDE, args.depth, size, args.src[2].stride), key);
    sums = coopMatMulAdd(Left(TILE_ROWS, KEYS)(scores), v, sums * factors);
  }
  Result(float) total;
  coopMatReduceNV(total, totals, gl_CooperativeMatrixReduceRowNV, plus);
  epilogue_tile(sums / total, first * args.heads + head, args.heads, 0);
  END_KERNEL
}
