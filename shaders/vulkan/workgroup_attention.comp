// Flash attention. src: queries, keys and values, with heads of up to TILE_COLS values.
#include "vulkan/workgroup.glsl"

#define Scores Sum(TILE_ROWS, KEYS)
#define Result Sum(TILE_ROWS, TILE_COLS)

float higher(const in float a, const in float b) { return max(a, b); }
float plus(const in float a, const in float b) { return a + b; }
float either(const in float a, const in float b) { return a; }
float higher_element(const in uint row, const in uint col, const in float a, const in float b) { return max(a, b); }
float power(const in uint row, const in uint col, const in float x) { return exp2(x); }

// Query `row` sees the keys before `end`, and those up to its own position, `diagonal` further on.
float masked(const in uint row, const in uint col, const in float score, const in int end, const in int diagonal) {
  return int(col) < end && int(col) <= int(row) + diagonal ? score : MASKED;
}

KERNEL {
  int queries = args.rows / args.heads;
  int blocks = (queries + TILE_ROWS - 1) / TILE_ROWS;
  int first = GROUP % blocks * TILE_ROWS;
  int head = GROUP / blocks;
  uint size = uint(args.cols) & ~7u;
  uint group_start = uint(head / args.sharing) * size;
  int visible = args.causal != 0 ? min(args.depth, args.lead + first + TILE_ROWS) : args.depth;

  Left(TILE_ROWS, TILE_COLS) q;
  coopMatLoadTensorNV(q, Operand(args.src[0].data).at, uint(head) * size,
                      sliceTensorLayoutNV(LAYOUT(ZEROS_OUTSIDE, queries, size, args.src[0].stride), first, TILE_ROWS, 0, TILE_COLS));
  Layout(ZEROS_OUTSIDE) keys = LAYOUT(ZEROS_OUTSIDE, args.depth, size, args.src[1].stride);
  Layout(ZEROS_OUTSIDE) values = LAYOUT(ZEROS_OUTSIDE, args.depth, size, args.src[2].stride);

  Result sums = Result(0.0f);
  Scores row_max = Scores(MASKED);  // every column has its row's
  Scores total = Scores(0.0f);
  ROLLED for (int key = 0; key < visible; key += KEYS) {
    Right(TILE_COLS, KEYS) k;
    coopMatLoadTensorNV(k, Operand(args.src[1].data).at, group_start, sliceTensorLayoutNV(keys, key, KEYS, 0, TILE_COLS), TRANSPOSED);
    Scores scores = coopMatMulAdd(q, k, Scores(0.0f)) * (args.value * 1.44269504f);
    if (args.causal != 0 || key + KEYS > args.depth) {
      coopMatPerElementNV(scores, scores, masked, args.depth - key, args.causal != 0 ? args.lead + first - key : KEYS);
    }

    Scores highest, rescale, added;
    coopMatReduceNV(highest, scores, gl_CooperativeMatrixReduceRowNV, higher);
    coopMatPerElementNV(highest, highest, higher_element, row_max);
    coopMatPerElementNV(rescale, row_max - highest, power);
    coopMatPerElementNV(scores, scores - highest, power);
    coopMatReduceNV(added, scores, gl_CooperativeMatrixReduceRowNV, plus);
    row_max = highest;
    total = total * rescale + added;

    Result factors;
    coopMatReduceNV(factors, rescale, gl_CooperativeMatrixReduceRowNV, either);
    Right(KEYS, TILE_COLS) v;
    coopMatLoadTensorNV(v, Operand(args.src[2].data).at, group_start, sliceTensorLayoutNV(values, key, KEYS, 0, TILE_COLS));
    sums = coopMatMulAdd(Left(TILE_ROWS, KEYS)(scores), v, sums * factors);
  }
  Result totals;
  coopMatReduceNV(totals, total, gl_CooperativeMatrixReduceRowNV, either);
  epilogue_tile(sums / totals, first * args.heads + head, args.heads, 0);
  END_KERNEL
}
