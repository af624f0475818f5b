// src[0] [rows, depth] times the transpose of src[1] [cols, depth] in int8, with the dot product of four packed codes.
// The threads form lines of 16. Each holds ROWS rows by SPAN quads of columns. A slab is four chunks of 16 codes.
#extension GL_EXT_integer_dot_product : require
#define SIDE TILE_ROWS  // of a square; see squares.glsl
#define SPAN (SIDE / 64)
#define PITCH (TILE_ROWS + 2)  // of a [4 chunks, tile] array; the padding spreads stores over the banks
#define SCRATCH_TYPE ivec4
#define SCRATCH_SIZE (QUANTIZING != 0 ? 5 * 256 : 8 * PITCH)
#define ITEMS 1
#define BATCH 2
#define COHERENT coherent
#define SYNC_RESULT() groupMemoryBarrier(), SYNC()
#include "portable/epilogue.h"
#include "portable/tiling.h"
#include "vulkan/chunks.glsl"
#if RESCALING
#include "vulkan/run_scales.glsl"
#endif

const int LINES = THREADS / 16;
const int ROWS = TILE_ROWS / LINES;
const int SLOTS = THREADS / 4;
const int FETCHES = TILE_ROWS / SLOTS;  // rows of each operand that a thread fetches a chunk of

int dot_chunks(int sum, ivec4 a, ivec4 b) {
  UNROLL for (int i = 0; i < 4; i++) sum += dotPacked4x8EXT(a[i], b[i]);
  return sum;
}

ivec4 sums[SPAN * ROWS];

#if RESCALING
void measure_sums(int first) {
  UNROLL for (int r = 0; r < ROWS; r++) {
    ivec4 largest = ivec4(0);
    UNROLL for (int j = 0; j < SPAN; j++) largest = max(largest, abs(sums[j * ROWS + r]));
    atomicMax(bounds[first + r * LINES + (THREAD >> 4)], uint(max(max(largest.x, largest.y), max(largest.z, largest.w))));
  }
}

void shift_sums(int run) {
  UNROLL for (int i = 0; i < SPAN * ROWS; i++) sums[i] = SHIFTED(sums[i], shifts[run % PLANNED * SIDE + i % ROWS * LINES + (THREAD >> 4)]);
}
#endif

void multiply(Tile tile) {
  int tx = THREAD & 15;
  int ty = THREAD >> 4;
  int chunk = THREAD & 3;

  // Past the edges a thread fetches the last row again; those results are dropped.
  // Slot 16·j + tx of each 64 weights holds column 4·tx + j, so that neighboring threads read neighboring slots.
  int input_start[FETCHES];
  int weight_start[FETCHES];
  ivec4 inputs[FETCHES];
  ivec4 weights[FETCHES];
  UNROLL for (int f = 0; f < FETCHES; f++) {
    int slot = (THREAD >> 2) + f * SLOTS;
    int col = (slot & ~63) + (slot & 15) * 4 + (slot >> 4 & 3);
    input_start[f] = min(tile.row + slot, args.rows - 1) * args.src[0].stride + chunk * 16;
    weight_start[f] = min(tile.col + col, args.cols - 1) * args.depth + chunk * 16;
    inputs[f] = ivec4(load128(args.src[0].data, input_start[f]));
    weights[f] = ivec4(load128(args.src[1].data, weight_start[f]));
  }

  UNROLL for (int i = 0; i < SPAN * ROWS; i++) sums[i] = ivec4(0);

  // Each round multiplies a slab while the next is on its way. The last round fetches its own again.
  ROLLED for (int k = 0; k < args.depth; k += 64) {
#if RESCALING
    if (k % (PLANNED * 256) == 0) plan_runs(tile.row, k / (PLANNED * 256));
    if (k % 256 == 0) shift_sums(k / 256);
#endif
    int next = min(k + 64, args.depth - 64);
    SYNC();
    UNROLL for (int f = 0; f < FETCHES; f++) {
      int at = chunk * PITCH + (THREAD >> 2) + f * SLOTS;
      scratch[at] = inputs[f];
      scratch[at + 4 * PITCH] = weights[f];
      inputs[f] = ivec4(load128(args.src[0].data, input_start[f] + next));
      weights[f] = ivec4(load128(args.src[1].data, weight_start[f] + next));
    }
    SYNC();
    UNROLL for (int c = 0; c < 4; c++) {
      ivec4 x[ROWS];
      UNROLL for (int r = 0; r < ROWS; r++) x[r] = scratch[c * PITCH + r * LINES + ty];
      UNROLL for (int j = 0; j < 4 * SPAN; j++) {
        ivec4 w = scratch[(4 + c) * PITCH + 16 * j + tx];
        UNROLL for (int r = 0; r < ROWS; r++) sums[j / 4 * ROWS + r][j % 4] = dot_chunks(sums[j / 4 * ROWS + r][j % 4], x[r], w);
      }
    }
  }

  // A variable index would move the sums out of registers.
  ROLLED for (int n = 0; n < SPAN * ROWS; n += BATCH) {
    Batch b = all_of(splat(0.0f));
    UNROLL for (int i = 0; i < SPAN * ROWS; i++) {
      if (i / BATCH * BATCH == n) b.v[i % BATCH] = vec4(sums[i]);
    }
#if RESCALING
    EVERY(i) b.v[i] *= unit_of((n % ROWS + i) * LINES + ty);
#endif
    Places p = going_down(tile.row + n % ROWS * LINES + ty, tile.col + n / ROWS * 64 + 4 * tx, LINES);
    if (p.count > 0) run_epilogue(p, b);
  }
}

#include "vulkan/squares.glsl"
