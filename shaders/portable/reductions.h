// The reductions over rows: sums and means, and with NORM the two norms.
// args.lanes threads share a row, so a group takes many short rows or one long one.
#define SCRATCH_TYPE float
#define SCRATCH_SIZE THREADS
#define RESIDENT_GROUPS 4
#include "portable/rows.h"

KERNEL {
  int lane = THREAD & (args.lanes - 1);
  Index row = INDEX(GROUP / args.parts) * (THREADS / args.lanes) + THREAD / args.lanes;
#if NORM
  Normalizer n = normalizer_of(PASS row);
  ROLLED for (Index col = lane * 4; col < args.cols && row < args.rows; col += BATCH * args.lanes * 4) {
    Places p = going_across(PASS row, col, args.lanes * 4);
    Batch b = deviations(PASS p, n.mean);
    EVERY(i) b.v[i] = b.v[i] * n.scale;
    run_epilogue(PASS p, b);
  }
#else
  // A mean is a sum with another args.value. A few long rows are summed in parts, and the parts by a second launch.
  int part = GROUP % args.parts;
  float total = row_total(PASS row, part, 0.0f, false);
  if (lane == 0 && row < args.rows) write1(POINTER(args.dst.data), TYPE_F32, row * args.parts + part, total * args.value);
#endif
  END_KERNEL
}
