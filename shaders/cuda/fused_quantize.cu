// An OpQuantize of 16-bit rows with no norm and no epilogue, at the speed of memory. It takes the results that no
// epilogue quantizes. A thread holds up to 64 values of one row.
// The last rows go first, as in fused_norm.cu.
#define SCRATCH_TYPE float
#define SCRATCH_SIZE (THREADS / 32)
#include "cuda/chunks.cuh"
#include "cuda/prefetch.cuh"

constexpr int Pairs = 4;
constexpr int GroupsAhead = 200;

KERNEL {
  const int lane = THREAD & (args.lanes - 1);
  const Index row = (INDEX(args.groups - 1 - GROUP) * THREADS + THREAD) >> (__ffs(args.lanes) - 1);
  const auto needed = [&](int n) { return row < args.rows && (n * args.lanes + (lane & -32)) * 16 < args.cols; };
  const auto runs = [&](int n) { return Runs(PASS needed(n) ? n * args.lanes + lane : 0); };  // the others read the row's start
  Index starts[Pairs];
  int aparts[Pairs];
  UNROLL for (int n = 0; n < Pairs; n++) starts[n] = min(row, args.rows - 1) * args.src[0].stride + runs(n).col, aparts[n] = runs(n).apart;
  Chunks x[Pairs];
  read_chunks<Pairs>(x, args.src[0], starts, aparts);
  const Index later = row - (THREADS * GroupsAhead >> (__ffs(args.lanes) - 1));
  if (later >= 0 && needed(0) && lane == 0) {
    const int bytes = args.src[0].type == TYPE_F32 ? 4 : 2;
    prefetch(args.src[0].data + later * args.src[0].stride * bytes, INT(args.cols) * bytes);
  }

  float largest[1] = {};
  UNROLL for (int n = 0; n < Pairs; n++) {
    if (needed(n)) largest[0] = larger_magnitude(largest[0], prepare_codes(PASS x[n], factors_at(PASS runs(n).col, aparts[n])));
  }
  over_row(PASS largest, scratch, [](float a, float b) { return larger_magnitude(a, b); });
  const float step = code_step(PASS largest[0]);
  if (lane == 0 && needed(0)) store_scale(PASS row, step);
  UNROLL for (int n = 0; n < Pairs; n++) {
    if (needed(n)) store_codes(PASS row * args.cols + runs(n).col, aparts[n], x[n], step);
  }
  END_KERNEL
}
