// Sums over rows, each of which args.lanes threads share. `scratch` holds a float for each thread.
#include "portable/epilogue.h"
#include "portable/codes.h"

FN float join(bool largest, float a, float b) { return largest ? larger_magnitude(a, b) : a + b; }

// Gives each thread of a row the total, or the largest magnitude, of the row's threads: first
// of each run of up to RUN, then of the runs.
FN float across_lanes(USING float mine, bool largest) {
#ifdef SHUFFLE_XOR
#define RUN 32
  for (int distance = min(args.lanes, RUN) >> 1; distance > 0; distance >>= 1) mine = join(largest, mine, SHUFFLE_XOR(mine, distance));
#else
#define RUN 16
  int run = min(args.lanes, RUN);
  SYNC();
  scratch[THREAD] = mine;
  SYNC();
  mine = 0.0f;
  for (int i = 0; i < run; i++) mine = join(largest, mine, scratch[(THREAD & -run) + i]);
#endif
  SYNC();
  scratch[THREAD] = mine;
  SYNC();
  float total = 0.0f;
  for (int i = 0; i < args.lanes; i += RUN) total = join(largest, total, scratch[(THREAD & -args.lanes) + i]);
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
      these = these + (squares ? v * v : v);
    }
    sum += (these.x + these.y) + (these.z + these.w);
  }
  return across_lanes(PASS sum, false);
}

// A norm makes (value - mean) · scale of a row's values.
STRUCT(Normalizer) { float mean, scale; };

FN Normalizer normalizer_of(USING Index row) {
  Normalizer n;
  n.mean = 0.0f;
  float variance = 0.0f;
  ROLLED for (int squares = 1 - args.center; squares < 2; squares++) {
    variance = row_total(PASS row, 0, n.mean, squares != 0) / FLOAT(args.depth);
    if (squares == 0) n.mean = variance;
  }
  n.scale = 1.0f / sqrt(variance + args.value);
  return n;
}
