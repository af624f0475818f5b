// src[0] [rows, depth] times the transpose of src[1] [cols, depth] on cooperative matrices, or with CONV a
// convolution. Each subgroup takes a block of a square, and a tile is one square, or with QUANTIZING two side by side.
// A slab is four chunks of the depth.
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
#define SIDE TILE_ROWS  // of a square
const int CHUNK = 16 / BYTES;  // values
const int SLAB = 4 * CHUNK;
const int PITCH = 5;                 // chunks in a row of a slab; the fifth spreads the rows over the banks
const int STAGE = 2 * SIDE * PITCH;  // a slab of both operands
const int DOWN = BLOCK_ROWS / M;
const int ACROSS = BLOCK_COLS / N;
const int QUADS = BLOCK_COLS / 4;
const int RESULTS = SIDE / DOWN * (SIDE / BLOCK_COLS) * (QUADS + 1);  // chunks for M rows of each block
#define SCRATCH_SIZE (ITEMS * (STAGES * STAGE > RESULTS ? STAGES * STAGE : RESULTS))
#include "portable/epilogue.h"
#include "portable/tiling.h"
#include "vulkan/elements.glsl"
#include "vulkan/chunks.glsl"
#if RESCALING
#include "vulkan/run_scales.glsl"
#endif

const int SLOTS = THREADS / 4;
const int FETCHES = SIDE / SLOTS;  // rows of each operand that a thread fetches a chunk of

vec4 shared_sums(int at) { return INT8 != 0 ? vec4(ivec4(shared_chunk(at))) : from_f32s(shared_chunk(at)); }

uvec4 inputs[FETCHES];
uvec4 weights[FETCHES];

void share_fetched(int stage, float input_scale, float weight_scale) {
  UNROLL for (int f = 0; f < FETCHES; f++) {
    int at = stage + ((THREAD >> 2) + f * SLOTS) * PITCH + (THREAD & 3);
    share(at, scaled(inputs[f], input_scale));
    share(at + SIDE * PITCH, scaled(weights[f], weight_scale));
  }
}

Sum sums[DOWN][ACROSS];
#define BLOCK_ROW (SUBGROUP_ID / (SIDE / BLOCK_COLS) * BLOCK_ROWS)  // the first of the subgroup's

#if RESCALING
shared int row_numbers[16];

// A matrix does not say which row an element is in. But one that is loaded with a stride of 0 has each row's value in all columns.
void measure_sums(int first) {
  Sum rows;
  coopMatLoad(rows, row_numbers, 0, 0, BY_COLUMNS);
  UNROLL for (int m = 0; m < DOWN; m++) {
    UNROLL for (int i = 0; i < rows.length(); i++) {
      int largest = 0;
      UNROLL for (int n = 0; n < ACROSS; n++) largest = max(largest, abs(sums[m][n][i]));
      atomicMax(bounds[first + BLOCK_ROW + m * M + rows[i]], uint(largest));
    }
  }
}

void shift_sums(int run) {
  UNROLL for (int m = 0; m < DOWN; m++) {
    Sum by;
    coopMatLoad(by, shifts, run % PLANNED * SIDE + BLOCK_ROW + m * M, 0, BY_COLUMNS);
    UNROLL for (int i = 0; i < by.length(); i++) {
      UNROLL for (int n = 0; n < ACROSS; n++) sums[m][n][i] = SHIFTED(sums[m][n][i], by[i]);
    }
  }
}
#endif

void multiply(Tile tile) {
  float input_scale = scale_of(0);
  float weight_scale = scale_of(1);
  int block_col = SUBGROUP_ID % (SIDE / BLOCK_COLS) * BLOCK_COLS;
  int own = (THREAD & 3) * CHUNK;  // where the thread's chunk starts in a slab

  // Only the last slab can be ragged. It goes first, so that the loop has no bounds to check. But runs go in order.
  // Past the edges of the tile a thread fetches the last row again; those results are dropped.
  int last = (args.depth - 1) / SLAB * SLAB;
  int first = RESCALING != 0 ? 0 : last;
  int input_start[FETCHES];  // of the row, or in a convolution of the voxel under the tap
  int weight_start[FETCHES];
  Voxel origin[FETCHES];
  Voxel tap;
  if (CONV != 0) tap = first_tap(first + own);
  UNROLL for (int f = 0; f < FETCHES; f++) {
    int row = min(tile.row + (THREAD >> 2) + f * SLOTS, args.rows - 1);
    if (CONV != 0) origin[f] = origin_of(row);
    input_start[f] = row * args.src[0].stride;
    weight_start[f] = min(tile.col + (THREAD >> 2) + f * SLOTS, args.cols - 1) * args.depth;
    inputs[f] = weights[f] = uvec4(0);
    if (first + own < args.depth) {
      int at = CONV != 0 ? under_tap(origin[f], tap) : input_start[f] + first + own;
      if (at >= 0) inputs[f] = load128(args.src[0].data, at * BYTES);
      weights[f] = load128(args.src[1].data, (weight_start[f] + first + own) * BYTES);
    }
  }
  share_fetched(0, input_scale, weight_scale);
#if RESCALING
  if (THREAD < 16) row_numbers[THREAD] = THREAD;
#endif
  SYNC();
  if (CONV != 0) tap = first_tap(own);

  UNROLL for (int m = 0; m < DOWN; m++) {
    UNROLL for (int n = 0; n < ACROSS; n++) sums[m][n] = Sum(0);
  }

  // Each round fetches a slab into registers, and multiplies the one before while that is under way. What the last
  // round fetches is not used.
  int stage = 0;
  ROLLED for (int k = 0; k <= last; k += SLAB) {
#if RESCALING
    if (k % (PLANNED * 256) == 0) plan_runs(tile.row, k / (PLANNED * 256));
    if (STAGES == 1 && k % 256 == 0) shift_sums(k / 256);
#endif
    int mine = min(k + RESCALING * SLAB + own, args.depth - CHUNK);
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
#if RESCALING
    if (STAGES == 2 && k % 256 == 0) shift_sums(k / 256);  // while the slab is under way, if there are registers for that
#endif

    // Always true. Without a branch between the fetches and the matmuls, NVIDIA's driver makes a kernel that is a tenth slower.
    if (STAGES == 1 || k < args.depth) {
      UNROLL for (int part = 0; part < SLAB / K; part++) {
        int start = stage * ITEMS + part * (K * ITEMS / CHUNK);
        Right right[ACROSS];
        UNROLL for (int n = 0; n < ACROSS; n++) {
          coopMatLoad(right[n], scratch, start + (SIDE + block_col + n * N) * (PITCH * ITEMS), PITCH * ITEMS, BY_COLUMNS);
        }
        UNROLL for (int m = 0; m < DOWN; m++) {
          Left left;
          coopMatLoad(left, scratch, start + (BLOCK_ROW + m * M) * (PITCH * ITEMS), PITCH * ITEMS, BY_ROWS);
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
#if RESCALING
      EVERY(i) b.v[i] *= unit_of(BLOCK_ROW + m * M + band + i * BANDS);
#endif
      Places p = going_down(tile.row + BLOCK_ROW + m * M + band, tile.col + block_col + quad * 4, BANDS);
      if (p.count > 0) run_epilogue(p, b);
    }
    SYNC_SUBGROUP();
  }
}

#include "vulkan/squares.glsl"
