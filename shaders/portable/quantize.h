// Turns rows into 8-bit codes with a scale; see OpQuantize in compiler.Instr. With NORM it begins with a norm, and
// without it src[0] may have any type but a rare one.
// A thread has four quads, each a quarter of a rotation's run from the next. A row that is too long for args.lanes
// threads to hold is computed twice: once for its scale, and once for its codes.
#define SCRATCH_TYPE float
#define SCRATCH_SIZE (16 * THREADS)
#define RESIDENT_GROUPS 3
#define RARE 0
#include "portable/rows.h"
#include "portable/stored.h"

// The step of a rotation for the digit that tells four threads apart, `distance` from each other.
FN Batch rotate_lanes(USING Batch b, int distance) {
#ifdef SHUFFLE_XOR
#define SHUFFLED(v, d) make4(SHUFFLE_XOR(v.x, d), SHUFFLE_XOR(v.y, d), SHUFFLE_XOR(v.z, d), SHUFFLE_XOR(v.w, d))
  EVERY(i) {
    vec4 neighbor = SHUFFLED(b.v[i], distance);
    vec4 difference = b.v[i] - neighbor;
    b.v[i] = b.v[i] + neighbor + SHUFFLED(difference, 2 * distance);
  }
#else
#define SLOT(i, n, d) scratch[(4 * i + n) * THREADS + (THREAD ^ d * distance)]
#define QUAD(i, d) make4(SLOT(i, 0, d), SLOT(i, 1, d), SLOT(i, 2, d), SLOT(i, 3, d))
  SYNC();
  EVERY(i) SLOT(i, 0, 0) = b.v[i].x, SLOT(i, 1, 0) = b.v[i].y, SLOT(i, 2, 0) = b.v[i].z, SLOT(i, 3, 0) = b.v[i].w;
  SYNC();
  EVERY(i) b.v[i] = (b.v[i] + QUAD(i, 1)) + (QUAD(i, 2) - QUAD(i, 3));
#endif
  return b;
}

FN Batch rotated(USING Batch b) {
  vec4 sum = (b.v[0] + b.v[1]) + (b.v[2] + b.v[3]);
  Batch turned;
  EVERY(i) turned.v[i] = rotate_quad(sum - b.v[3 - i] * 2.0f);
  ROLLED for (int distance = 1; distance * 16 < args.rotation; distance *= 4) turned = rotate_lanes(PASS turned, distance);
  return turned;
}

// The values of some places that exist, up to their rotation. If `keep`, they are also stored for other readers.
FN Batch prepared(USING Places p, Normalizer n, bool keep) {
  Batch b = all_of(splat(0.0f));
#if NORM
  b = deviations(PASS p, n.mean);
  EVERY(i) b.v[i] = b.v[i] * n.scale;
  b = apply_epilogue(PASS p, b);
  if (keep && args.aux[1].colStride != 0) {
    EVERY(i) write4(PASS args.aux[1], p.row * args.cols + p.col + i * p.across, 4, b.v[i]);
  }
#else
  int type = args.src[0].type;
  Ptr data = POINTER(args.src[0].data);
  Index at = p.row * args.src[0].stride + p.col;
#define ALL_AT_ONCE(type) EVERY(i) b.v[i] = large_block(data, type, at >> 8, INT(at & 255) + i * 64)
  if (type <= TYPE_BF16) b = read_batch(PASS args.src[0], args.src[0].data, p, args.cols);
  else if (type == TYPE_Q4_K && p.across == 64) ALL_AT_ONCE(TYPE_Q4_K);
  else if (type == TYPE_Q6_K && p.across == 64) ALL_AT_ONCE(TYPE_Q6_K);
  else if (type == TYPE_F8_E4M3) EVERY(i) b.v[i] = from_bytes(TYPE_F8_E4M3, load32(data, at + i * p.across));
  else ROLLED for (int i = 0; i < BATCH; i++) b = shifted(b, stored_quad(PASS args.src[0], at + i * p.across, 4));
  b = apply_epilogue(PASS p, b);
#endif
  if (args.src[1].colStride != 0) {
    EVERY(i) b.v[i] = b.v[i] * read4(PASS args.src[1], p.col + i * p.across, 4);
  }
  return b;
}

KERNEL {
  int lane = THREAD & (args.lanes - 1);
  int run = max(args.rotation, 16);
  int first_col = (lane * 16 & -run) + (lane * 4 & (run / 4 - 1));
  Places p;
  p.row = INDEX(GROUP) * (THREADS / args.lanes) + THREAD / args.lanes;
  p.down = 0;
  p.across = run / 4;
  p.count = BATCH;
  Normalizer n;
  n.mean = 0.0f;
  n.scale = 1.0f;
#if NORM
  n = normalizer_of(PASS p.row);
#endif

  bool held = args.cols <= args.lanes * 16;
  float largest = 0.0f;
  float per_step = 0.0f;
  Batch b = all_of(splat(0.0f));
  ROLLED for (int storing = 0; storing < 2; storing++) {
    ROLLED for (Index start = 0; start < args.cols; start += args.lanes * 16) {
      p.col = start + first_col;
      bool exists = p.row < args.rows && p.col < args.cols;
      if (storing == 0 || !held) {
        b = all_of(splat(0.0f));
        if (exists) b = prepared(PASS p, n, storing == 0);
        if (args.rotation != 0) b = rotated(PASS b);
      }
      if (storing == 0) {
        EVERY(i) largest = largest_onto(largest, b.v[i]);
      } else if (exists) {
        EVERY(i) store32(POINTER(args.dst.data), p.row * args.cols + p.col + i * p.across, to_codes(PASS b.v[i] * per_step));
      }
    }
    if (storing == 0) {
      float step = code_step(PASS across_lanes(PASS largest, true));
      per_step = 1.0f / step;
      if (lane == 0 && p.row < args.rows) store_scale(PASS p.row, step);
    }
  }
  END_KERNEL
}
