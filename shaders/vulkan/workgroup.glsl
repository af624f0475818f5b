// What the kernels on NVIDIA's second cooperative matrices share. One matrix spans the whole group, and the driver
// moves its operands. They come in aligned chunks of 16 bytes: int8 codes with INT8, and otherwise BF16. The result is
// F32 or BF16, in aligned chunks of eight.
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_NV_cooperative_matrix2 : require
#extension GL_EXT_bfloat16 : require
#if INT8
#extension GL_EXT_shader_explicit_arithmetic_types_int8 : require
#define Element int8_t
#define Total int
#define CHUNK 16
#else
#define Element bfloat16_t
#define Total float
#define CHUNK 8
#endif
#pragma use_vulkan_memory_model
#define BATCH 8
#include "portable/epilogue.h"

#define Left(rows, cols) coopmat<Element, gl_ScopeWorkgroup, rows, cols, gl_MatrixUseA>
#define Right(rows, cols) coopmat<Element, gl_ScopeWorkgroup, rows, cols, gl_MatrixUseB>
#define Sum(rows, cols) coopmat<Total, gl_ScopeWorkgroup, rows, cols, gl_MatrixUseAccumulator>
#define Result(type) coopmat<type, gl_ScopeWorkgroup, TILE_ROWS, TILE_COLS, gl_MatrixUseAccumulator>
#define Layout(clamp) tensorLayoutNV<2, clamp>
#define ZEROS_OUTSIDE gl_CooperativeMatrixClampModeConstantNV
#define ALL_INSIDE gl_CooperativeMatrixClampModeUndefinedNV
// This changes nothing, and tells the compiler that a number of values is whole chunks.
#define IN_CHUNKS(count, chunk) (uint(count) & ~uint(chunk - 1))
#define LAYOUT(clamp, rows, cols, stride) setTensorLayoutStrideNV(setTensorLayoutDimensionNV(createTensorLayoutNV(2, clamp), rows, cols), stride, 1)
#define OPERAND_LAYOUT(clamp, rows, cols, stride) LAYOUT(clamp, rows, IN_CHUNKS(cols, CHUNK), IN_CHUNKS(stride, CHUNK))
#define TRANSPOSED createTensorViewNV(2, false, 1, 0)

#if INT8  // a buffer of bytes would need another feature
layout(buffer_reference, std430, buffer_reference_align = 16) readonly buffer Operand { uint at[]; };
#else
layout(buffer_reference, std430, buffer_reference_align = 16) readonly buffer Operand { bfloat16_t at[]; };
#endif
#define RESULT(name, type) layout(buffer_reference, std430, buffer_reference_align = 16) workgroupcoherent buffer name { type at[]; }
RESULT(BF16Result, bfloat16_t);
RESULT(F32Result, float);
RESULT(BF16Quads, uvec2);
RESULT(F32Quads, vec4);

layout(buffer_reference, std430, buffer_reference_align = 16) readonly buffer Residual { bfloat16_t at[]; };

// Shared memory cannot hold a tile. So the usual ops of an epilogue are applied to the matrix itself: scales and biases,
// then GELU, then a residual in BF16. Any others are applied to the stored tile, while it is still in the cache.
shared float row_factors[TILE_ROWS], col_factors[TILE_COLS], col_terms[TILE_COLS];
int applied;  // ops of the epilogue

// Folds the leading scales and biases into sum · row factor · column factor + column term. The tile's rows are first,
// first + pitch and so on.
void fold_epilogue(int first, int pitch, int first_col) {
  int row = min(first + THREAD * pitch, args.rows - 1);
  int col = min(first_col + THREAD, args.cols - 1);
  float row_factor = 1.0f, col_factor = 1.0f, term = 0.0f;
  bool added = false;
  applied = 0;
  ROLLED for (; applied < args.epilogueOps; applied++) {
    int func = args.epilogue[applied].func;
    Matrix m = args.epilogue[applied].operand;
    if ((func != FUNC_MUL && func != FUNC_ADD) || m.lookup != 0) break;
    if (m.stride != 0) {
      if (m.colStride != 0 || func != FUNC_MUL || added) break;
      row_factor *= read1(m.data, m.type, row * m.stride);
      continue;
    }
    float value = m.type == NO_OPERAND ? args.epilogue[applied].value : read1(m.data, m.type, col * m.colStride);
    if (func == FUNC_MUL) col_factor *= value;
    if (func == FUNC_ADD) term += value;
    else if (added) term *= value;
    added = added || func == FUNC_ADD;
  }
  SYNC();
  if (THREAD < TILE_ROWS) row_factors[THREAD] = row_factor;
  if (THREAD < TILE_COLS) col_factors[THREAD] = col_factor;
  if (THREAD < TILE_COLS) col_terms[THREAD] = term;
  SYNC();
}

float folded(const in uint row, const in uint col, const in float sum) { return sum * row_factors[row] * col_factors[col] + col_terms[col]; }
float gelu_element(const in uint row, const in uint col, const in float x) { return gelu(x); }
// A conversion may round toward zero. The residual stream would then shrink in each layer, by a third over a whole model.
float nearest_bf16(const in uint row, const in uint col, const in float x) { return float_of(to_bf16(x) << 16); }

bool next_is(int func) { return applied < args.epilogueOps && args.epilogue[applied].func == func; }

bool next_is_residual() {
  if (!next_is(FUNC_ADD)) return false;
  Matrix m = args.epilogue[applied].operand;
  return m.type == TYPE_BF16 && m.lookup == 0 && m.stride == args.cols && m.colStride == 1 && (m.data.x & 15u) == 0;
}

#define SYNC_RESULT() controlBarrier(gl_ScopeWorkgroup, gl_ScopeWorkgroup, gl_StorageSemanticsBuffer, gl_SemanticsAcquireRelease)

// Applies the ops that are left.
void epilogue_in_place(Places p) {
  Batch b;
  int quad = (p.row * args.cols + p.col) >> 2;
  int down = p.down * args.cols >> 2;
  if (args.dst.type == TYPE_F32) {
    EVERY(i) b.v[i] = F32Quads(args.dst.data).at[i < p.count ? quad + i * down : quad];
  } else {
    EVERY(i) b.v[i] = from_bf16s(BF16Quads(args.dst.data).at[i < p.count ? quad + i * down : quad]);
  }
  ROLLED for (int i = applied; i < args.epilogueOps; i++) {
    Batch operand = all_of(splat(args.epilogue[i].value));
    if (args.epilogue[i].operand.type != NO_OPERAND) operand = read_batch(args.epilogue[i].operand, args.epilogue[i].index, p, args.cols);
    b = apply(args.epilogue[i].func, b, operand);
  }
  write_batch(p, b);
}

// Follows fold_epilogue, with the same tile.
void epilogue_tile(Result(float) sums, int first, int pitch, int first_col) {
  Layout(ZEROS_OUTSIDE) rest =
      LAYOUT(ZEROS_OUTSIDE, (args.rows - first + pitch - 1) / pitch, IN_CHUNKS(args.cols - first_col, 8), IN_CHUNKS(pitch * args.cols, 8));
  // Stores without bounds make a whole matmul a tenth faster.
  Layout(ALL_INSIDE) whole = LAYOUT(ALL_INSIDE, TILE_ROWS, TILE_COLS, IN_CHUNKS(pitch * args.cols, 8));
  bool inside = first + (TILE_ROWS - 1) * pitch < args.rows && first_col + TILE_COLS <= args.cols;
#define MOVE(how, matrix, memory)                                                                                   \
  if (inside) how(matrix, memory.at, IN_CHUNKS(first * args.cols + first_col, 8), sliceTensorLayoutNV(whole, 0, TILE_ROWS, 0, TILE_COLS)); \
  else how(matrix, memory.at, IN_CHUNKS(first * args.cols + first_col, 8), sliceTensorLayoutNV(rest, 0, TILE_ROWS, 0, TILE_COLS))

  if (applied > 0) coopMatPerElementNV(sums, sums, folded);
  if (next_is(FUNC_GELU)) {
    coopMatPerElementNV(sums, sums, gelu_element);
    applied++;
  }
  if (next_is_residual()) {
    Result(bfloat16_t) residual;
    MOVE(coopMatLoadTensorNV, residual, Residual(args.epilogue[applied].operand.data));
    sums += Result(float)(residual);
    applied++;
  }
  if (args.dst.type == TYPE_F32) {
    MOVE(coopMatStoreTensorNV, sums, F32Result(args.dst.data));
  } else {
    coopMatPerElementNV(sums, sums, nearest_bf16);
    Result(bfloat16_t) rounded = Result(bfloat16_t)(sums);
    MOVE(coopMatStoreTensorNV, rounded, BF16Result(args.dst.data));
  }
  if (applied == args.epilogueOps) return;
  SYNC_RESULT();
  ROLLED for (int item = THREAD; item < TILE_ROWS / BATCH * TILE_COLS / 4; item += THREADS) {
    Places p = going_down(first + item / (TILE_COLS / 4) * BATCH * pitch, first_col + item % (TILE_COLS / 4) * 4, pitch);
    if (p.count > 0) epilogue_in_place(p);
  }
}
