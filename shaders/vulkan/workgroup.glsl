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

// Shared memory cannot hold a tile. So it is stored as it is, and its epilogue is then applied where it lies, while it
// is still in the cache.
#define STORE_SUMS(sums, start, slice)                                                                                  \
  if (args.dst.type == TYPE_F32) coopMatStoreTensorNV(sums, F32Result(args.dst.data).at, IN_CHUNKS(start, 8), slice);   \
  else coopMatStoreTensorNV(Result(bfloat16_t)(sums), BF16Result(args.dst.data).at, IN_CHUNKS(start, 8), slice)
#define SYNC_RESULT() controlBarrier(gl_ScopeWorkgroup, gl_ScopeWorkgroup, gl_StorageSemanticsBuffer, gl_SemanticsAcquireRelease)

void epilogue_in_place(Places p) {
  Batch b;
  int quad = (p.row * args.cols + p.col) >> 2;
  int down = p.down * args.cols >> 2;
  if (args.dst.type == TYPE_F32) {
    EVERY(i) b.v[i] = F32Quads(args.dst.data).at[i < p.count ? quad + i * down : quad];
  } else {
    EVERY(i) b.v[i] = from_bf16s(BF16Quads(args.dst.data).at[i < p.count ? quad + i * down : quad]);
  }
  run_epilogue(p, b);
}

// Finishes a tile whose rows are first, first + pitch and so on.
void epilogue_tile(Result(float) sums, int first, int pitch, int first_col) {
  Layout(ZEROS_OUTSIDE) rest =
      LAYOUT(ZEROS_OUTSIDE, (args.rows - first + pitch - 1) / pitch, IN_CHUNKS(args.cols - first_col, 8), IN_CHUNKS(pitch * args.cols, 8));
  STORE_SUMS(sums, first * args.cols + first_col, sliceTensorLayoutNV(rest, 0, TILE_ROWS, 0, TILE_COLS));
  if (args.epilogueOps == 0) return;
  SYNC_RESULT();
  ROLLED for (int item = THREAD; item < TILE_ROWS / BATCH * TILE_COLS / 4; item += THREADS) {
    Places p = going_down(first + item / (TILE_COLS / 4) * BATCH * pitch, first_col + item % (TILE_COLS / 4) * 4, pitch);
    if (p.count > 0) epilogue_in_place(p);
  }
}
