// What the kernels on NVIDIA's second cooperative matrices share. One matrix spans the whole group, and the driver
// moves its operands. They are BF16 in aligned chunks of eight, and the result is F32 or BF16, aligned likewise.
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_NV_cooperative_matrix2 : require
#extension GL_EXT_bfloat16 : require
#pragma use_vulkan_memory_model
#define BATCH 8
#include "portable/epilogue.h"

#define Left(rows, cols) coopmat<bfloat16_t, gl_ScopeWorkgroup, rows, cols, gl_MatrixUseA>
#define Right(rows, cols) coopmat<bfloat16_t, gl_ScopeWorkgroup, rows, cols, gl_MatrixUseB>
#define Sum(rows, cols) coopmat<float, gl_ScopeWorkgroup, rows, cols, gl_MatrixUseAccumulator>
#define Layout(clamp) tensorLayoutNV<2, clamp>
#define ZEROS_OUTSIDE gl_CooperativeMatrixClampModeConstantNV
#define ALL_INSIDE gl_CooperativeMatrixClampModeUndefinedNV
// The mask changes nothing, and tells the compiler that rows are aligned.
#define LAYOUT(clamp, rows, cols, stride) \
  setTensorLayoutStrideNV(setTensorLayoutDimensionNV(createTensorLayoutNV(2, clamp), rows, cols), uint(stride) & ~7u, 1)
#define TRANSPOSED createTensorViewNV(2, false, 1, 0)

layout(buffer_reference, std430, buffer_reference_align = 16) readonly buffer Operand { bfloat16_t at[]; };
#define RESULT(name, type) layout(buffer_reference, std430, buffer_reference_align = 16) workgroupcoherent buffer name { type at[]; }
RESULT(BF16Result, bfloat16_t);
RESULT(F32Result, float);
RESULT(BF16Quads, uvec2);
RESULT(F32Quads, vec4);

// Stores a tile whose rows are first, first + pitch and so on. Shared memory cannot hold it, so the epilogue is
// then applied where it lies, while it is still in the cache.
void epilogue_tile(Sum(TILE_ROWS, TILE_COLS) sums, int first, int pitch, int first_col) {
  Layout(ZEROS_OUTSIDE) rest = LAYOUT(ZEROS_OUTSIDE, (args.rows - first + pitch - 1) / pitch, uint(args.cols - first_col) & ~7u, pitch * args.cols);
  uint start = uint(first * args.cols + first_col) & ~7u;
  if (args.dst.type == TYPE_F32) {
    coopMatStoreTensorNV(sums, F32Result(args.dst.data).at, start, sliceTensorLayoutNV(rest, 0, TILE_ROWS, 0, TILE_COLS));
  } else {
    coopMatStoreTensorNV(coopmat<bfloat16_t, gl_ScopeWorkgroup, TILE_ROWS, TILE_COLS, gl_MatrixUseAccumulator>(sums),
                         BF16Result(args.dst.data).at, start, sliceTensorLayoutNV(rest, 0, TILE_ROWS, 0, TILE_COLS));
  }
  if (args.epilogueOps == 0) return;
  controlBarrier(gl_ScopeWorkgroup, gl_ScopeWorkgroup, gl_StorageSemanticsBuffer, gl_SemanticsAcquireRelease);
  ROLLED for (int item = THREAD; item < TILE_ROWS / BATCH * TILE_COLS / 4; item += THREADS) {
    Places p = going_down(first + item / (TILE_COLS / 4) * BATCH * pitch, first_col + item % (TILE_COLS / 4) * 4, pitch);
    if (p.count == 0) continue;
    Batch b;
    int quad = (p.row * args.cols + p.col) >> 2;
    int down = pitch * args.cols >> 2;
    if (args.dst.type == TYPE_F32) {
      EVERY(i) b.v[i] = F32Quads(args.dst.data).at[i < p.count ? quad + i * down : quad];
    } else {
      EVERY(i) b.v[i] = from_bf16s(BF16Quads(args.dst.data).at[i < p.count ? quad + i * down : quad]);
    }
    run_epilogue(p, b);
  }
}
