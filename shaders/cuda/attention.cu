// Flash attention on tensor cores. src: queries, keys and values in BF16, with heads of up to HEAD_SIZE values in
// aligned chunks of eight. If that is more than TILE_COLS, several groups compute the same scores, each for its columns
// of the values. Each of four warps takes a quarter of the group's queries. The values of a block of
// keys arrive while its scores are computed, and the next keys while the values are summed.
// With BIASED, biases follow in src. With INT8, queries and keys are codes, and their scales follow.
// With QUANTIZING a group takes the heads of a run, and the result is codes.
#define BATCH 8
#include "portable/epilogue.h"
#include "cuda/tensor_core.cuh"
#if BIASED
#include "portable/bias.h"
#endif
#include "cuda/softmax.cuh"
#if INT8
#include "cuda/int8_scores.cuh"
#endif
#if QUANTIZING
#include "cuda/fast_epilogue.cuh"
#include "cuda/quantize_queries.cuh"
#endif

constexpr int Size = TILE_COLS, Down = TILE_ROWS / 64, Across = TILE_KEYS / 8;
constexpr int Width = INT8 ? HEAD_SIZE / 2 : HEAD_SIZE;  // of a query or a key, in 16-bit units
constexpr int Keys = TILE_ROWS * Width * 2, Values = Keys + TILE_KEYS * Width * 2;  // offsets; the queries are at 0

// Copies one head of Tokens tokens of src[Operand] to shared memory, with zeros past the last token and past the end of the head.
template <int Operand, int To, int Tokens>
struct Fetch {
  static constexpr int ValueBytes = INT8 && Operand < 2 ? 1 : 2, Chunks = (Operand < 2 ? HEAD_SIZE : Size) * ValueBytes / 16, Together = THREADS / Chunks;
  ChunkCopy copies[Tokens / Together];

  FN int place(int i) {
    const int row = i * Together;  // the swizzle repeats every eight rows, so most of the offset is a constant
    return To + row / 8 * 8 * Chunks * 16 + swizzled<Chunks * 8>(THREAD / Chunks + row % 8, THREAD % Chunks);
  }

  __device__ __forceinline__ void start(USING int head, int first, int tokens, int first_col = 0) {
    const Matrix &m = args.src[Operand];
    const int col = first_col + THREAD % Chunks * 16 / ValueBytes, token = first + THREAD / Chunks;
    const char *from = POINTER(m.data) + (INDEX(token) * m.stride + head * args.cols + col) * ValueBytes;
    const int left = col < args.cols ? tokens - token : 0;
    UNROLL for (int i = 0; i < Tokens / Together; i++) {
      copies[i].start(place(i), from, i * Together < left);
      from += Together * m.stride * ValueBytes;
    }
    commit_copies();
  }

  __device__ __forceinline__ void finish(float scale) const {
    UNROLL for (int i = 0; i < Tokens / Together; i++) {
      if (ValueBytes == 1) copies[i].finish(place(i));
      else copies[i].finish_scaled(place(i), scale);
    }
  }
};

// Adds the products of a warp's queries, from `own` on in the tile, and the block of keys.
template <class Sum>
FN void multiply_keys(Sum (&scores)[Down][Across], int own) {
  UNROLL for (int chunk = 0; chunk < Width / 8; chunk += 2) {
    uint q[Down][4], k[4];
    UNROLL for (int m = 0; m < Down; m++) load_matrices(q[m], m * 16 * Width * 2 + left_chunk<Width>(own, chunk));
    UNROLL for (int n = 0; n < Across; n += 2) {
      load_matrices(k, Keys + n * 8 * Width * 2 + right_chunk<Width>(0, chunk));
      UNROLL for (int m = 0; m < Down; m++) {
        mma(scores[m][n], q[m], k[0], k[1]);
        mma(scores[m][n + 1], q[m], k[2], k[3]);
      }
    }
  }
}

FN void add_values(vec4 (&sums)[Down][Size / 8], const uint (&weights)[Down][Across / 2][4]) {
  UNROLL for (int part = 0; part < Across / 2; part++) {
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

#if BIASED
// Adds the biases to the scores of a warp's 16 queries, in the layout of mma().
FN void add_biases(USING vec4 (&scores)[Across], int first_query, int head, int first_key) {
  const int upper = first_query + (LANE >> 2), lower = upper + 8;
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

// An integer below 2^22 in magnitude, plus the bits of 1.5·2^23, gives the bits of their sum as a float. That spares
// a conversion, which takes as long as an exp2 on a GeForce. A score is at most 128·127².
constexpr int ScoreOffset = 0x4b400000;

#define EVERY_SCORE UNROLL for (int m = 0; m < Down; m++) UNROLL for (int n = 0; n < Across; n++)

// Computes some columns of one head, for the queries from `first` on.
FN void attend(USING int first, int head, int first_col) {
  const int queries = INT(args.rows / args.heads), keys = INT(args.depth), group = head / args.sharing;
  const int visible = args.causal ? min(keys, args.lead + first + TILE_ROWS) : keys;
  const int own = WARP * Down * 16;  // the warp's first query in the tile

  // What Turing's operands are multiplied by on their way to F16; otherwise 1.
  const float q_factor = INT8 ? 1 : scale_of(PASS 0), k_factor = INT8 ? 1 : scale_of(PASS 1), v_factor = scale_of(PASS 2);

  Fetch<0, 0, TILE_ROWS> fetch_queries;
  Fetch<1, Keys, TILE_KEYS> fetch_keys;
  Fetch<2, Values, TILE_KEYS> fetch_values;
  fetch_queries.start(PASS head, first, queries);
  fetch_keys.start(PASS group, 0, keys);
  fetch_queries.finish(q_factor);
#if INT8
  QueryScales query_scales[Down];
  UNROLL for (int m = 0; m < Down; m++) query_scales[m].load(PASS first + own + m * 16, queries, head);
#endif

  vec4 sums[Down][Size / 8] = {};
  Softmax softmax[Down];

  ROLLED for (int key = 0; key < visible; key += TILE_KEYS) {
    fetch_keys.finish(k_factor);
    await_copies<0>();
    SYNC();
    fetch_values.start(PASS group, key, keys, first_col);

    vec4 scores[Down][Across] = {};
#if INT8
    const float key_scales[1] = {key_scale(PASS key, group)};
    ivec4 integers[Down][Across];
    EVERY_SCORE integers[m][n] = ivec4{ScoreOffset, ScoreOffset, ScoreOffset, ScoreOffset};
    multiply_keys(integers, own);
#else
    multiply_keys(scores, own);
#endif
    fetch_values.finish(v_factor);
    await_copies<0>();
    SYNC();
    if (key + TILE_KEYS < visible) fetch_keys.start(PASS group, key + TILE_KEYS, keys);

#if INT8
    EVERY_SCORE scores[m][n] = EACH(float_of, integers[m][n]) - splat(float_of(ScoreOffset));
#elif BIASED || TURING  // the factors can be so large that they would bring a masked score back into range
    EVERY_SCORE scores[m][n] = scores[m][n] * (args.value / q_factor / k_factor);
    const float scale = Log2E;
#else
    const float scale = args.value * Log2E;
#endif
#if BIASED
    UNROLL for (int m = 0; m < Down; m++) add_biases(PASS scores[m], first + own + m * 16, head, key);
#endif
    uint weights[Down][Across / 2][4];
    UNROLL for (int m = 0; m < Down; m++) {
#if INT8
      const float scale = 1;
      ScoreFactors<1> factors(query_scales[m], key_scales);
#else
      NoFactors factors;
#endif
      const vec4 top = softmax[m].prepare(PASS scores[m], scale, first + own + m * 16, key, sums[m], factors);
      softmax[m].weigh(scores[m], scale, top, factors, weights[m]);
    }
    add_values(sums, weights);
  }

  UNROLL for (int m = 0; m < Down; m++) {
    softmax[m].normalize(sums[m]);
    UNROLL for (int n = 0; n < Size / 8; n++) sums[m][n] = sums[m][n] * (1 / v_factor);
  }
  SYNC();
#if QUANTIZING
  ROLLED for (int m = 0; m < Down; m++) {
    quantize_queries<Values + TILE_KEYS * Size * 2>(PASS sums[0], (own + m * 16) * Size * 2, first + own + m * 16, head);
    UNROLL for (int n = 0; n < Size / 8; n++) sums[0][n] = sums[Down - 1][n];  // a variable index would leave registers
  }
  SYNC();
#else
  // The sums pass through the shared memory. The smallest kernels have room for 64 columns at a time.
  constexpr int Staged = INT8 && TURING ? 8 : Size / 8;
  ROLLED for (int col = 0; col < Size; col += Staged * 8) {
    vec4 part[Down][Staged];
    UNROLL for (int m = 0; m < Down; m++) {
      UNROLL for (int n = 0; n < Staged; n++) part[m][n] = sums[m][n], sums[m][n] = sums[m][(n + Staged) % (Size / 8)];
    }
    epilogue_warp(PASS part, INDEX(first + own) * args.heads + head, args.heads, first_col + col);
  }
#endif
}

KERNEL {
  const int blocks = (INT(args.rows / args.heads) + TILE_ROWS - 1) / TILE_ROWS;
#if QUANTIZING
  ROLLED for (int i = 0; i < HeadsInRun; i++) attend(PASS GROUP % blocks * TILE_ROWS, GROUP / blocks * HeadsInRun + i, 0);
#else
  constexpr int Parts = HEAD_SIZE / Size;
  attend(PASS GROUP / Parts % blocks * TILE_ROWS, GROUP / Parts / blocks, GROUP % Parts * Size);
#endif
  END_KERNEL
}
