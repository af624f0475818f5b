// A norm with its epilogue and perhaps RoPE, at the speed of memory. It takes nearly all norms of a job; see
// suitsFusedNorm in fused.go. With QUANTIZE it is an OpQuantize that begins with a norm, and has no RoPE.
// A thread holds two chunks of eight values, of two rows. With tables in src[1] and src[2] the chunks are the same
// place in the two halves of a head, args.heads columns apart, and are then rotated; args.sharing rows take
// the same args.depth angles, which repeat along a row that has more heads. If args.causal, neighbors are rotated instead.
// More than 256 threads share one pair of rows.
// The last rows go first: those are what the kernel before has left in the cache, and the next wants the first.
#define SCRATCH_TYPE float
#define EXCHANGE (2 * THREADS / 32)  // floats for one reduction
#define SCRATCH_SIZE (3 * EXCHANGE)
#define RESIDENT_GROUPS (THREADS > 256 ? 2 : QUANTIZE ? 3 : 4)
#include "cuda/chunks.cuh"
#include "cuda/prefetch.cuh"

constexpr int GroupsAhead = 200;  // a group prefetches the rows of the one that starts this much later

// Turns the threads' sums over their parts of the two rows into the rows' means.
FN void average(USING float (&sums)[2], float *exchange) {
  over_row(PASS sums, exchange, [](float a, float b) { return a + b; });
  UNROLL for (int r = 0; r < 2; r++) sums[r] = fast_divide(sums[r], FLOAT(INT(args.cols)));
}

#define EVERY_QUAD UNROLL for (int r = 0; r < 2; r++) UNROLL for (int i = 0; i < 4; i++)

KERNEL {
  // Threads that are not needed repeat the first lane.
  const bool needed = (THREAD & (args.lanes - 1) & (QUANTIZE ? -32 : -1)) * 16 < args.cols;
  const int lane = needed ? THREAD & (args.lanes - 1) : 0;
#if QUANTIZE
  const Runs runs(PASS lane);
  const int apart = runs.apart, col = runs.col;
#else
  const int apart = args.heads, col = lane * 8 + lane * 8 / apart * apart;
#endif
  const auto counts = [&](int quad) { return quad < 2 || !QUANTIZE || apart != 0; };
  const bool rope = !QUANTIZE && args.src[1].data != 0;
  const auto first_of = [&](Index group) { return THREADS > 256 ? 2 * group : (group * THREADS + THREAD) >> (__ffs(args.lanes) - 1) << 1; };
  const Index first = first_of(args.groups - 1 - GROUP);
  const Index rows[2] = {min(first, args.rows - 1), min(first + 1, args.rows - 1)};
  const auto angles = [&](int r) {  // in bytes
    return 2 * (UINT(rows[r]) / args.sharing * args.depth + (INT(args.depth) == apart ? lane * 16 - col : lane * 8));
  };
  if (rope && lane == 0 && needed) {
    UNROLL for (int r = 0; r < 2; r++) UNROLL for (int i = 1; i <= 2; i++) prefetch(args.src[i].data + angles(r), 2 * INT(args.depth));
  }
  Chunks x[2];
  const Index starts[2] = {rows[0] * args.src[0].stride + col, rows[1] * args.src[0].stride + col};
  const int aparts[2] = {apart, apart};
  read_chunks<2>(x, args.src[0], starts, aparts);
  const Index later = first_of(args.groups - 1 - GROUP - GroupsAhead);
  if (later >= 0 && first < args.rows && lane == 0 && needed) {
    const int bytes = args.src[0].type == TYPE_F32 ? 4 : 2;
    UNROLL for (int r = 0; r < 2; r++) prefetch(args.src[0].data + (later + r) * args.src[0].stride * bytes, INT(args.cols) * bytes);
  }
  if (args.center) {
    float means[2] = {};
    if (needed) EVERY_QUAD if (counts(i)) means[r] = dot_onto(means[r], x[r].v[i], splat(1));
    average(PASS means, scratch + EXCHANGE);
    EVERY_QUAD x[r].v[i] = x[r].v[i] - splat(means[r]);
  }
  float squares[2] = {};
  if (needed) EVERY_QUAD if (counts(i)) squares[r] = dot_onto(squares[r], x[r].v[i], x[r].v[i]);
  average(PASS squares, scratch);
  EVERY_QUAD x[r].v[i] = x[r].v[i] * rsqrtf(squares[r] + args.value);

  ROLLED for (int s = 0; s < args.epilogueOps; s++) {
    const EpilogueOp &op = args.epilogue[s];
    if (op.func == FUNC_SILU) {
      EVERY_QUAD x[r].v[i] = EACH(silu, x[r].v[i]);
      continue;
    }
    Index at[2];
    UNROLL for (int r = 0; r < 2; r++) at[r] = (op.operand.lookup ? look_up(POINTER(op.index), rows[r], op.operand.lookup) : rows[r]) * op.operand.stride + col;
    Chunks operand;
    UNROLL for (int r = 0; r < 2; r++) {
      if (r == 0 || at[1] != at[0]) read_chunks<1>(&operand, op.operand, at + r, &apart);
      if (op.func == FUNC_MUL) UNROLL for (int i = 0; i < 4; i++) x[r].v[i] = x[r].v[i] * operand.v[i];
      else UNROLL for (int i = 0; i < 4; i++) x[r].v[i] = x[r].v[i] + operand.v[i];
    }
  }

#if QUANTIZE
  const Chunks factors = factors_at(PASS col, apart);
  float largest[2];
  UNROLL for (int r = 0; r < 2; r++) {
    if (needed && first + r < args.rows && args.aux[1].data != 0) store_bf16(args.aux[1], rows[r] * args.cols + col, apart, x[r]);
    largest[r] = prepare_codes(PASS x[r], factors);
    if (!needed) largest[r] = 0;
  }
  over_row(PASS largest, scratch + 2 * EXCHANGE, [](float a, float b) { return larger_magnitude(a, b); });
  UNROLL for (int r = 0; r < 2; r++) {
    if (!needed || first + r >= args.rows) continue;
    const float step = code_step(PASS largest[r]);
    if (lane == 0) store_scale(PASS rows[r], step);
    store_codes(PASS rows[r] * args.cols + col, apart, x[r], step);
  }
#else
  UNROLL for (int r = 0; r < 2; r++) {
    if (rope && args.causal) {
      const Index at = angles(r) - (lane * 16 - col);  // the chunk is that far into its half, and its angles half as far
      UNROLL for (int i = 0; i < 2; i++) {
        const vec4 c = from_bf16s(load64(POINTER(args.src[1].data), at + i * apart)), s = from_bf16s(load64(POINTER(args.src[2].data), at + i * apart));
        const vec4 a = x[r].v[2 * i], b = x[r].v[2 * i + 1];
        x[r].v[2 * i] = make4(a.x * c.x - a.y * s.x, a.y * c.x + a.x * s.x, a.z * c.y - a.w * s.y, a.w * c.y + a.z * s.y);
        x[r].v[2 * i + 1] = make4(b.x * c.z - b.y * s.z, b.y * c.z + b.x * s.z, b.z * c.w - b.w * s.w, b.w * c.w + b.z * s.w);
      }
    } else if (rope) {
      const uvec4 c = load128(POINTER(args.src[1].data), angles(r)), s = load128(POINTER(args.src[2].data), angles(r));
      UNROLL for (int i = 0; i < 2; i++) {
        const vec4 cosine = from_bf16s(i ? make2u(c.z, c.w) : make2u(c.x, c.y)), sine = from_bf16s(i ? make2u(s.z, s.w) : make2u(s.x, s.y));
        const vec4 a = x[r].v[i], b = x[r].v[2 + i];
        x[r].v[i] = a * cosine - b * sine, x[r].v[2 + i] = b * cosine + a * sine;
      }
    }
    if (needed && first + r < args.rows) store_bf16(args.dst, rows[r] * args.cols + col, apart, x[r]);
  }
#endif
  END_KERNEL
}
