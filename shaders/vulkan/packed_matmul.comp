// src[0] [rows, depth] times the transpose of src[1] [cols, depth] with pairs of F16, or with CONV a convolution. The
// operands are BF16 in aligned chunks of eight. The threads form lines of 16. Each holds ROWS rows by SPAN quads of columns.
//
// The sums are F32, and grow by one slab of the depth at a time. See packed.glsl for the arithmetic inside a slab.
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#define SPAN (TILE_COLS / 64)
#define SLOTS (TILE_ROWS + TILE_COLS)  // the inputs' rows, then the weights'; one thread fetches each
#define BATCH 2
#include "portable/epilogue.h"
#include "portable/tiling.h"
#include "vulkan/packed.glsl"

const int ROWS = TILE_ROWS * 16 / THREADS;

shared float16_t halves[SLAB][SLOTS];
shared float units[SLOTS];

Tile tile;
int start;  // of the thread's row, in values
Voxel origin;
Voxel tap;

// The thread's part of the slab at k. A convolution has to fetch the slabs in order.
Slab fetch(int k) {
  Slab slab;
  bool is_input = THREAD < TILE_ROWS;
  Ptr data = is_input ? args.src[0].data : args.src[1].data;
  UNROLL for (int c = 0; c < SLAB / 8; c++) {
    int at = k + 8 * c < args.depth ? start + k + 8 * c : -1;
    if (CONV != 0) {
      if (is_input) at = under_tap(origin, tap);
      tap = advanced(tap, 8);
    }
    slab.chunks[c] = load128(data, max(at, 0) * 2) & (at < 0 ? 0u : ~0u);
  }
  return slab;
}

KERNEL {
  tile = tile_of(GROUP);
  int tx = THREAD & 15;
  int ty = THREAD >> 4;

  // Past the edges a thread fetches the last row again; those results are dropped. The weights' slots are in the
  // order that puts each thread's quads side by side.
  int row = min(tile.row + THREAD, args.rows - 1);
  int quad = (THREAD - TILE_ROWS) >> 2 & (TILE_COLS / 4 - 1);
  int col = min(tile.col + quad % SPAN * 64 + quad / SPAN * 4 + (THREAD & 3), args.cols - 1);
  start = THREAD < TILE_ROWS ? row * args.src[0].stride : col * args.depth;
  if (CONV != 0) {
    origin = origin_of(row);
    tap = first_tap(0);
  }

  vec4 sums[SPAN * ROWS];
  UNROLL for (int i = 0; i < SPAN * ROWS; i++) sums[i] = splat(0.0f);

  ROLLED for (int k = 0; k < args.depth; k += SLAB) {
    SYNC();
    if (THREAD < SLOTS) {
      Slab slab = fetch(k);
      uint exponent = exponent_of(slab);
      units[THREAD] = unit_of(exponent);
      UNROLL for (int i = 0; i < SLAB; i++) halves[i][THREAD] = half_of(slab, i, exponent);
    }
    SYNC();

    f16vec4 partial[SPAN * ROWS];
    UNROLL for (int i = 0; i < SPAN * ROWS; i++) partial[i] = f16vec4(0.0hf);
    ROLLED for (int run = 0; run < SLAB; run += RUN) {
      UNROLL for (int i = 0; i < RUN; i++) {
        UNROLL for (int s = 0; s < SPAN; s++) {
          f16vec4 w = QUAD(f16vec4, halves[run + i], TILE_ROWS + 4 * (SPAN * tx + s));
          UNROLL for (int r = 0; r < ROWS; r++) partial[s * ROWS + r] = fma(f16vec4(halves[run + i][ROWS * ty + r]), w, partial[s * ROWS + r]);
        }
      }
    }
    UNROLL for (int s = 0; s < SPAN; s++) {
      vec4 weight_units = QUAD(vec4, units, TILE_ROWS + 4 * (SPAN * tx + s));
      UNROLL for (int r = 0; r < ROWS; r++) sums[s * ROWS + r] += vec4(partial[s * ROWS + r]) * (weight_units * units[ROWS * ty + r]);
    }
  }

  // A variable index would move the sums out of registers.
  ROLLED for (int n = 0; n < SPAN * ROWS; n += BATCH) {
    Batch b = all_of(splat(0.0f));
    UNROLL for (int i = 0; i < SPAN * ROWS; i++) {
      if (i / BATCH * BATCH == n) b.v[i % BATCH] = sums[i];
    }
    Places p = going_down(tile.row + ROWS * ty + n % ROWS, tile.col + n / ROWS * 64 + 4 * tx, 1);
    if (p.count > 0) run_epilogue(p, b);
  }
  END_KERNEL
}
