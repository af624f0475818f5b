// Flash attention on tensor cores. src: queries, keys and values in BF16, with heads of up to TILE_COLS values in
// aligned chunks of eight. Each of four warps takes a quarter of the group's queries. The values of a block of
// keys arrive while its scores are computed, and the next keys while the values are summed. With BIASED, biases follow in src.
#define BATCH 8
#include "portable/epilogue.h"
#include "cuda/tensor_core.cuh"
#if BIASED
#include "portable/bias.h"
#endif
#include "cuda/softmax.cuh"

constexpr int Size = TILE_COLS, Down = TILE_ROWS / 64;
constexpr int Keys = TILE_ROWS * Size * 2, Values = Keys + TILE_KEYS * Size * 2;  // offsets; the queries are at 0

// Fetches one head of Tokens tokens, with zeros past the last token and past the end of the head.
template <int Tokens>
FN void fetch(USING int to, const Matrix &m, int head, int first, int tokens) {
  constexpr int Chunks = Size / 8, Together = THREADS / Chunks;
  const int chunk = THREAD % Chunks, slot = THREAD / Chunks;
  const char *from = POINTER(m.data) + (INDEX(first + slot) * m.stride + head * args.cols + chunk * 8) * 2;
  const int left = chunk * 8 < args.cols ? tokens - first - slot : 0;
  UNROLL for (int r = 0; r < Tokens; r += Together) {
    copy_async(to + swizzled<Size>(slot + r, chunk), from, r < left);
    from += Together * m.stride * 2;
  }
  commit_copies();
}

#if BIASED
// Scales the scores of a warp's 16 queries, in the layout of mma(), and adds the biases.
template <int Across>
FN void add_biases(USING vec4 (&scores)[Across], int first_query, int head, int first_key) {
  const int upper = first_query + (LANE >> 2), lower = upper + 8;
  UNROLL for (int n = 0; n < Across; n++) scores[n] = scores[n] * args.value;
  ROLLED for (int i = 3; i < 3 + args.biasCount; i++) {
    UNROLL for (int n = 0; n < Across; n++) {
      const int key = first_key + n * 8 + (LANE & 3) * 2;
      scores[n] = scores[n] + make4(bias_at(PASS i, upper, head, key), bias_at(PASS i, upper, head, key + 1),
                                    bias_at(PASS i, lower, head, key), bias_at(PASS i, lower, head, key + 1));
    }
  }
  UNROLL for (int n = 0; n < Across; n++) scores[n] = EACH(masked_if_hidden, scores[n]);
}
#endif

KERNEL {
  const int queries = INT(args.rows / args.heads), keys = INT(args.depth);
  const int blocks = (queries + TILE_ROWS - 1) / TILE_ROWS;
  const int first = GROUP % blocks * TILE_ROWS, head = GROUP / blocks, group = head / args.sharing;
  const int visible = args.causal ? min(keys, args.lead + first + TILE_ROWS) : keys;
  const int own = WARP * Down * 16;  // the warp's first query in the tile

  fetch<TILE_ROWS>(PASS 0, args.src[0], head, first, queries);
  fetch<TILE_KEYS>(PASS Keys, args.src[1], group, 0, keys);

  vec4 sums[Down][Size / 8] = {};
  Softmax softmax[Down];

  ROLLED for (int key = 0; key < visible; key += TILE_KEYS) {
    await_copies<0>();
    SYNC();
    fetch<TILE_KEYS>(PASS Values, args.src[2], group, key, keys);

    vec4 scores[Down][TILE_KEYS / 8] = {};
    UNROLL for (int chunk = 0; chunk < Size / 8; chunk += 2) {
      uint q[Down][4], k[4];
      UNROLL for (int m = 0; m < Down; m++) load_matrices(q[m], m * 16 * Size * 2 + left_chunk<Size>(own, chunk));
      UNROLL for (int n = 0; n < TILE_KEYS / 8; n += 2) {
        load_matrices(k, Keys + n * 8 * Size * 2 + right_chunk<Size>(0, chunk));
        UNROLL for (int m = 0; m < Down; m++) {
          mma(scores[m][n], q[m], k[0], k[1]);
          mma(scores[m][n + 1], q[m], k[2], k[3]);
        }
      }
    }
    await_copies<0>();
    SYNC();
    if (key + TILE_KEYS < visible) fetch<TILE_KEYS>(PASS Keys, args.src[1], group, key + TILE_KEYS, keys);

#if BIASED
    UNROLL for (int m = 0; m < Down; m++) add_biases(PASS scores[m], first + own + m * 16, head, key);
#endif
    uint weights[Down][TILE_KEYS / 16][4];
    UNROLL for (int m = 0; m < Down; m++) softmax[m].take(PASS scores[m], first + own + m * 16, key, sums[m], weights[m]);

    UNROLL for (int part = 0; part < TILE_KEYS / 16; part++) {
      UNROLL for (int n = 0; n < Size / 8; n += 2) {
        uint v[4];
        load_transposed(v, Values + part * 16 * Size * 2 + left_chunk<Size>(0, n));
        UNROLL for (int m = 0; m < Down; m++) {
          mma(sums[m][n], weights[m][part], v[0], v[1]);
          mma(sums[m][n + 1], weights[m][part], v[2], v[3]);
        }
      }
    }
  }

  UNROLL for (int m = 0; m < Down; m++) softmax[m].normalize(sums[m]);
  SYNC();
  epilogue_warp(PASS sums, INDEX(first + own) * args.heads + head, args.heads, 0);
  END_KERNEL
}
