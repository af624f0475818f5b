// src[0] [rows, depth] times the transpose of src[1] [cols, depth] in F32, or with CONV a convolution.
// The 16 x 16 threads each hold 4·SPAN rows by SPAN quads of columns, and take 16 of the depth at a time.
#define SPAN (TILE_ROWS / 64)
#define PITCH (TILE_ROWS + 2)  // of a [4 quads of depth, tile] array; the padding spreads stores over the banks
#define SCRATCH_TYPE vec4
#define SCRATCH_SIZE (8 * PITCH)
#include "portable/epilogue.h"
#include "portable/tiling.h"

FN vec4 read_depth(USING Matrix m, Index row, int k) {
  return k < args.depth ? read4(PASS m, row * m.stride + k, args.depth - k) : splat(0.0f);
}

FN vec4 read_taps(USING Voxel origin, Voxel tap) {
  Matrix x = args.src[0];
  if (x.aligned != 0) {
    Index at = under_tap(PASS origin, tap);
    return at < 0 ? splat(0.0f) : read4(PASS x, at, 4);
  }
  vec4 v = splat(0.0f);
  ROLLED for (int i = 0; i < 4; i++) {
    Index at = under_tap(PASS origin, advanced(PASS tap, i));
    v = make4(v.y, v.z, v.w, at < 0 ? 0.0f : read1(POINTER(x.data), x.type, at));
  }
  return v;
}

KERNEL {
  Tile tile = tile_of(PASS GROUP);
  int tx = THREAD & 15;
  int ty = THREAD >> 4;

  // What this thread fetches. Past the edges it repeats the last row; those results are dropped.
  // Slot 16·j + tx of the weights holds column 4·tx + j, so that neighboring threads read neighboring slots.
  int quad = THREAD & 3;
  int slot = THREAD >> 2;
  Index input_row[SPAN];
  Index weight_row[SPAN];
  Voxel origin[SPAN];
  UNROLL for (int s = 0; s < SPAN; s++) {
    input_row[s] = min(tile.row + slot + 64 * s, args.rows - 1);
    weight_row[s] = min(INDEX(tile.col + (slot & 15) * 4 + (slot >> 4) + 64 * s), args.cols - 1);
    if (CONV != 0) origin[s] = origin_of(PASS input_row[s]);
  }
  Voxel tap;
  if (CONV != 0) tap = first_tap(PASS quad * 4);

  vec4 sums[4 * SPAN * SPAN];
  UNROLL for (int i = 0; i < 4 * SPAN * SPAN; i++) sums[i] = splat(0.0f);
#if SPAN == 1  // has the registers to sum in blocks, which keeps very long sums accurate
  vec4 blocks[4];
  UNROLL for (int i = 0; i < 4; i++) blocks[i] = splat(0.0f);
#endif

  // Each round fetches a slab into registers, and multiplies the one before while that is under way.
  ROLLED for (int k = 0; k < args.depth + 16; k += 16) {
    vec4 inputs[SPAN];
    vec4 weights[SPAN];
    UNROLL for (int s = 0; s < SPAN; s++) {
      inputs[s] = CONV != 0 ? read_taps(PASS origin[s], tap) : read_depth(PASS args.src[0], input_row[s], k + quad * 4);
      weights[s] = read_depth(PASS args.src[1], weight_row[s], k + quad * 4);
    }
    if (CONV != 0) tap = advanced(PASS tap, 16);

    if (k > 0) {
      UNROLL for (int q = 0; q < 4; q++) {
        UNROLL for (int s = 0; s < SPAN; s++) {
          int at = (4 + q) * PITCH + 64 * s + tx;
          vec4 w0 = scratch[at];
          vec4 w1 = scratch[at + 16];
          vec4 w2 = scratch[at + 32];
          vec4 w3 = scratch[at + 48];
          UNROLL for (int r = 0; r < 4 * SPAN; r++) {
            vec4 x = scratch[q * PITCH + 16 * r + ty];
            vec4 sum = sums[s * 4 * SPAN + r];
            sums[s * 4 * SPAN + r] =
                make4(dot_onto(sum.x, x, w0), dot_onto(sum.y, x, w1), dot_onto(sum.z, x, w2), dot_onto(sum.w, x, w3));
          }
        }
      }
    }
#if SPAN == 1
    if ((k & 1023) == 0 || k >= args.depth) {
      UNROLL for (int i = 0; i < 4; i++) {
        blocks[i] = blocks[i] + sums[i];
        sums[i] = k >= args.depth ? blocks[i] : splat(0.0f);
      }
    }
#endif
    SYNC();
    UNROLL for (int s = 0; s < SPAN; s++) {
      scratch[quad * PITCH + slot + 64 * s] = inputs[s];
      scratch[(4 + quad) * PITCH + slot + 64 * s] = weights[s];
    }
    SYNC();
  }

  // The loop keeps the epilogue from being inlined many times. It shifts the sums, because a variable index would move
  // them out of registers.
  ROLLED for (int n = 0; n < SPAN * SPAN; n++) {
    Batch b;
    EVERY(i) b.v[i] = sums[i];
    Places p = going_down(PASS tile.row + 64 * (n % SPAN) + ty, INDEX(tile.col + 64 * (n / SPAN) + 4 * tx), 16);
    if (p.count > 0) run_epilogue(PASS p, b);
    UNROLL for (int i = 4; i < 4 * SPAN * SPAN; i++) sums[i - 4] = sums[i];
  }
  END_KERNEL
}
