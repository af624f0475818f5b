// src[0] [rows, depth] times the transpose of src[1] [cols, depth] on tensor cores, or with CONV a convolution.
// Both are BF16 in aligned chunks of eight. Four warps each take a quarter of the tile, while later slabs of the
// depth are on their way to shared memory.
#define BATCH (TILE_ROWS / 16)
#include "portable/epilogue.h"
#include "portable/tiling.h"
#include "cuda/tensor_core.cuh"

constexpr int Slab = 64;                         // values of the depth
constexpr int HalfStage = TILE_ROWS * Slab * 2;  // bytes of one operand's slab
constexpr int Fetches = TILE_ROWS / 16;          // rows of each operand that a thread fetches a chunk of
constexpr int Down = TILE_ROWS / 32, Across = TILE_COLS / 16;

struct Fragments {
  uint left[Down][4], right[Across / 2][4];
};

FN void load_fragments(Fragments &f, int stage, int step) {
  int base = stage * 2 * HalfStage;
  UNROLL for (int m = 0; m < Down; m++) {
    load_matrices(f.left[m], base + m * 16 * Slab * 2 + left_chunk<Slab>((WARP >> 1) * Down * 16, step * 2));
  }
  UNROLL for (int n = 0; n < Across / 2; n++) {
    load_matrices(f.right[n], base + HalfStage + n * 16 * Slab * 2 + right_chunk<Slab>((WARP & 1) * Across * 8, step * 2));
  }
}

KERNEL {
  const Tile tile = tile_of(PASS GROUP);
  const int depth = INT(args.depth), chunk = THREAD & 7, slot = THREAD >> 3;
  const int rows_left = INT(min(args.rows - tile.row, INDEX(TILE_ROWS))) - slot, cols_left = INT(args.cols) - tile.col - slot;
  const char *inputs = POINTER(args.src[0].data) + (CONV ? 0 : ((tile.row + slot) * args.src[0].stride + chunk * 8) * 2);
  const char *weights = POINTER(args.src[1].data) + (INDEX(tile.col + slot) * depth + chunk * 8) * 2;

  Voxel *origins = (Voxel *)(shared_memory + STAGES * 2 * HalfStage);
  Voxel tap;
  if (CONV) {
    if (THREAD < TILE_ROWS) origins[THREAD] = origin_of(PASS tile.row + THREAD);
    tap = first_tap(PASS chunk * 8);
    SYNC();
  }

  // Fetches a quarter of the slab at k, so that the copies are spread among the matmuls.
  int k = 0;
  auto fetch = [&](int stage, int quarter) {
    const int to = stage * 2 * HalfStage + swizzled<Slab>(slot, chunk);
    const bool inside = k + chunk * 8 < depth;
    UNROLL for (int j = 0; j < Fetches / 4; j++) {
      const int r = (quarter * Fetches / 4 + j) * 16;
      const Index at = CONV ? under_tap(PASS origins[slot + r], tap) : r * args.src[0].stride + k;
      copy_async(to + r * Slab * 2, inputs + at * 2, r < rows_left && (CONV ? at >= 0 : inside));
      copy_async(to + HalfStage + r * Slab * 2, weights + (INDEX(r) * depth + k) * 2, r < cols_left && inside);
    }
    if (quarter == 3) {
      commit_copies();
      k += Slab;
      if (CONV) tap = advanced(PASS tap, Slab);
    }
  };
  ROLLED for (int stage = 0; stage < STAGES - 1; stage++) {
    UNROLL for (int quarter = 0; quarter < 4; quarter++) fetch(stage, quarter);
  }

  vec4 sums[Down][Across] = {};
  Fragments fragments[2];
  await_copies<STAGES - 2>();
  SYNC();
  load_fragments(fragments[0], 0, 0);
  int reading = 0, writing = STAGES - 1;
  ROLLED for (int done = 0; done < depth; done += Slab) {
    UNROLL for (int step = 0; step < 4; step++) {
      fetch(writing, step);
      if (step == 3) {  // every warp has its last fragments of this slab, and the next slab has arrived
        await_copies<STAGES - 2>();
        SYNC();
        writing = reading;
        reading = reading == STAGES - 1 ? 0 : reading + 1;
      }
      load_fragments(fragments[(step + 1) & 1], reading, (step + 1) & 3);
      const Fragments &f = fragments[step & 1];
      UNROLL for (int m = 0; m < Down; m++) {
        UNROLL for (int n = 0; n < Across; n++) mma(sums[m][n], f.left[m], f.right[n / 2][n % 2 * 2], f.right[n / 2][n % 2 * 2 + 1]);
      }
    }
  }
  await_copies<0>();
  SYNC();
  epilogue_warp(PASS sums, tile.row + (WARP >> 1) * Down * 16, 1, tile.col + (WARP & 1) * Across * 8);
  END_KERNEL
}
