// src[0] [rows, depth] times the transpose of src[1] [cols, depth].
#include "vulkan/workgroup.glsl"
#include "portable/tiling.h"

#define MULTIPLY(inputs, weights, k) {                                                                                   \
    Left(TILE_ROWS, SLAB) left;                                                                                          \
    Right(SLAB, TILE_COLS) right;                                                                                        \
    coopMatLoadTensorNV(left, Operand(args.src[0].data).at, 0, sliceTensorLayoutNV(inputs, row, TILE_ROWS, k, SLAB));    \
    coopMatLoadTensorNV(right, Operand(args.src[1].data).at, 0, sliceTensorLayoutNV(weights, col, TILE_COLS, k, SLAB), TRANSPOSED); \
    sums = coopMatMulAdd(left, right, sums);                                                                             \
  }

KERNEL {
  Tile tile = tile_of(GROUP);
  uint row = tile.row;
  uint col = tile.col;
  uint depth = uint(args.depth);
  fold_epilogue(tile.row, 1, tile.col);
  Sum(TILE_ROWS, TILE_COLS) sums = Sum(TILE_ROWS, TILE_COLS)(0);

  // Only a long run of loads without bounds lets the driver overlap them with the matmuls.
  uint done = 0;
  if (row + TILE_ROWS <= args.rows && col + TILE_COLS <= args.cols) {
    Layout(ALL_INSIDE) inputs = OPERAND_LAYOUT(ALL_INSIDE, args.rows, depth, args.src[0].stride);
    Layout(ALL_INSIDE) weights = OPERAND_LAYOUT(ALL_INSIDE, args.cols, depth, depth);
    done = depth / (RUN * SLAB) * RUN;
    ROLLED for (uint run = 0; run < depth / (RUN * SLAB); run++) {
      UNROLL for (uint i = 0; i < RUN; i++) MULTIPLY(inputs, weights, (run * RUN + i) * SLAB)
    }
  }
  Layout(ZEROS_OUTSIDE) inputs = OPERAND_LAYOUT(ZEROS_OUTSIDE, args.rows, depth, args.src[0].stride);
  Layout(ZEROS_OUTSIDE) weights = OPERAND_LAYOUT(ZEROS_OUTSIDE, args.cols, depth, depth);
  ROLLED for (uint i = done; i * SLAB < depth; i++) MULTIPLY(inputs, weights, i * SLAB)
  epilogue_tile(Result(float)(sums), tile.row, 1, tile.col);
  END_KERNEL
}
