// src[0] [rows, depth] times the transpose of src[1] [cols, depth] on tensor cores, or with CONV a convolution. Both
// are BF16 or, with INT8, codes, in aligned chunks of 16 bytes. Each warp takes a square of the tile, while later slabs
// of the depth, of SLAB bytes, are on their way to shared memory. With RESCALING the input has a scale for each run.
#define BATCH (TILE_COLS < 128 ? 4 : 8)
#define RESIDENT_GROUPS (256 / THREADS)
#include "portable/epilogue.h"
#include "portable/tiling.h"
#include "cuda/tensor_core.cuh"
#include "cuda/fast_epilogue.cuh"
#if RESCALING
#include "cuda/run_scales.cuh"
#endif

constexpr int Side = 8 * BATCH, Down = Side / 16, Across = Side / 8;  // of a warp's square
#define WARP_ROW (WARP / (TILE_COLS / Side) * Side)
#define WARP_COL (WARP % (TILE_COLS / Side) * Side)
constexpr int ValueBytes = INT8 ? 1 : 2, Slab = SLAB / ValueBytes, Width = SLAB / 2;
constexpr int LeftBytes = TILE_ROWS * SLAB, StageBytes = LeftBytes + TILE_COLS * SLAB;
constexpr int Steps = SLAB / (TURING ? 16 : 32);  // each as deep as one instruction

#if INT8
typedef ivec4 Sum;
#else
typedef vec4 Sum;
#endif

// A thread's share of each slab: the same chunk of every Apart-th row, of the inputs and then of the weights.
struct Fetcher {
  static constexpr int Chunks = SLAB / 16, Apart = THREADS / Chunks, Inputs = TILE_ROWS / Apart, All = Inputs + TILE_COLS / Apart;
  const char *first[2];  // the thread's first row of each operand
  int rows_left[2];      // from that one on
  float scales[2] = {1, 1};
  int k;                 // the chunk's place in the depth
  ChunkCopy copies[All];
  Voxel origins[Inputs], tap;
  const char *voxels[Inputs];  // under the tap, or null in the padding

  __device__ __forceinline__ Fetcher(USING Tile tile) : k(THREAD % Chunks * 16 / ValueBytes) {
    const Index row = tile.row + THREAD / Chunks, col = tile.col + THREAD / Chunks;
    first[0] = POINTER(args.src[0].data) + row * args.src[0].stride * ValueBytes;
    first[1] = POINTER(args.src[1].data) + col * args.depth * ValueBytes;
    rows_left[0] = INT(min(args.rows - row, INDEX(TILE_ROWS)));
    rows_left[1] = INT(args.cols - col);
    if (!INT8) scales[0] = scale_of(PASS 0), scales[1] = scale_of(PASS 1);
    if (CONV) {
      UNROLL for (int i = 0; i < Inputs; i++) origins[i] = origin_of(PASS min(row + i * Apart, args.rows - 1));
      move_to(PASS first_tap(PASS k));
    }
  }

  __device__ __forceinline__ void move_to(USING Voxel next) {
    tap = next;
    next.channel = 0;
    UNROLL for (int i = 0; i < Inputs; i++) {
      const Index at = under_tap(PASS origins[i], next);
      voxels[i] = at < 0 ? nullptr : POINTER(args.src[0].data) + at * ValueBytes;
    }
  }

  FN int place(int stage, int i) { return stage + i * Apart * SLAB + swizzled<Width>(THREAD / Chunks, THREAD % Chunks); }

  // Starts one of some equal parts of the next slab.
  __device__ __forceinline__ void start(USING int stage, int part = 0, int parts = 1) {
    UNROLL for (int i = part * All / parts; i < (part + 1) * All / parts; i++) {
      const int operand = i >= Inputs, r = (i - operand * Inputs) * Apart;
      const char *from = first[operand] + (r * (operand ? args.depth : args.src[0].stride) + UINT(k)) * ValueBytes;
      if (CONV && i < Inputs) copies[i].start(place(stage, i), voxels[i] + UINT(tap.channel) * ValueBytes, voxels[i] != nullptr);
      else copies[i].start(place(stage, i), from, r < rows_left[operand] && k < INT(args.depth));
    }
    if (part < parts - 1) return;
    commit_copies();
    k += Slab;
    if (CONV) tap.channel += Slab;
  }

  // Comes between two slabs. It is apart from start() because a branch would keep that from mixing with the matmuls.
  __device__ __forceinline__ void follow_taps(const Args &args) {
    if (CONV && tap.channel >= args.inputSize[3]) move_to(PASS advanced(PASS tap, 0));
  }

  __device__ __forceinline__ void finish(int stage, int part = 0, int parts = 1) const {
    UNROLL for (int i = part * All / parts; i < (part + 1) * All / parts; i++) {
      if (INT8) copies[i].finish(place(stage, i));
      else copies[i].finish_scaled(place(stage, i), scales[i >= Inputs]);
    }
  }
};

// A warp's operands for one step. The weights' rows follow the inputs' in a stage.
struct Fragments {
  static constexpr int Rows = TURING ? 32 : 16, Loads = Side / Rows;  // of one ldmatrix
  uint left[Loads][4], right[Loads][4];

  __device__ __forceinline__ void load(int stage, int step) {
    const int row = WARP_ROW, col = TILE_ROWS + WARP_COL;
    const int first_left = TURING ? swizzled<Width>(row + LANE, step) : left_chunk<Width>(row, step * 2);
    const int first_right = TURING ? swizzled<Width>(col + LANE, step) : right_chunk<Width>(col, step * 2);
    UNROLL for (int i = 0; i < Loads; i++) load_matrices(left[i], stage + i * Rows * SLAB + first_left);
    UNROLL for (int i = 0; i < Loads; i++) load_matrices(right[i], stage + i * Rows * SLAB + first_right);
  }

  // Goes back and forth over the columns, so that each instruction reuses an operand of the one before.
  __device__ __forceinline__ void multiply(Sum (&sums)[Down][Across]) const {
    UNROLL for (int m = 0; m < Down; m++) UNROLL for (int i = 0; i < Across; i++) {
      const int n = m % 2 ? Across - 1 - i : i;
#if TURING
      mma_chunk(sums[m][n], left[m / 2][m % 2 * 2], left[m / 2][m % 2 * 2 + 1], right[n / 4][n % 4]);
#else
      mma(sums[m][n], left[m], right[n / 2][n % 2 * 2], right[n / 2][n % 2 * 2 + 1]);
#endif
    }
  }
};

// Runs a FastEpilogue on a warp's 64x64 sums. Half of them at a time pass through shared memory as BF16, from where
// each lane takes eight columns of eight rows. With QUANTIZING the four warps that stand abreast share those rows.
FN void fast_epilogue_warp(USING const FastEpilogue &fast, const vec4 (&sums)[Down][Across], Index first_row, int first_col) {
#if QUANTIZING
  constexpr int Pitch = TILE_COLS * 2 + 16;
  const int rows = WARP_ROW / 2 * Pitch, staged = rows + WARP_COL * 2, band = WARP_COL / 8;
  const int col = first_col - WARP_COL + LANE * 8, from = rows + band * Pitch + LANE * 16;
  const auto sync = [] { SYNC(); };
#else
  constexpr int Pitch = Side * 2 + 16;
  const int staged = WARP * 32 * Pitch, band = (LANE >> 3) * 8;
  const int col = first_col + (LANE & 7) * 8, from = staged + band * Pitch + (LANE & 7) * 16;
  const auto sync = [] { __syncwarp(); };
#endif
  uvec2 packed[Down][Across];
  UNROLL for (int m = 0; m < Down; m++) UNROLL for (int n = 0; n < Across; n++) packed[m][n] = to_bf16s(sums[m][n]);
  EpilogueColumns columns(fast, col < args.cols ? col : 0);
  ROLLED for (int half = 0; half < 2; half++) {
    UNROLL for (int m = 0; m < Down / 2; m++) UNROLL for (int n = 0; n < Across; n++) {
      char *at = shared_memory + staged + (m * 16 + (LANE >> 2)) * Pitch + n * 16 + (LANE & 3) * 4;
      *(uint *)at = packed[m][n].x;
      *(uint *)(at + 8 * Pitch) = packed[m][n].y;
      packed[m][n] = packed[m + Down / 2][n];  // a variable index would leave registers
    }
    sync();
    const Index row = first_row + half * 32 + band;
    if (row < args.rows && col < args.cols) columns.run_epilogue(PASS fast, row, INT(min(args.rows - row, INDEX(8))), from, Pitch);
    sync();
  }
}

KERNEL {
  const Tile tile = tile_of(PASS GROUP);
  Fetcher fetcher(PASS tile);
  ROLLED for (int stage = 0; stage < STAGES - 1; stage++) {
    fetcher.start(PASS stage * StageBytes);
    fetcher.finish(stage * StageBytes);
    fetcher.follow_taps(args);
  }
  if (TURING) fetcher.start(PASS 0);  // the registers are one more stage

  Sum sums[Down][Across] = {};
  Fragments fragments[2];
  await_copies<STAGES - 2>();
  SYNC();
  fragments[0].load(0, 0);
  int reading = 0, writing = (STAGES - 1) * StageBytes;
  const auto multiply_slab = [&] {
    fetcher.follow_taps(args);
    UNROLL for (int step = 0; step < Steps; step++) {
      if (!TURING) fetcher.start(PASS writing, step, Steps);  // spread among the matmuls
      if (step == Steps - 1) {  // every warp has its last fragments of this slab, and the next slab has arrived
        await_copies<STAGES - 2>();
        SYNC();
        writing = reading;
        reading = reading == (STAGES - 1) * StageBytes ? 0 : reading + StageBytes;
      }
      fragments[(step + 1) & 1].load(reading, (step + 1) % Steps);
      if (TURING && step < Steps - 1) fetcher.finish(writing, step, Steps - 1);
      if (TURING && step == Steps - 2) fetcher.start(PASS 0);
      fragments[step & 1].multiply(sums);
    }
  };
#if RESCALING
  RunScales<Down, Sum> scales(PASS tile.row + WARP_ROW);
  ROLLED for (int run = 0; run < INT(args.depth >> 8); run++) {
    scales.begin_run(sums);
    multiply_slab();  // apart from the others, so that its matmuls mix with the shifts
    scales.look_ahead(PASS run);
#pragma unroll(TURING ? 3 : 1)  // whichever spills no registers
    for (int slab = 1; slab < 256 / Slab; slab++) multiply_slab();
  }
  const auto factors = [&](int m) { return scales.factors(m); };
#else
  ROLLED for (int left = INT(args.depth); left > 0; left -= Slab) multiply_slab();
  const auto factors = [&](int) { return splat(TURING && !INT8 ? 1 / (fetcher.scales[0] * fetcher.scales[1]) : 1); };
#endif
  await_copies<0>();
  SYNC();

  vec4 results[Down][Across];
  UNROLL for (int m = 0; m < Down; m++) {
    const vec4 factor = factors(m);
    UNROLL for (int n = 0; n < Across; n++) results[m][n] = EACH(FLOAT, sums[m][n]) * factor;
  }
  const Index row = tile.row + WARP_ROW;
  const int col = tile.col + WARP_COL;
  if constexpr (Side == 64) {
    const FastEpilogue fast(args);
    if (fast.matches) return fast_epilogue_warp(PASS fast, results, row, col);
  }
  epilogue_warp(PASS results, row, 1, col);
  END_KERNEL
}
