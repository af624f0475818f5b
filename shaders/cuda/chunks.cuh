// Rows that are held in registers. Of each, a thread has two chunks of eight values, and args.lanes threads have all.
#include "portable/epilogue.h"
#include "portable/codes.h"
#include "cuda/int8_codes.cuh"
#include "cuda/tensor_core.cuh"
#include "cuda/upcast.cuh"

struct Chunks { vec4 v[4]; };

// Reads N pairs of chunks, from the values with those numbers on. All loads are under way before the first is upcast.
template <int N>
FN void read_chunks(Chunks *c, const Matrix &m, const Index *at, const int *apart) {
#define EVERY_PAIR UNROLL for (int r = 0; r < N; r++)
  if (m.type == TYPE_F32) {
    EVERY_PAIR UNROLL for (int i = 0; i < 4; i++) c[r].v[i] = from_f32s(load128(POINTER(m.data), (at[r] + i / 2 * apart[r] + i % 2 * 4) * 4));
    return;
  }
  uvec4 h[N][2];
  EVERY_PAIR UNROLL for (int i = 0; i < 2; i++) h[r][i] = load128(POINTER(m.data), (at[r] + i * apart[r]) * 2);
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
    for (int warp = (THREAD & -args.lanes) >> 5; warp <= min(THREAD | (args.lanes - 1), THREADS - 1) >> 5; warp++) {
      UNROLL for (int r = 0; r < N; r++) values[r] = join(values[r], exchange[N * warp + r]);
    }
  }
}

// For quantizing, a warp has two runs of 256 values, and each thread a chunk of both. If a row ends with a single run,
// both chunks are that one's. Of the four base-4 digits of a column's number, the third is in the lane's bits 0 and 1.
struct Runs {
  int col, apart;
  __device__ Runs(USING int lane) {
    col = (lane >> 5) * 512 + (lane & 4) * 2 + (lane & 3) * 16 + (lane & 24) * 8;
    apart = col + 256 < args.cols ? 256 : 0;
  }
};

#if TURING
FN vec4 shuffled(vec4 v, int distance) {
  return make4(SHUFFLE_XOR(v.x, distance), SHUFFLE_XOR(v.y, distance), SHUFFLE_XOR(v.z, distance), SHUFFLE_XOR(v.w, distance));
}

// The step of a rotation for the digit that tells four threads apart, `distance` from each other.
FN vec4 rotate_lanes(vec4 v, int distance) {
  const vec4 neighbor = shuffled(v, distance);
  return v + neighbor + shuffled(v - neighbor, 2 * distance);
}

// Rotates a run, of which each lane has a chunk.
FN void rotate_run(vec4 &low, vec4 &high) {
  const vec4 a = rotate_lanes(rotate_lanes(rotate_quad(low), 1), 8), b = rotate_lanes(rotate_lanes(rotate_quad(high), 1), 8);
  const vec4 difference = shuffled(a - b, 4);
  low = a + b + difference, high = a + b - difference;
}
#else
// Rotates two digits on the tensor cores, as a matmul of the Hadamard matrix of order 16 and the run. They are the place
// in a quad and the lane's bits 0 and 1. In the result they have traded places with the other two digits.
FN void rotate_and_transpose(vec4 &low, vec4 &high) {
  // An entry is negative for each digit in which its row and column are opposite.
  constexpr uint Ones = 0x3f803f80;
  const bool opposite = (LANE >> 3) + (LANE & 3) == 3;
  const uint same = opposite ? Ones ^ 0x80008000 : Ones, other = same ^ (LANE & 4 ? 0x8000 : 0x80000000);
  const uint hadamard[4] = {same, other, other, same};
  const uvec2 a = to_bf16s(low), b = to_bf16s(high);
  vec4 left = {}, right = {};
  mma(left, hadamard, a.x, a.y);
  mma(right, hadamard, b.x, b.y);
  low = make4(left.x, left.y, right.x, right.y), high = make4(left.z, left.w, right.z, right.w);
}

// Rotates a run, of which each lane has a chunk. Rounding to BF16 twice adds a fiftieth to the error of the codes.
FN void rotate_run(vec4 &low, vec4 &high) {
  rotate_and_transpose(low, high);
  rotate_and_transpose(low, high);
}
#endif

// Multiplies by the columns' factors, rotates, and returns the largest magnitude. Whole warps must call it.
FN float prepare_codes(USING Chunks &c, const Chunks &factors) {
  UNROLL for (int i = 0; i < 4; i++) c.v[i] = c.v[i] * factors.v[i];
  if (args.rotation != 0) {
    rotate_run(c.v[0], c.v[1]);
    rotate_run(c.v[2], c.v[3]);
  }
  float largest = 0;
  UNROLL for (int i = 0; i < 4; i++) largest = largest_onto(largest, c.v[i]);
  return largest;
}

FN Chunks factors_at(USING Index col, int apart) {
  Chunks factors = {{splat(1), splat(1), splat(1), splat(1)}};
  if (args.src[1].data != 0) read_chunks<1>(&factors, args.src[1], &col, &apart);
  return factors;
}

FN void store_codes(USING Index at, int apart, const Chunks &c, float step) {
  const float per_step = fast_divide(1, step);
  uint codes[4];
  if (args.dst.type == TYPE_I8) {
    UNROLL for (int i = 0; i < 4; i++) codes[i] = int8_codes(c.v[i], per_step);
  } else {
    UNROLL for (int i = 0; i < 4; i++) codes[i] = to_codes(PASS c.v[i] * per_step);
  }
  UNROLL for (int i = 0; i < 2; i++) store64(POINTER(args.dst.data), at + i * apart, make2u(codes[2 * i], codes[2 * i + 1]));
}
