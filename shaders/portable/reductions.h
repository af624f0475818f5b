// The reductions over rows: sums and means, with NORM the two norms, and with QUANTIZE the largest magnitude, which
// gives the scale by which the row is then divided into 8-bit codes.
// args.lanes threads share a row, so a group takes many short rows or one long one.
#define SCRATCH_TYPE float
#define SCRATCH_SIZE THREADS
#define RESIDENT_GROUPS 4
#include "portable/epilogue.h"

#if QUANTIZE
#define JOIN(a, b) max(a, b)
FN float magnitude(float x) { return float_of(bits_of(x) & 0x7fffffffu); }
#else
#define JOIN(a, b) ((a) + (b))
#endif

// Gives each thread of a row the total of the row's threads: first of each run of up to RUN, then of the runs.
FN float across_lanes(USING float mine) {
#ifdef SHUFFLE_XOR
#define RUN 32
  for (int distance = min(args.lanes, RUN) >> 1; distance > 0; distance >>= 1) mine = JOIN(mine, SHUFFLE_XOR(mine, distance));
#else
#define RUN 16
  int run = min(args.lanes, RUN);
  SYNC();
  scratch[THREAD] = mine;
  SYNC();
  mine = 0.0f;
  for (int i = 0; i < run; i++) mine = JOIN(mine, scratch[(THREAD & -run) + i]);
#endif
  SYNC();
  scratch[THREAD] = mine;
  SYNC();
  float total = 0.0f;
  for (int i = 0; i < args.lanes; i += RUN) total = JOIN(total, scratch[(THREAD & -args.lanes) + i]);
  return total;
}

// A thread's next quads of a row, which lie `pitch` columns apart.
FN Places going_across(USING Index row, Index col, int pitch) {
  Places p;
  p.row = row;
  p.col = col;
  p.down = 0;
  p.across = pitch;
  p.count = 0;
  EVERY(i) p.count += col + i * pitch < args.depth ? 1 : 0;
  return p;
}

// Values of a row less its mean, and zeros past its end.
FN Batch deviations(USING Places p, float mean) {
  Batch b = read_batch(PASS args.src[0], args.src[0].data, p, args.depth);
  if (mean == 0.0f && p.count == BATCH) return b;
  EVERY(i) {
    int left = i < p.count ? INT(min(args.depth - p.col - i * p.across, INDEX(4))) : 0;
    b.v[i] = left > 0 ? b.v[i] - make4(mean, left > 1 ? mean : 0.0f, left > 2 ? mean : 0.0f, left > 3 ? mean : 0.0f) : splat(0.0f);
  }
  return b;
}

// Adds up the deviations, or their squares, over one of the args.parts interleaved parts of a row.
FN float row_total(USING Index row, int part, float mean, bool squares) {
  int pitch = args.lanes * args.parts * 4;
  Index end = row < args.rows ? args.depth : INDEX(0);
  float sum = 0.0f;
  ROLLED for (Index col = (part * args.lanes + (THREAD & (args.lanes - 1))) * 4; col < end; col += BATCH * pitch) {
    Batch b = deviations(PASS going_across(PASS row, col, pitch), mean);
    vec4 these = splat(0.0f);
    EVERY(i) {
      vec4 v = b.v[i];
#if QUANTIZE
      v = EACH(magnitude, v);
      these = EACH_PAIR(max, these, v);
#else
      these = these + (squares ? v * v : v);
#endif
    }
    sum = JOIN(sum, JOIN(JOIN(these.x, these.y), JOIN(these.z, these.w)));
  }
  return across_lanes(PASS sum);
}

KERNEL {
  int lane = THREAD & (args.lanes - 1);
  Index row = INDEX(GROUP / args.parts) * (THREADS / args.lanes) + THREAD / args.lanes;
#if NORM
  float mean = 0.0f;
  float variance = 0.0f;
  ROLLED for (int squares = 1 - args.center; squares < 2; squares++) {
    variance = row_total(PASS row, 0, mean, squares != 0) / FLOAT(args.depth);
    if (squares == 0) mean = variance;
  }
  float scale = 1.0f / sqrt(variance + args.value);
  ROLLED for (Index col = lane * 4; col < args.cols && row < args.rows; col += BATCH * args.lanes * 4) {
    Places p = going_across(PASS row, col, args.lanes * 4);
    Batch b = deviations(PASS p, mean);
    EVERY(i) b.v[i] = b.v[i] * scale;
    run_epilogue(PASS p, b);
  }
#elif QUANTIZE
  float scale = max(row_total(PASS row, 0, 0.0f, false), 1e-30f) * args.value;  // not 0, even for a row of zeros
  if (lane == 0 && row < args.rows) write1(POINTER(args.aux[0].data), TYPE_F32, row, scale);
  ROLLED for (Index col = lane * 4; col < args.cols && row < args.rows; col += BATCH * args.lanes * 4) {
    Places p = going_across(PASS row, col, args.lanes * 4);
    Batch b = read_batch(PASS args.src[0], args.src[0].data, p, args.cols);
    write_batch(PASS p, apply(FUNC_DIV, b, all_of(splat(scale))));
  }
#else
  // A mean is a sum with another args.value. A few long rows are summed in parts, and the parts by a second launch.
  int part = GROUP % args.parts;
  float total = row_total(PASS row, part, 0.0f, false);
  if (lane == 0 && row < args.rows) write1(POINTER(args.dst.data), TYPE_F32, row * args.parts + part, total * args.value);
#endif
  END_KERNEL
}
