// Rows that are held in registers. Of each, a thread has two chunks of eight values, and args.lanes threads have all.
#include "portable/epilogue.h"
#include "portable/codes.h"
#include "cuda/upcast.cuh"

struct Chunks { vec4 v[4]; };

// The first column of thread number `lane`, if its chunks lie so far apart.
FN int column_of(int lane, int apart) { return lane * 8 + lane * 8 / apart * apart; }

// Reads N pairs of chunks, from the values with those numbers on. All loads are under way before the first is upcast.
template <int N>
FN void read_chunks(Chunks *c, const Matrix &m, const Index *at, int apart) {
#define EVERY_PAIR UNROLL for (int r = 0; r < N; r++)
  if (m.type == TYPE_F32) {
    EVERY_PAIR UNROLL for (int i = 0; i < 4; i++) c[r].v[i] = from_f32s(load128(POINTER(m.data), (at[r] + i / 2 * apart + i % 2 * 4) * 4));
    return;
  }
  uvec4 h[N][2];
  EVERY_PAIR UNROLL for (int i = 0; i < 2; i++) h[r][i] = load128(POINTER(m.data), (at[r] + i * apart) * 2);
  const auto upcast = [&](int type) {
    EVERY_PAIR UNROLL for (int i = 0; i < 2; i++) {
      c[r].v[2 * i] = upcast4(type, h[r][i].x, h[r][i].y), c[r].v[2 * i + 1] = upcast4(type, h[r][i].z, h[r][i].w);
    }
  };
  m.type == TYPE_BF16 ? upcast(TYPE_BF16) : upcast(TYPE_F16);
}

FN void store_bf16(const Matrix &m, Index at, int apart, const Chunks &c) {
  UNROLL for (int i = 0; i < 2; i++) {
    const uvec2 a = to_bf16s(c.v[2 * i]), b = to_bf16s(c.v[2 * i + 1]);
    store128(POINTER(m.data), (at + i * apart) * 2, make4u(a.x, a.y, b.x, b.y));
  }
}

// Joins each of N values, which are 0 if there is nothing to join, over a row's threads. `exchange` has N for each warp.
template <int N, class Join>
FN void over_row(USING float (&values)[N], float *exchange, Join join) {
  for (int distance = min(args.lanes, 32) >> 1; distance > 0; distance >>= 1) {
    UNROLL for (int r = 0; r < N; r++) values[r] = join(values[r], SHUFFLE_XOR(values[r], distance));
  }
  if (args.lanes > 32) {
    UNROLL for (int r = 0; r < N; r++) exchange[N * (THREAD >> 5) + r] = values[r], values[r] = 0;
    SYNC();
    for (int warp = (THREAD & -args.lanes) >> 5; warp <= (THREAD | (args.lanes - 1)) >> 5; warp++) {
      UNROLL for (int r = 0; r < N; r++) values[r] = join(values[r], exchange[N * warp + r]);
    }
  }
}

// For quantizing, 16 threads have a run of 256 values, and a thread's chunks lie in its two halves.
constexpr int HalfRun = 128;

FN vec4 shuffled(vec4 v, int distance) {
  return make4(SHUFFLE_XOR(v.x, distance), SHUFFLE_XOR(v.y, distance), SHUFFLE_XOR(v.z, distance), SHUFFLE_XOR(v.w, distance));
}

// The step of a rotation for a digit of which one bit tells a from b, and the other two threads apart.
FN void rotate_pair(vec4 &a, vec4 &b, int distance) {
  const vec4 sum = a + b, difference = shuffled(a - b, distance);
  a = sum + difference, b = sum - difference;
}

// Multiplies by the columns' factors, rotates, and returns the largest magnitude. Whole warps must call it.
FN float prepare_codes(USING Chunks &c, const Chunks &factors) {
  UNROLL for (int i = 0; i < 4; i++) c.v[i] = c.v[i] * factors.v[i];
  if (args.rotation != 0) {
    UNROLL for (int i = 0; i < 4; i++) {
      const vec4 mine = rotate_quad(c.v[i]), neighbor = shuffled(mine, 2);
      c.v[i] = mine + neighbor + shuffled(mine - neighbor, 4);
    }
    rotate_pair(c.v[0], c.v[1], 1), rotate_pair(c.v[2], c.v[3], 1);
    rotate_pair(c.v[0], c.v[2], 8), rotate_pair(c.v[1], c.v[3], 8);
  }
  float largest = 0;
  UNROLL for (int i = 0; i < 4; i++) largest = largest_onto(largest, c.v[i]);
  return largest;
}

FN Chunks factors_at(USING Index col) {
  Chunks factors = {{splat(1), splat(1), splat(1), splat(1)}};
  if (args.src[1].data != 0) read_chunks<1>(&factors, args.src[1], &col, HalfRun);
  return factors;
}

FN void store_codes(USING Index at, const Chunks &c, float step) {
  const float per_step = fast_divide(1, step);
  UNROLL for (int i = 0; i < 2; i++) {
    store64(POINTER(args.dst.data), at + i * HalfRun, make2u(to_codes(PASS c.v[2 * i] * per_step), to_codes(PASS c.v[2 * i + 1] * per_step)));
  }
}
