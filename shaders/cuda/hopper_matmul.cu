// src[0] [rows, depth] times the transpose of src[1] [cols, depth], in BF16, FP8 or int8, or with CONV a convolution
// of stride 1 whose tile is a box of one frame, eight voxels wide.
//
// A persistent, warp-specialized kernel: each group takes tile after tile. One producer thread copies slabs of the
// operands, two warpgroups multiply them and leave the tile in shared memory as BF16, and three warps run its epilogue
// while the next tile is multiplied. The two groups of a cluster take tiles one above the other, and each copies half
// of the weights for both. If that leaves a row of tiles over, they take those side by side, and share nothing.
// With RESCALING the input has a scale for each run, which is two slabs.
#define BATCH 8
#include "portable/epilogue.h"
#include "cuda/hopper.cuh"
#include "cuda/fast_epilogue.cuh"
#if RESCALING
#include "cuda/run_scales.cuh"
#endif

constexpr int Stages = STAGES, Slab = FP8 || INTEGER_OPERANDS ? 128 : 64, Down = TILE_ROWS / 128, Across = TILE_COLS / 8;
constexpr int LeftBytes = TILE_ROWS * 128, RightBytes = TILE_COLS * 128, StageBytes = LeftBytes + RightBytes;
constexpr int Result = Stages * StageBytes, ResultPitch = TILE_COLS * 2 + 16;
constexpr int Full = Result + TILE_ROWS * ResultPitch, Empty = Full + 8 * Stages, ResultFull = Empty + 8 * Stages, ResultEmpty = ResultFull + 8;
constexpr int Band = 8;  // pairs of tiles
constexpr int MmaWarps = 8, EpilogueWarps = 3, ProducerWarp = MmaWarps + EpilogueWarps;  // warps

// The tiles of one group. Clusters go down a band before they move right, so that they share cached operands.
struct Tiles {
  int lines, columns;  // of boxes in a frame
  int down, across;    // pairs of tiles
  int count, number;   // of the clusters' tasks
  int row, col, t, y, x;
  bool odd;     // a row of tiles is left over
  bool shares;  // the other group's tile has the same columns

  __device__ Tiles(const Args &args) : number(GROUP / 2) {
    lines = (args.outputSize[1] + TILE_ROWS / 8 - 1) / (TILE_ROWS / 8), columns = (args.outputSize[2] + 7) / 8;
    const int tiles_down = CONV ? args.outputSize[0] * lines * columns : INT((args.rows + TILE_ROWS - 1) / TILE_ROWS);
    down = tiles_down / 2, odd = tiles_down & 1;
    across = INT((args.cols + TILE_COLS - 1) / TILE_COLS);
    count = (tiles_down * across + 1) / 2;
  }

  __device__ bool any_left() const { return number < count; }

  __device__ void take() {
    // The last band also has the row that is left over: a task after every two columns, whose weights are then in the cache.
    const int first = min(number / (Band * across), max(down - 1, 0) / Band) * Band, height = min(Band, down - first);
    const int period = 2 * height + (odd && first + height == down), inside = number - first * across;
    const int left = inside / period * 2, place = inside % period;
    shares = place < height * min(2, across - left);
    const bool second = shares ? place >= height : GROUP & 1;
    const int tile = shares ? (first + place - second * height) * 2 + (GROUP & 1) : 2 * down;
    col = (left + second) * TILE_COLS;
    row = tile * TILE_ROWS;
    if (CONV) t = tile / (lines * columns), y = tile / columns % lines * (TILE_ROWS / 8), x = tile % columns * 8;
    number += gridDim.x / 2;
  }
};

FN void copy_slabs(USING const Maps &maps) {
  const int rank = GROUP & 1, depth = INT(args.depth);
  Ring<Stages> ring;
  for (Tiles tile(args); tile.any_left();) {
    tile.take();
    int channel = 0, t = 0, y = 0, x = 0;  // in the kernel
    ROLLED for (int k = 0; k < depth; k += Slab, ring.advance()) {
      const int to = ring.stage * StageBytes, full = Full + 8 * ring.stage;
      await(Empty + 8 * ring.stage, ring.parity ^ 1);
      arrive_expecting(full, StageBytes);
      if (tile.shares) {
        copy_box_to_both(to + LeftBytes + rank * RightBytes / 2, maps.of[1], full, k, tile.col + rank * TILE_COLS / 2);
      } else {
        copy_box(to + LeftBytes, maps.of[1], full, k, tile.col);
        copy_box(to + LeftBytes + RightBytes / 2, maps.of[1], full, k, tile.col + TILE_COLS / 2);
      }
      if (!CONV) {
        copy_box(to, maps.of[0], full, k, tile.row);
        continue;
      }
      int frame = tile.t + t * args.dilation[0] - args.before[0];
      if (args.before[3]) frame = max(0, min(frame, args.inputSize[0] - 1));
      copy_box(to, maps.of[0], full, channel, tile.x + x * args.dilation[2] - args.before[2], tile.y + y * args.dilation[1] - args.before[1], frame);
      channel += Slab;
      if (channel == args.inputSize[3]) channel = 0, x++;
      if (x == args.kernelSize[2]) x = 0, y++;
      if (y == args.kernelSize[1]) y = 0, t++;
    }
  }
}

// For a warpgroup whose rows are all past the end. Multiplying their zeros would take power, which limits the clock.
FN void skip_tile(USING Ring<Stages> &ring, int parity) {
  ROLLED for (int k = 0; k < INT(args.depth); k += Slab, ring.advance()) {
    await(Full + 8 * ring.stage, ring.parity);
    __syncwarp();
    if (LANE < 2) arrive_in_group(Empty + 8 * ring.stage, LANE);
  }
  await(ResultEmpty, parity ^ 1);
  __syncwarp();
  if (LANE == 0) arrive(ResultFull);
}

FN void start_slab(Sums (&sums)[Down][Across], int warpgroup, const Ring<Stages> &ring) {
  const Descriptor left = describe(ring.stage * StageBytes + warpgroup * Down * 64 * 128), right = describe(ring.stage * StageBytes + LeftBytes);
  await(Full + 8 * ring.stage, ring.parity);
  wgmma_fence();
  UNROLL for (int part = 0; part < 4; part++) {
    UNROLL for (int m = 0; m < Down; m++) wgmma_start(sums[m], left + m * (64 * 128 >> 4) + 2 * part, right + 2 * part, true);
  }
}

FN void finish_slab(Ring<Stages> &ring) {
  wgmma_wait();
  if (LANE < 2) arrive_in_group(Empty + 8 * ring.stage, LANE);
  ring.advance();
}

FN void multiply_tile(USING int first_row, int warpgroup, Ring<Stages> &ring, int parity) {
  Sums sums[Down][Across] = {};
  const int depth = INT(args.depth);
#if RESCALING
  RunScales<1, Sums> scales(PASS first_row + WARP * 16);
  ROLLED for (int run = 0; run < depth >> 8; run++) {
    pin(sums[0]);
    scales.begin_run(sums);
    pin(sums[0]);
    start_slab(sums, warpgroup, ring);
    scales.look_ahead(PASS run);
    finish_slab(ring);
    start_slab(sums, warpgroup, ring), finish_slab(ring);
  }
  const vec4 factors = scales.factors(0);
#else
  ROLLED for (int k = 0; k < depth; k += Slab) start_slab(sums, warpgroup, ring), finish_slab(ring);
  const vec4 factors = splat(1);
#endif
  await(ResultEmpty, parity ^ 1);
  UNROLL for (int m = 0; m < Down; m++) {
    pin(sums[m]);
    const int to = Result + ((WARPGROUP * Down + m) * 64 + (WARP & 3) * 16 + (LANE & 15)) * ResultPitch + (LANE >> 4) * 16;
    UNROLL for (int n = 0; n < Across; n += 2) {
      const uvec2 a = to_bf16s(floats_of(sums[m][n]) * factors), b = to_bf16s(floats_of(sums[m][n + 1]) * factors);
      store_matrices(to + n * 16, a.x, a.y, b.x, b.y);
    }
  }
  __syncwarp();
  if (LANE == 0) arrive(ResultFull);
}

// Where a band of eight rows of the tile belongs.
FN Places band_at(USING const Tiles &tile, int band, int col) {
  const Index line = INDEX(tile.t) * args.outputSize[1] + tile.y + band;
  Places p = {CONV ? line * args.outputSize[2] + tile.x : tile.row + band * 8, tile.col + col, 1, 0, 0};
  if (p.col < args.cols && p.row < args.rows) p.count = INT(min(args.rows - p.row, INDEX(8)));
  if (CONV) p.count = tile.y + band < args.outputSize[1] ? min(p.count, args.outputSize[2] - tile.x) : 0;
  return p;
}

// Waits for the tile in shared memory and runs its epilogue. Each thread takes bands of eight rows.
FN void epilogue_tile(USING const Tiles &tile, int parity, bool last) {
  const int thread = last ? THREAD : THREAD - 32 * MmaWarps, threads = 32 * (last ? ProducerWarp : EpilogueWarps);
  const auto await_tile = [&] {
    await(ResultFull, parity);
    if (last) admit_next_kernel();
  };
  const FastEpilogue fast(args);
  if (fast.matches) {
    const int col = thread % Across * 8;
    const bool needed = tile.col + col < args.cols && thread < threads / Across * Across;
    EpilogueColumns columns(fast, needed ? tile.col + col : 0);
    await_tile();
    ROLLED for (int band = thread / Across; needed && band < TILE_ROWS / 8; band += threads / Across) {
      const Places p = band_at(PASS tile, band, col);
      columns.run_epilogue(PASS fast, p.row, p.count, Result + band * 8 * ResultPitch + col * 2, ResultPitch);
    }
    return;
  }
  await_tile();
  ROLLED for (int item = thread; item < TILE_ROWS / 8 * 2 * Across; item += threads) {
    const int band = item / (2 * Across), col = item % (2 * Across) * 4;
    const Places p = band_at(PASS tile, band, col);
    Batch b;
    EVERY(i) b.v[i] = from_bf16s(*(uvec2 *)(shared_memory + Result + (band * 8 + i) * ResultPitch + col * 2));
    if (p.count > 0) run_epilogue(PASS p, b);
  }
}

HOPPER_KERNEL(__cluster_dims__(2, 1, 1)) {
  if (THREAD == 0) {
    for (int stage = 0; stage < Stages; stage++) make_barrier(Full + 8 * stage, 1), make_barrier(Empty + 8 * stage, 2 * MmaWarps);
    make_barrier(ResultFull, MmaWarps), make_barrier(ResultEmpty, EpilogueWarps);
    publish_barriers();
    prefetch(maps.of[0]), prefetch(maps.of[1]);
  }
  sync_cluster();
  await_earlier_kernels();

  const int warp = __shfl_sync(~0u, WARP, 0);  // tells the compiler that all lanes have the same value
  if (warp == ProducerWarp) {
    if (LANE == 0) copy_slabs(PASS maps);
  } else {
    Tiles tile(args);
    int parity = 0;
    tile.take();  // every group has one
    // The matmuls have a loop without the epilogue, whose branches would keep their descriptors out of the uniform registers.
    for (Ring<Stages> ring; warp < MmaWarps; parity ^= 1, tile.take()) {
      if (!CONV && tile.row + warp / 4 * Down * 64 >= args.rows) skip_tile(PASS ring, parity);
      else multiply_tile(PASS tile.row, warp / 4, ring, parity);
      if (!tile.any_left()) break;  // no matmul overlaps the last epilogue, so all warps run that
    }
    for (;; parity ^= 1, tile.take()) {
      epilogue_tile(PASS tile, parity, !tile.any_left());
      if (!tile.any_left()) break;
      __syncwarp();
      if (LANE == 0) arrive(ResultEmpty);
    }
  }
  __syncwarp();
  sync_cluster();  // the other group may still arrive at this one's barriers
}
