// An OpQuantize of 16-bit rows with no norm and no epilogue, at the speed of memory. It takes the results of attention
// and of a feed-forward's first matmul, of which no one tile has a whole row. A thread holds up to 64 values of one row.
// The last rows go first, as in fused_norm.cu.
#define SCRATCH_TYPE float
#define SCRATCH_SIZE (THREADS / 32)
#include "cuda/chunks.cuh"

constexpr int Pairs = 4;

KERNEL {
  const int lane = THREAD & (args.lanes - 1);
  const Index row = (INDEX(args.groups - 1 - GROUP) * THREADS + THREAD) >> (__ffs(args.lanes) - 1);
  bool needed[Pairs];  // the others read the row's start
  int cols[Pairs];
  Index starts[Pairs];
  UNROLL for (int n = 0; n < Pairs; n++) {
    needed[n] = row < args.rows && (n * args.lanes + lane) * 16 < args.cols;
    cols[n] = needed[n] ? column_of(n * args.lanes + lane, HalfRun) : 0;
    starts[n] = min(row, args.rows - 1) * args.src[0].stride + cols[n];
  }
  Chunks x[Pairs];
  read_chunks<Pairs>(x, args.src[0], starts, HalfRun);

  float largest[1] = {};
  UNROLL for (int n = 0; n < Pairs; n++) {
    if (n * args.lanes * 16 >= args.cols) continue;
    const float here = prepare_codes(PASS x[n], factors_at(PASS cols[n]));
    if (needed[n]) largest[0] = larger_magnitude(largest[0], here);
  }
  over_row(PASS largest, scratch, [](float a, float b) { return larger_magnitude(a, b); });
  const float step = code_step(PASS largest[0]);
  if (lane == 0 && needed[0]) store_scale(PASS row, step);
  UNROLL for (int n = 0; n < Pairs; n++) {
    if (needed[n]) store_codes(PASS row * args.cols + cols[n], x[n], step);
  }
  END_KERNEL
}
