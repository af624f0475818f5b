// Flash attention. src: queries, keys and values in BF16, with heads of up to TILE_COLS values. With INT8, queries and
// keys are codes, and their scales follow.
// A persistent kernel: each group takes 192 queries of one head at a time. One producer thread copies blocks of 128
// keys and values. Three warpgroups have 64 queries each, so that two can multiply while one computes its softmax.
#include "portable/epilogue.h"
#include "cuda/hopper.cuh"
#include "cuda/fast_epilogue.cuh"
#include "cuda/softmax.cuh"
#if INT8
#include "cuda/int8_scores.cuh"
#endif
#if QUANTIZING
#include "cuda/quantize_queries.cuh"
#endif

constexpr int Size = TILE_COLS, Warpgroups = 3, Block = 128, Stages = STAGES;
constexpr int Boxes = Size / (INT8 ? 128 : 64), ValueBoxes = Size / 64;  // in a head of the queries or keys, and of the values
constexpr int QueryBox = 64 * 128, KeyBox = Block * 128;  // bytes
constexpr int Keys = Warpgroups * Boxes * QueryBox, Values = Keys + Stages * Boxes * KeyBox, Result = Values + Stages * ValueBoxes * KeyBox;
// Barriers: for the queries of each warpgroup, and for each stage of keys and of values.
constexpr int QueriesFull = Result + TILE_ROWS * (QUANTIZING ? 128 : Size) * 2, QueriesEmpty = QueriesFull + 8 * Warpgroups;
constexpr int KeysFull = QueriesEmpty + 8 * Warpgroups, KeysEmpty = KeysFull + 8 * Stages;
constexpr int ValuesFull = KeysEmpty + 8 * Stages, ValuesEmpty = ValuesFull + 8 * Stages;

#if INT8
// The scores are integer sums, in a kernel whose other sums are floats.
#define CODES(n) "+r"(sums[n].x), "+r"(sums[n].y), "+r"(sums[n].z), "+r"(sums[n].w)
#define CODES_32(n) CODES(n), CODES(n + 1), CODES(n + 2), CODES(n + 3)
FN void wgmma_start(ivec4 (&sums)[16], Descriptor left, Descriptor right, int adds) {
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %66, 0; wgmma.mma_async.sync.aligned.m64n128k32.s32.s8.s8 {" FIRST_64 "}, %64, %65, p; }"
               : CODES_32(0), CODES_32(4), CODES_32(8), CODES_32(12) : "l"(left), "l"(right), "r"(adds));
}
FN void pin(ivec4 (&sums)[16]) { UNROLL for (int n = 0; n < 16; n++) asm volatile("" : CODES(n)::"memory"); }
#endif

// With QUANTIZING a group takes the heads of a run, whose tasks have consecutive numbers.
constexpr int Together = QUANTIZING ? 256 / Size : 1;
FN int next_task(int number) { return number + 1 + ((number + 1) % Together ? 0 : (gridDim.x - 1) * Together); }

struct Task {
  int first, head, visible;
  __device__ Task(const Args &args, int number, int blocks)
      : first(number / Together % blocks * TILE_ROWS), head(number / Together / blocks * Together + number % Together) {
    visible = args.causal ? min(INT(args.depth), args.lead + first + TILE_ROWS) : INT(args.depth);
  }
};

template <int Count = Boxes>
FN void copy_head(int to, int box_bytes, const TensorMap &map, int full, int head, int token) {
  arrive_expecting(full, Count * box_bytes);
  UNROLL for (int box = 0; box < Count; box++) copy_box(to + box * box_bytes, map, full, box * (Size / Count), head, token);
}

FN void copy_blocks(USING const Maps &maps, int blocks) {
  Ring<Stages> ring;
  ROLLED for (int number = GROUP * Together, parity = 1; number < blocks * args.heads; number = next_task(number), parity ^= 1) {
    const Task task(args, number, blocks);
    ROLLED for (int key = 0; key < task.visible; key += Block, ring.advance()) {
      const int stage = ring.stage, emptied = ring.parity ^ 1;
      await(KeysEmpty + 8 * stage, emptied);
      copy_head(Keys + stage * Boxes * KeyBox, KeyBox, maps.of[1], KeysFull + 8 * stage, task.head / args.sharing, key);
      ROLLED for (int warpgroup = 0; warpgroup < Warpgroups && key == 0; warpgroup++) {
        await(QueriesEmpty + 8 * warpgroup, parity);
        copy_head(warpgroup * Boxes * QueryBox, QueryBox, maps.of[0], QueriesFull + 8 * warpgroup, task.head, task.first + warpgroup * 64);
      }
      await(ValuesEmpty + 8 * stage, emptied);
      copy_head<ValueBoxes>(Values + stage * ValueBoxes * KeyBox, KeyBox, maps.of[2], ValuesFull + 8 * stage, task.head / args.sharing, key);
    }
  }
}

// Stores whole rows by way of shared memory, when the only epilogue op, if any, is a factor for each head of a token.
FN void store_queries(USING vec4 (&sums)[Size / 8], const Matrix &gate, int query, int head) {
  constexpr int Chunks = Size / 8;
  const int staged = Result + WARP * 16 * Size * 2;
  const auto row = [&](int r) { return INDEX(query + r) * args.heads + head; };
  const auto factor = [&](int r) { return gate.data && row(r) < args.rows ? float_of(load32(POINTER(gate.data), row(r) * gate.stride * 4)) : 1.0f; };
  const float upper = factor(LANE >> 2), lower = factor((LANE >> 2) + 8);
  __syncwarp();
  UNROLL for (int n = 0; n < Chunks; n += 2) {
    const uvec2 a = to_bf16s(sums[n] * make4(upper, upper, lower, lower)), b = to_bf16s(sums[n + 1] * make4(upper, upper, lower, lower));
    store_matrices(staged + left_chunk<Size>(0, n), a.x, a.y, b.x, b.y);
  }
  __syncwarp();
  UNROLL for (int item = 0; item < 16 * Chunks; item += 32) {
    const int r = (item + LANE) / Chunks, chunk = LANE % Chunks;
    const uvec4 values = *(uvec4 *)(shared_memory + staged + swizzled<Size>(r, chunk));
    if (row(r) < args.rows && chunk * 8 < args.cols) store128(POINTER(args.dst.data), (row(r) * args.cols + chunk * 8) * 2, values);
  }
}

// Neighboring lanes trade halves, so that one has quads of the upper row and the other of the lower.
FN void epilogue_queries(USING vec4 (&sums)[Size / 8], int query, int head) {
  const bool lower = LANE & 1;
  Places p = {INDEX(query + (LANE >> 2) + 8 * lower) * args.heads + head, (LANE & 2) * 2, 0, 8, 0};
  ROLLED for (; p.col < Size; p.col += 8 * BATCH) {
    Batch b;
    EVERY(i) {
      const vec4 s = sums[i];
      const float x = __shfl_xor_sync(~0u, lower ? s.x : s.z, 1), y = __shfl_xor_sync(~0u, lower ? s.y : s.w, 1);
      b.v[i] = lower ? make4(x, y, s.z, s.w) : make4(s.x, s.y, x, y);
    }
    p.count = min(BATCH, (INT(args.cols - p.col) + 7) >> 3);
    if (p.row < args.rows && p.count > 0) run_epilogue(PASS p, b);
    UNROLL for (int i = BATCH; i < Size / 8; i++) sums[i - BATCH] = sums[i];
  }
}

// The warpgroups take turns at the softmax. Left alone they would share each unit evenly and stay in step, so that
// none multiplies meanwhile. Each has a named barrier, at which the one before it arrives. What depends on `needed` waits.
FN void await_turn(int warpgroup, vec4 &needed) {
  asm volatile("bar.sync %2, 256;" : "+f"(needed.x), "+f"(needed.z) : "r"(1 + warpgroup) : "memory");
}
FN void pass_turn(int warpgroup) { asm volatile("bar.arrive %0, 256;" ::"r"(warpgroup == Warpgroups - 1 ? 1 : 2 + warpgroup) : "memory"); }

FN void attend(USING int warpgroup, int blocks) {
  if (warpgroup == Warpgroups - 1) pass_turn(warpgroup);
  Ring<Stages> ring;
  ROLLED for (int number = GROUP * Together, parity = 0; number < blocks * args.heads; number = next_task(number), parity ^= 1) {
    const Task task(args, number, blocks);
    const int query = task.first + WARP * 16;
    vec4 sums[Size / 8] = {};
    Softmax softmax;
#if INT8
    QueryScales query_scales;
    query_scales.load(PASS query, INT(args.rows / args.heads), task.head);
    const int group = task.head / args.sharing;
    float key_scales[2] = {key_scale(PASS 0, group), key_scale(PASS 64, group)};
#endif
    await(QueriesFull + 8 * warpgroup, parity);
    ROLLED for (int key = 0; key < task.visible; key += Block, ring.advance()) {
      const int stage = ring.stage, filled = ring.parity;
      const Descriptor q = describe(warpgroup * Boxes * QueryBox), k = describe(Keys + stage * Boxes * KeyBox);
      vec4 scores[Block / 8];
#if INT8
      ivec4 products[Block / 8];
#else
      auto &products = scores;
#endif
      await(KeysFull + 8 * stage, filled);
      wgmma_fence();
      UNROLL for (int part = 0; part < Boxes * 4; part++) {
        wgmma_start(products, q + part / 4 * (QueryBox >> 4) + part % 4 * 2, k + part / 4 * (KeyBox >> 4) + part % 4 * 2, part > 0);
      }
      wgmma_wait();
      pin(products);
      if (LANE == 0) arrive(KeysEmpty + 8 * stage);
      if (LANE == 0 && key + Block >= task.visible) arrive(QueriesEmpty + 8 * warpgroup);

#if INT8
      UNROLL for (int n = 0; n < Block / 8; n++) scores[n] = EACH(FLOAT, products[n]);
      const float scale = 1;
      ScoreFactors<2> factors(query_scales, key_scales);
#else
      await_turn(warpgroup, scores[0]);
      pin(scores);
      const float scale = args.value * Log2E;
      NoFactors factors;
#endif
      vec4 top = softmax.prepare(PASS scores, scale, query, key, sums, factors);
      if (INT8) await_turn(warpgroup, top);  // its matmuls are too short to hide all of a softmax
      uint weights[Block / 16][4];
      softmax.weigh(scores, scale, top, factors, weights);
      UNROLL for (auto &w : weights) asm volatile("" : "+r"(w[0]), "+r"(w[1]), "+r"(w[2]), "+r"(w[3])::"memory");
      pass_turn(warpgroup);
      const Descriptor v = describe(Values + stage * ValueBoxes * KeyBox, KeyBox);
      await(ValuesFull + 8 * stage, filled);
      pin(sums);
      wgmma_fence();
      UNROLL for (int part = 0; part < Block / 16; part++) wgmma_from_registers(sums, weights[part], v + part * (16 * 128 >> 4));
#if INT8  // the next block's, which then arrive behind two matmuls
      key_scales[0] = key_scale(PASS key + Block, group), key_scales[1] = key_scale(PASS key + Block + 64, group);
#endif
      wgmma_wait();
      pin(sums);
      if (LANE == 0) arrive(ValuesEmpty + 8 * stage);
    }
    if (next_task(number) >= blocks * args.heads) admit_next_kernel();
    softmax.normalize(sums);
#if QUANTIZING
    quantize_queries<TILE_ROWS * Size * 2>(PASS sums, Result + WARP * 16 * Size * 2, query, task.head);
#else
    const FastEpilogue fast(args);
    if (fast.matches && args.epilogueOps == (fast.row_scale.data ? 1 : 0)) store_queries(PASS sums, fast.row_scale, query, task.head);
    else epilogue_queries(PASS sums, query, task.head);
#endif
  }
}

HOPPER_KERNEL() {
  if (THREAD == 0) {
    for (int warpgroup = 0; warpgroup < Warpgroups; warpgroup++) make_barrier(QueriesFull + 8 * warpgroup, 1), make_barrier(QueriesEmpty + 8 * warpgroup, 4);
    for (int stage = 0; stage < Stages; stage++) {
      make_barrier(KeysFull + 8 * stage, 1), make_barrier(KeysEmpty + 8 * stage, 4 * Warpgroups);
      make_barrier(ValuesFull + 8 * stage, 1), make_barrier(ValuesEmpty + 8 * stage, 4 * Warpgroups);
    }
    publish_barriers();
    for (const TensorMap &map : maps.of) prefetch(map);
  }
  SYNC();
  await_earlier_kernels();

  const int warpgroup = __shfl_sync(~0u, WARPGROUP, 0), blocks = (INT(args.rows / args.heads) + TILE_ROWS - 1) / TILE_ROWS;
  if (warpgroup == Warpgroups) {  // gives its registers to the others
    asm volatile("setmaxnreg.dec.sync.aligned.u32 32;");
    if (THREAD == 128 * Warpgroups) copy_blocks(PASS maps, blocks);
  } else {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 160;");
    attend(PASS warpgroup, blocks);
  }
}
