// The entry of a kernel whose attend() computes one head of a tile of queries. With QUANTIZING, a group takes the heads of a run.
#if QUANTIZING
#include "vulkan/quantize_runs.glsl"
#endif

KERNEL {
  int queries = args.rows / args.heads;
  int blocks = (queries + TILE_ROWS - 1) / TILE_ROWS;
  int first = GROUP % blocks * TILE_ROWS;
#if QUANTIZING
  const int HEADS = 256 / TILE_COLS;
  int run = GROUP / blocks;
  ROLLED for (int head = HEADS * run; head < HEADS * run + HEADS; head++) {
    SYNC();
    attend(first, queries, head);
  }
  quantize_runs(first, queries, args.heads * TILE_COLS, run, args.src[3]);
#else
  attend(first, queries, GROUP / blocks);
#endif
  END_KERNEL
}
