// src[0] [rows, depth] times the transpose of src[1] [cols, depth] on cooperative matrices, or with CONV a
// convolution. Four subgroups each take a quarter of the tile, 32 of the depth at a time.
#include "vulkan/cooperative.glsl"

const int PITCH = 5;                      // chunks in a row of a slab; the fifth spreads the rows over the banks
const int STAGE = 2 * TILE_ROWS * PITCH;  // a slab of both operands
const int QUARTER = TILE_ROWS / 2;
const int DOWN = QUARTER / M;
const int ACROSS = QUARTER / N;
const int FETCHES = TILE_ROWS / SUBGROUP;  // rows of each operand that a thread fetches a chunk of
#define SCRATCH_SIZE (ROOM * STAGE)
#include "portable/epilogue.h"
#include "portable/tiling.h"
#include "vulkan/elements.glsl"

KERNEL {
  Tile tile = tile_of(GROUP);
  float input_scale = scale_of(0);
  float weight_scale = scale_of(1);
  int chunk = THREAD & 3;
  int slot = THREAD >> 2;

  // Past the edges a thread fetches the last row again; those results are dropped.
  int input_start[FETCHES];
  int weight_start[FETCHES];
  Voxel origin[FETCHES];
  UNROLL for (int f = 0; f < FETCHES; f++) {
    int row = min(tile.row + slot + f * SUBGROUP, args.rows - 1);
    if (CONV != 0) origin[f] = origin_of(row);
    input_start[f] = row * args.src[0].stride;
    weight_start[f] = min(tile.col + slot + f * SUBGROUP, args.cols - 1) * args.depth;
  }
  Voxel tap;
  if (CONV != 0) tap = first_tap(chunk * 8);

  Sum sums[DOWN][ACROSS];
  UNROLL for (int m = 0; m < DOWN; m++) {
    UNROLL for (int n = 0; n < ACROSS; n++) sums[m][n] = Sum(0.0f);
  }

  // Each round fetches a slab into registers, and multiplies the one before while that is under way.
  int stage = 0;
  ROLLED for (int k = 0; k < args.depth + 32; k += 32) {
    uvec4 inputs[FETCHES];
    uvec4 weights[FETCHES];
    int mine = k + chunk * 8;
    UNROLL for (int f = 0; f < FETCHES; f++) {
      int at = CONV != 0 ? under_tap(origin[f], tap) : mine < args.depth ? input_start[f] + mine : -1;
      inputs[f] = weights[f] = uvec4(0);
      if (at >= 0) inputs[f] = load128(args.src[0].data, at * 2);
      if (mine < args.depth) weights[f] = load128(args.src[1].data, (weight_start[f] + mine) * 2);
    }
    if (CONV != 0) tap = advanced(tap, 32);

    if (k > 0) {
      UNROLL for (int part = 0; part < 32 / K; part++) {
        Right right[ACROSS];
        UNROLL for (int n = 0; n < ACROSS; n++) {
          int row = TILE_ROWS + (SUBGROUP_ID & 1) * QUARTER + n * N;
          coopMatLoad(right[n], scratch, stage + row * PITCH + part * (K / 8), PITCH, BY_COLUMNS);
        }
        UNROLL for (int m = 0; m < DOWN; m++) {
          Left left;
          coopMatLoad(left, scratch, stage + ((SUBGROUP_ID >> 1) * QUARTER + m * M) * PITCH + part * (K / 8), PITCH, BY_ROWS);
          UNROLL for (int n = 0; n < ACROSS; n++) sums[m][n] = coopMatMulAdd(left, right[n], sums[m][n]);
        }
      }
    }
    if (ROOM == 1) SYNC();
    else stage = STAGE - stage;
    UNROLL for (int f = 0; f < FETCHES; f++) {
      int at = stage + (slot + f * SUBGROUP) * PITCH + chunk;
      scratch[at] = scaled(inputs[f], input_scale);
      scratch[at + TILE_ROWS * PITCH] = scaled(weights[f], weight_scale);
    }
    SYNC();
  }

  // M rows at a time go through shared memory, where a lane finds BATCH rows of the same four columns.
  const int QUADS = QUARTER / 4;
  const int BANDS = M / BATCH;
  int staged = SUBGROUP_ID * M * (QUADS + 1);
  ROLLED for (int m = 0; m < DOWN; m++) {
    UNROLL for (int n = 0; n < ACROSS; n++) {
      coopMatStore(sums[0][n], scratch, staged + n * (N / 4), QUADS + 1, BY_ROWS);
      UNROLL for (int i = 1; i < DOWN; i++) sums[i - 1][n] = sums[i][n];  // a variable index would leave registers
    }
    SYNC_SUBGROUP();
    ROLLED for (int item = LANE; item < BANDS * QUADS; item += SUBGROUP) {
      int band = item / QUADS;
      int quad = item % QUADS;
      Batch b;
      EVERY(i) b.v[i] = from_f32s(scratch[staged + (band + i * BANDS) * (QUADS + 1) + quad]) / input_scale / weight_scale;
      Places p = going_down(tile.row + (SUBGROUP_ID >> 1) * QUARTER + m * M + band, tile.col + (SUBGROUP_ID & 1) * QUARTER + quad * 4, BANDS);
      if (p.count > 0) run_epilogue(p, b);
    }
    SYNC_SUBGROUP();
  }
  END_KERNEL
}
