// The entry of a kernel whose multiply() computes a square of the result. With QUANTIZING, a tile is as wide as a run.
#if QUANTIZING
#include "vulkan/quantize_runs.glsl"
#endif

KERNEL {
  Tile tile = tile_of(GROUP);
#if QUANTIZING
  UNROLL for (int i = 0; i < TILE_COLS / SIDE; i++) {  // Intel's compiler would hoist so much out of a loop that it spills
    SYNC();
    multiply(Tile(tile.row, tile.col + i * SIDE));
  }
  quantize_runs(tile.row, args.rows, args.cols, tile.col / 256, args.src[2]);
#else
  multiply(tile);
#endif
  END_KERNEL
}
