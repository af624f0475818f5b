// src[0] [rows, depth] times the transpose of src[1] [cols, depth] on cooperative matrices, or with CONV a
// convolution. Each subgroup takes a block of the tile. A slab is four chunks of the depth.
#include "vulkan/cooperative.glsl"

layout(constant_id = 7) const int STAGES = 1;  // slabs in shared memory; with 2, a round needs only one barrier
layout(constant_id = 8) const int BLOCK_ROWS = 32;
layout(constant_id = 9) const int BLOCK_COLS = 32;

#if INT8  // the rows of the smallest matrices are half a chunk
#define SCRATCH_TYPE uvec2
#define ITEMS 2  // of scratch in a chunk
#define BYTES 1  // of a value
#else
#define SCRATCH_TYPE uvec4
#define ITEMS 1
#define BYTES 2
#endif
const int CHUNK = 16 / BYTES;  // values
const int SLAB = 4 * CHUNK;
const int PITCH = 5;                      // chunks in a row of a slab; the fifth spreads the rows over the banks
const int STAGE = 2 * TILE_ROWS * PITCH;  // a slab of both operands
const int DOWN = BLOCK_ROWS / M;
const int ACROSS = BLOCK_COLS / N;
const int QUADS = BLOCK_COLS / 4;
const int RESULTS = TILE_ROWS / DOWN * (TILE_COLS / BLOCK_COLS) * (QUADS + 1);  // chunks for M rows of each block
#define SCRATCH_SIZE (ITEMS * (STAGES * STAGE > RESULTS ? STAGES * STAGE : RESULTS))
#include "portable/epilogue.h"
#include "portable/tiling.h"
#include "vulkan/elements.glsl"

const int SLOTS = THREADS / 4;
const int FETCHES = TILE_ROWS / SLOTS;  // rows of each operand that a thread fetches a chunk of

void share(int at, uvec4 chunk) {
#if INT8
  scratch[2 * at] = chunk.xy;
  scratch[2 * at + 1] = chunk.zw;
#else
  scratch[at] = chunk;
#endif
}

vec4 shared_sums(int at) {
#if INT8
  return vec4(ivec4(scratch[2 * at], scratch[2 * at + 1]));
#else
  return from_f32s(scratch[at]);
#endif
}

uvec4 inputs[FETCHES];
uvec4 weights[FETCHES];

void share_fetched(int stage, float input_scale, float weight_scale) {
  UNROLL for (int f = 0; f < FETCHES; f++) {
    int at = stage + ((THREAD >> 2) + f * SLOTS) * PITCH + (THREAD & 3);
    share(at, scaled(inputs[f], input_scale));
    share(at + TILE_ROWS * PITCH, scaled(weights[f], weight_scale));
  }
}

KERNEL {
  Tile tile = tile_of(GROUP);
  float input_scale = scale_of(0);
  float weight_scale = scale_of(1);
  int block_row = SUBGROUP_ID / (TILE_COLS / BLOCK_COLS) * BLOCK_ROWS;
  int block_col = SUBGROUP_ID % (TILE_COLS / BLOCK_COLS) * BLOCK_COLS;
  int own = (THREAD & 3) * CHUNK;  // where the thread's chunk starts in a slab

  // Only the last slab can be ragged. It goes first, so that the loop has no bounds to check.
  // Past the edges of the tile a thread fetches the last row again; those results are dropped.
  int last = (args.depth - 1) / SLAB * SLAB;
  int input_start[FETCHES];  // of the row, or in a convolution of the voxel under the tap
  int weight_start[FETCHES];
  Voxel origin[FETCHES];
  Voxel tap;
  if (CONV != 0) tap = first_tap(last + own);
  UNROLL for (int f = 0; f < FETCHES; f++) {
    int row = min(tile.row + (THREAD >> 2) + f * SLOTS, args.rows - 1);
    if (CONV != 0) origin[f] = origin_of(row);
    input_start[f] = row * args.src[0].stride;
    weight_start[f] = min(tile.col + (THREAD >> 2) + f * SLOTS, args.cols - 1) * args.depth;
    inputs[f] = weights[f] = uvec4(0);
    if (last + own < args.depth) {
      int at = CONV != 0 ? under_tap(origin[f], tap) : input_start[f] + last + own;
      if (at >= 0) inputs[f] = load128(args.src[0].data, at * BYTES);
      weights[f] = load128(args.src[1].data, (weight_start[f] + last + own) * BYTES);
    }
  }
  share_fetched(0, input_scale, weight_scale);
  SYNC();
  if (CONV != 0) tap = first_tap(own);

  Sum sums[DOWN][ACROSS];
  UNROLL for (int m = 0; m < DOWN; m++) {
    UNROLL for (int n = 0; n < ACROSS; n++) sums[m][n] = Sum(0);
  }

  // Each round fetches a slab into registers, and multiplies the one before while that is under way. What the last
  // round fetches is not used.
  int stage = 0;
  ROLLED for (int k = 0; k <= last; k += SLAB) {
    int mine = min(k + own, args.depth - CHUNK);
#if CONV
    if (tap.channel < SLAB) {  // the tap is new
      UNROLL for (int f = 0; f < FETCHES; f++) input_start[f] = under_tap(origin[f], Voxel(tap.t, tap.y, tap.x, 0));
    }
    UNROLL for (int f = 0; f < FETCHES; f++) {
      inputs[f] = uvec4(0);
      if (input_start[f] >= 0) inputs[f] = load128(args.src[0].data, (input_start[f] + tap.channel) * BYTES);
    }
    tap = advanced(tap, SLAB);
#else
    UNROLL for (int f = 0; f < FETCHES; f++) inputs[f] = load128(args.src[0].data, (input_start[f] + mine) * BYTES);
#endif
    UNROLL for (int f = 0; f < FETCHES; f++) weights[f] = load128(args.src[1].data, (weight_start[f] + mine) * BYTES);

    // Always true. Without a branch between the fetches and the matmuls, NVIDIA's driver makes a kernel that is a tenth slower.
    if (STAGES == 1 || k < args.depth) {
      UNROLL for (int part = 0; part < SLAB / K; part++) {
        int start = stage * ITEMS + part * (K * ITEMS / CHUNK);
        Right right[ACROSS];
        UNROLL for (int n = 0; n < ACROSS; n++) {
          coopMatLoad(right[n], scratch, start + (TILE_ROWS + block_col + n * N) * (PITCH * ITEMS), PITCH * ITEMS, BY_COLUMNS);
        }
        UNROLL for (int m = 0; m < DOWN; m++) {
          Left left;
          coopMatLoad(left, scratch, start + (block_row + m * M) * (PITCH * ITEMS), PITCH * ITEMS, BY_ROWS);
          UNROLL for (int n = 0; n < ACROSS; n++) sums[m][n] = coopMatMulAdd(left, right[n], sums[m][n]);
        }
      }
    }
    if (STAGES == 1) SYNC();
    else stage = STAGE - stage;
    share_fetched(stage, input_scale, weight_scale);
    SYNC();
  }

  // M rows at a time go through shared memory, where a lane finds BATCH rows of the same four columns.
  const int BANDS = M / BATCH;
  int staged = SUBGROUP_ID * M * (QUADS + 1);
  ROLLED for (int m = 0; m < DOWN; m++) {
    UNROLL for (int i = 0; i < DOWN; i++) {
      if (i != m) continue;  // a variable index would move the sums out of registers
      UNROLL for (int n = 0; n < ACROSS; n++) coopMatStore(sums[i][n], scratch, (staged + n * (N / 4)) * ITEMS, (QUADS + 1) * ITEMS, BY_ROWS);
    }
    SYNC_SUBGROUP();
    ROLLED for (int item = LANE; item < BANDS * QUADS; item += SUBGROUP) {
      int band = item / QUADS;
      int quad = item % QUADS;
      Batch b;
      EVERY(i) b.v[i] = shared_sums(staged + (band + i * BANDS) * (QUADS + 1) + quad) / input_scale / weight_scale;
      Places p = going_down(tile.row + block_row + m * M + band, tile.col + block_col + quad * 4, BANDS);
      if (p.count > 0) run_epilogue(p, b);
    }
    SYNC_SUBGROUP();
  }
  END_KERNEL
}
