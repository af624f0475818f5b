// A norm with its epilogue and perhaps RoPE, at the speed of memory. It takes nearly all norms of a job; see
// suitsFusedNorm in cuda.go.
// A thread holds two chunks of eight values, of two rows. With tables in src[1] and src[2] the chunks are the same
// place in the two halves of a head, args.heads columns apart, and are then rotated; args.sharing rows take
// the same angles.
// The last rows go first: those are what the kernel before has left in the cache, and the next wants the first.
#define SCRATCH_TYPE float
#define SCRATCH_SIZE (4 * THREADS / 32)
#define RESIDENT_GROUPS 4
#include "portable/epilogue.h"
#include "cuda/upcast.cuh"

constexpr int GroupsAhead = 200;  // a group prefetches the rows of the one that starts this much later

struct Chunks { vec4 v[4]; };

// Reads a thread's part of some rows. All loads are under way before the first value is upcast.
template <int Rows>
FN void read_chunks(Chunks *c, const Matrix &m, const Index *rows, int col, int apart) {
#define EVERY_ROW UNROLL for (int r = 0; r < Rows; r++)
  if (m.type == TYPE_F32) {
    EVERY_ROW UNROLL for (int i = 0; i < 4; i++) {
      c[r].v[i] = from_f32s(load128(POINTER(m.data), (rows[r] * m.stride + col + i / 2 * apart + i % 2 * 4) * 4));
    }
    return;
  }
  uvec4 h[Rows][2];
  EVERY_ROW UNROLL for (int i = 0; i < 2; i++) h[r][i] = load128(POINTER(m.data), (rows[r] * m.stride + col + i * apart) * 2);
  const auto upcast = [&](int type) {
    EVERY_ROW UNROLL for (int i = 0; i < 2; i++) {
      c[r].v[2 * i] = upcast4(type, h[r][i].x, h[r][i].y), c[r].v[2 * i + 1] = upcast4(type, h[r][i].z, h[r][i].w);
    }
  };
  m.type == TYPE_BF16 ? upcast(TYPE_BF16) : upcast(TYPE_F16);
}

// Starts bringing a multiple of 16 bytes to the cache.
FN void prefetch(Address from, int bytes) {
#if __CUDA_ARCH__ == 900
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(from), "r"(bytes));
#endif
}

// Turns the threads' sums over their parts of the two rows into the rows' means.
FN void average(USING float (&sums)[2], float *exchange) {
  for (int distance = min(args.lanes, 32) >> 1; distance > 0; distance >>= 1) {
    UNROLL for (int r = 0; r < 2; r++) sums[r] += SHUFFLE_XOR(sums[r], distance);
  }
  if (args.lanes > 32) {
    UNROLL for (int r = 0; r < 2; r++) exchange[2 * (THREAD >> 5) + r] = sums[r], sums[r] = 0;
    SYNC();
    for (int warp = (THREAD & -args.lanes) >> 5; warp <= (THREAD | (args.lanes - 1)) >> 5; warp++) {
      UNROLL for (int r = 0; r < 2; r++) sums[r] += exchange[2 * warp + r];
    }
  }
  UNROLL for (int r = 0; r < 2; r++) sums[r] = fast_divide(sums[r], FLOAT(INT(args.cols)));
}

#define EVERY_QUAD UNROLL for (int r = 0; r < 2; r++) UNROLL for (int i = 0; i < 4; i++)

KERNEL {
  const bool needed = (THREAD & (args.lanes - 1)) * 16 < args.cols;  // the others repeat the first lane
  const int lane = needed ? THREAD & (args.lanes - 1) : 0, apart = args.heads, col = lane * 8 + lane * 8 / apart * apart;
  const Index first = (INDEX(args.groups - 1 - GROUP) * THREADS + THREAD) >> (__ffs(args.lanes) - 1) << 1;
  const Index rows[2] = {min(first, args.rows - 1), min(first + 1, args.rows - 1)};
  const auto angles = [&](int r) { return UINT(rows[r]) / args.sharing * args.cols + lane * 16; };  // in bytes
  if (args.src[1].data != 0 && lane == 0 && needed) {
    UNROLL for (int r = 0; r < 2; r++) UNROLL for (int i = 1; i <= 2; i++) prefetch(args.src[i].data + angles(r), INT(args.cols));
  }
  Chunks x[2];
  read_chunks<2>(x, args.src[0], rows, col, apart);
  const Index later = first - (2 * THREADS * GroupsAhead >> (__ffs(args.lanes) - 1));
  if (later >= 0 && first < args.rows && lane == 0 && needed) {
    const int bytes = args.src[0].type == TYPE_F32 ? 4 : 2;
    UNROLL for (int r = 0; r < 2; r++) prefetch(args.src[0].data + (later + r) * args.src[0].stride * bytes, INT(args.cols) * bytes);
  }
  if (args.center) {
    float means[2] = {};
    if (needed) EVERY_QUAD means[r] = dot_onto(means[r], x[r].v[i], splat(1));
    average(PASS means, scratch + SCRATCH_SIZE / 2);
    EVERY_QUAD x[r].v[i] = x[r].v[i] - splat(means[r]);
  }
  float squares[2] = {};
  if (needed) EVERY_QUAD squares[r] = dot_onto(squares[r], x[r].v[i], x[r].v[i]);
  average(PASS squares, scratch);
  EVERY_QUAD x[r].v[i] = x[r].v[i] * rsqrtf(squares[r] + args.value);

  ROLLED for (int s = 0; s < args.epilogueOps; s++) {
    const EpilogueOp &op = args.epilogue[s];
    if (op.func == FUNC_SILU) {
      EVERY_QUAD x[r].v[i] = EACH(silu, x[r].v[i]);
      continue;
    }
    Index at[2];
    UNROLL for (int r = 0; r < 2; r++) at[r] = op.operand.lookup ? look_up(POINTER(op.index), rows[r], op.operand.lookup) : op.operand.stride ? rows[r] : 0;
    Chunks operand;
    UNROLL for (int r = 0; r < 2; r++) {
      if (r == 0 || at[1] != at[0]) read_chunks<1>(&operand, op.operand, at + r, col, apart);
      if (op.func == FUNC_MUL) UNROLL for (int i = 0; i < 4; i++) x[r].v[i] = x[r].v[i] * operand.v[i];
      else UNROLL for (int i = 0; i < 4; i++) x[r].v[i] = x[r].v[i] + operand.v[i];
    }
  }

  UNROLL for (int r = 0; r < 2; r++) {
    if (args.src[1].data != 0) {
      const uvec4 c = load128(POINTER(args.src[1].data), angles(r)), s = load128(POINTER(args.src[2].data), angles(r));
      UNROLL for (int i = 0; i < 2; i++) {
        const vec4 cosine = from_bf16s(i ? make2u(c.z, c.w) : make2u(c.x, c.y)), sine = from_bf16s(i ? make2u(s.z, s.w) : make2u(s.x, s.y));
        const vec4 a = x[r].v[i], b = x[r].v[2 + i];
        x[r].v[i] = a * cosine - b * sine, x[r].v[2 + i] = b * cosine + a * sine;
      }
    }
    UNROLL for (int i = 0; i < 2; i++) {
      const uvec2 a = to_bf16s(x[r].v[2 * i]), b = to_bf16s(x[r].v[2 * i + 1]);
      if (needed && first + r < args.rows) store128(POINTER(args.dst.data), (rows[r] * args.cols + col + i * apart) * 2, make4u(a.x, a.y, b.x, b.y));
    }
  }
  END_KERNEL
}
