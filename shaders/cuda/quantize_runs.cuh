// The end of an epilogue that stores codes, with a scale for each run of 256 values; see compiler.Instr.
// A warp takes one run of eight rows. The four lanes of a row have 64 values each, so most of the rotation stays within
// a lane. It does not use mma(), which waits some hundred cycles for the tensor core while wgmma runs.
#include "portable/codes.h"
#include "cuda/int8_codes.cuh"

// The lane's number, in a way that keeps what follows from it out of the registers of the loops around.
FN int fresh_lane() {
  int lane = LANE;
  asm volatile("" : "+r"(lane));
  return lane;
}

// Where a lane's chunk number i of eight lies in the run. Of the four base-4 digits of a column's number, the upper two
// have one bit in the lane's number.
FN int column_in_run(int lane, int i) { return (i & 1) * 8 + (lane & 1) * 16 + (i & 2) * 16 + (lane & 2) * 32 + (i & 4) * 32; }

// The step of a rotation for a digit that tells four quads apart; see rotate_quad().
FN void rotate_quads(vec4 &a, vec4 &b, vec4 &c, vec4 &d) {
  const vec4 sum = (a + b) + (c + d), first = a, second = b;
  a = sum - d * 2.0f, b = sum - c * 2.0f, c = sum - second * 2.0f, d = sum - first * 2.0f;
}

// The same if the other two quads are in the lane `distance` away.
FN void rotate_quads(vec4 &a, vec4 &b, int distance) {
  const vec4 sum = a + b, own = a - b;
  const vec4 other = make4(SHUFFLE_XOR(own.x, distance), SHUFFLE_XOR(own.y, distance), SHUFFLE_XOR(own.z, distance), SHUFFLE_XOR(own.w, distance));
  a = sum + other, b = sum - other;
}

// Takes BF16 values that have been multiplied by their factors. Rows have `width` values. Whole warps must call it.
FN void quantize_run(USING const uvec4 (&chunks)[8], int lane, Index row, int run, int width, bool exists) {
  vec4 v[16];
  UNROLL for (int i = 0; i < 8; i++) v[2 * i] = from_bf16s(make2u(chunks[i].x, chunks[i].y)), v[2 * i + 1] = from_bf16s(make2u(chunks[i].z, chunks[i].w));
  float largest = 0;
  if (args.rotation != 0) {
    UNROLL for (vec4 &quad : v) quad = rotate_quad(quad);
    UNROLL for (int i = 0; i < 16; i += 4) rotate_quads(v[i], v[i + 1], v[i + 2], v[i + 3]);
    UNROLL for (int i = 0; i < 8; i++) rotate_quads(v[i + (i & 4)], v[i + (i & 4) + 4], 1);
    UNROLL for (int i = 0; i < 8; i++) rotate_quads(v[i], v[i + 8], 2);
    largest = fabs(v[0].x);  // a NaN has spread to all values, and so survives max()
    UNROLL for (const vec4 &q : v) largest = max(largest, max(max(fabs(q.x), fabs(q.y)), max(fabs(q.z), fabs(q.w))));
  } else {
    UNROLL for (const vec4 &quad : v) largest = largest_onto(largest, quad);
  }
  UNROLL for (int distance = 1; distance < 4; distance *= 2) largest = larger_magnitude(largest, SHUFFLE_XOR(largest, distance));
  if (!exists) return;

  const float least = larger_magnitude(largest, 1e-30f) * (args.dst.type == TYPE_I8 ? 1 / 127.0f : 1 / 448.0f);
  const uint step = min(bits_of(least) + 0x7fffff, 0x7f800000u) & 0x7f800000;  // up to a power of two, or a NaN to infinity
  const float per_step = float_of(0x7f000000 - step);
  if (lane % 4 == 0) store_scale(PASS run * args.aux[0].stride + row, float_of(step));
  uint codes[16];
#ifdef PACK_E4M3
  if (args.dst.type == TYPE_F8_E4M3) UNROLL for (int i = 0; i < 16; i++) codes[i] = to_codes(PASS v[i] * per_step);
  else
#endif
  UNROLL for (int i = 0; i < 16; i++) codes[i] = int8_codes(v[i], per_step);
  const Ptr first = POINTER(args.dst.data) + row * width + run * 256 + column_in_run(lane, 0);
  UNROLL for (int i = 0; i < 16; i += 4) store128(first, column_in_run(0, i / 2), make4u(codes[i], codes[i + 1], codes[i + 2], codes[i + 3]));
}
