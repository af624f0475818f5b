// The reductions over rows: sums and means, and with NORM the two norms. args.lanes threads share a row, so a
// group takes many short rows or one long one.
#define SCRATCH_TYPE float
#define SCRATCH_SIZE THREADS
#include "portable/finish.h"

// Gives each thread of a row the total of the row's threads.
FN float across_lanes(USING float mine) {
  int lane = THREAD & (args.lanes - 1);
  scratch[THREAD] = mine;
  SYNC();
  for (int distance = args.lanes >> 1; distance > 0; distance >>= 1) {
    if (lane < distance) scratch[THREAD] += scratch[THREAD + distance];
    SYNC();
  }
  float total = scratch[THREAD - lane];
  SYNC();
  return total;
}

// Four values of a row less its mean, or zeros past its end.
FN vec4 deviations(USING Index row, Index col, float mean) {
  Index left = args.depth - col;
  if (left <= 0) return splat(0.0f);
  vec4 means = make4(mean, left > 1 ? mean : 0.0f, left > 2 ? mean : 0.0f, left > 3 ? mean : 0.0f);
  return read4(PASS args.src[0], row * args.src[0].stride + col, left) - means;
}

// Adds up the deviations, or their squares, over one of the args.parts interleaved parts of a row.
FN float row_total(USING Index row, int part, float mean, bool squares) {
  Index pitch = INDEX(args.lanes) * args.parts * 4;
  Index end = row < args.rows ? args.depth : INDEX(0);
  vec4 sum = splat(0.0f);
  ROLLED for (Index col = INDEX(part * args.lanes + (THREAD & (args.lanes - 1))) * 4; col < end; col += 2 * pitch) {
    vec4 a = deviations(PASS row, col, mean);
    vec4 b = deviations(PASS row, col + pitch, mean);
    sum = sum + (squares ? a * a + b * b : a + b);
  }
  return across_lanes(PASS (sum.x + sum.y) + (sum.z + sum.w));
}

KERNEL {
  int lane = THREAD & (args.lanes - 1);
  Index row = INDEX(GROUP / args.parts) * (THREADS / args.lanes) + THREAD / args.lanes;
#if NORM
  float mean = 0.0f;
  if (args.center != 0) mean = row_total(PASS row, 0, 0.0f, false) / FLOAT(args.depth);
  float scale = 1.0f / sqrt(row_total(PASS row, 0, mean, true) / FLOAT(args.depth) + args.value);
  ROLLED for (Index col = lane * 4; col < args.cols && row < args.rows; col += args.lanes * 4) {
    finish(PASS row, col, deviations(PASS row, col, mean) * scale);
  }
#else
  // A mean is a sum with another args.value. A few long rows are summed in parts, and the parts by a second launch.
  int part = GROUP % args.parts;
  float total = row_total(PASS row, part, 0.0f, false);
  if (lane == 0 && row < args.rows) write1(POINTER(args.dst.data), TYPE_F32, row * args.parts + part, total * args.value);
#endif
  END_KERNEL
}
