// Flash attention on cooperative matrices. src: queries, keys and values, with heads of up to TILE_COLS values.
// Each of four subgroups takes 16 queries. A matrix does not say which lane holds which element, so the scores go
// through shared memory for their softmax. With BIASED, biases follow in src.
#include "vulkan/cooperative.glsl"

const int KEYS = 32 * ROOM;
const int CHUNKS = TILE_COLS / 8;
// Shared memory has a block of keys or values, then each query's scores, then their weights. Pitches count chunks.
const int HEAD_PITCH = CHUNKS + 1;
const int SCORE_PITCH = KEYS / 4 + 1;
const int WEIGHT_PITCH = KEYS / 8 + 1;
const int SCORES = KEYS * HEAD_PITCH;
const int WEIGHTS = SCORES + 64 * SCORE_PITCH;
const int DOWN = 16 / M;
const int SHARE = (SUBGROUP + 15) / 16;  // lanes that share a query
const int OWN = 16 * SHARE / SUBGROUP;   // queries of one lane
const int FETCHES = KEYS * CHUNKS / (4 * SUBGROUP);
#define SCRATCH_SIZE (WEIGHTS + 64 * WEIGHT_PITCH)
#include "portable/epilogue.h"
#include "vulkan/elements.glsl"
#if BIASED
#include "portable/bias.h"
#endif

// Chunk `number` of a block of tokens; zeros past the last token and past the end of the head.
uvec4 read_chunk(Matrix m, int head, int first, int tokens, int number) {
  int token = first + number / CHUNKS;
  int col = number % CHUNKS * 8;
  if (token >= tokens || col >= args.cols) return uvec4(0);
  return load128(m.data, (token * m.stride + head * args.cols + col) * 2);
}

uvec4 fetched[FETCHES];

void fetch(Matrix m, int head, int key) {
  UNROLL for (int f = 0; f < FETCHES; f++) fetched[f] = read_chunk(m, head, key, args.depth, THREAD + f * THREADS);
}

void share_fetched(float scale) {
  SYNC();
  UNROLL for (int f = 0; f < FETCHES; f++) {
    int number = THREAD + f * THREADS;
    scratch[number + number / CHUNKS] = scaled(fetched[f], scale);
  }
  SYNC();
}

// Four scores from a key on, of which the query sees the first `seen`.
vec4 read_scores(int query, int key, int seen) {
  return mix(splat(MASKED), from_f32s(scratch[SCORES + query * SCORE_PITCH + key / 4]), lessThan(ivec4(0, 1, 2, 3), ivec4(seen - key)));
}

// The lane's query number i in the tile.
int own_query(int i) { return SUBGROUP_ID * 16 + LANE / SHARE + i * (SUBGROUP / SHARE); }

KERNEL {
  int queries = args.rows / args.heads;
  int blocks = (queries + 63) / 64;
  int first = GROUP % blocks * 64;
  int head = GROUP / blocks;
  int visible = args.causal != 0 ? min(args.depth, args.lead + first + 64) : args.depth;
  float query_scale = scale_of(0);
  float key_scale = scale_of(1);
  float value_scale = scale_of(2);
#if BIASED  // the scores are scaled before their biases are added, and not in the exponent
  float score_scale = args.value / query_scale / key_scale;
  float scale = 1.44269504f;
#else
  float scale = args.value * 1.44269504f / query_scale / key_scale;
#endif

  for (int number = THREAD; number < 64 * CHUNKS; number += THREADS) {
    scratch[number + number / CHUNKS] = scaled(read_chunk(args.src[0], head, first, queries, number), query_scale);
  }
  SYNC();
  Left q[DOWN][TILE_COLS / K];
  Sum sums[DOWN][TILE_COLS / N];
  UNROLL for (int m = 0; m < DOWN; m++) {
    UNROLL for (int k = 0; k < TILE_COLS / K; k++) {
      coopMatLoad(q[m][k], scratch, (SUBGROUP_ID * 16 + m * M) * HEAD_PITCH + k * (K / 8), HEAD_PITCH, BY_ROWS);
    }
    UNROLL for (int n = 0; n < TILE_COLS / N; n++) sums[m][n] = Sum(0.0f);
  }
  float row_max[OWN];
  float total[OWN];
  UNROLL for (int i = 0; i < OWN; i++) {
    row_max[i] = MASKED;
    total[i] = 0.0f;
  }

  fetch(args.src[1], head / args.sharing, 0);
  ROLLED for (int key = 0; key < visible; key += KEYS) {
    share_fetched(key_scale);
    fetch(args.src[2], head / args.sharing, key);
    UNROLL for (int n = 0; n < KEYS / N; n++) {
      Sum scores[DOWN];
      UNROLL for (int m = 0; m < DOWN; m++) scores[m] = Sum(0.0f);
      UNROLL for (int k = 0; k < TILE_COLS / K; k++) {
        Right keys;
        coopMatLoad(keys, scratch, n * N * HEAD_PITCH + k * (K / 8), HEAD_PITCH, BY_COLUMNS);
        UNROLL for (int m = 0; m < DOWN; m++) scores[m] = coopMatMulAdd(q[m][k], keys, scores[m]);
      }
      UNROLL for (int m = 0; m < DOWN; m++) {
        coopMatStore(scores[m], scratch, SCORES + (SUBGROUP_ID * 16 + m * M) * SCORE_PITCH + n * (N / 4), SCORE_PITCH, BY_ROWS);
      }
    }
    SYNC_SUBGROUP();

    float rescale[OWN];
    bool rescales = false;
    UNROLL for (int i = 0; i < OWN; i++) {
      const int MINE = KEYS / SHARE;
      int query = own_query(i);
      int start = LANE % SHARE * MINE;
      int seen = (args.causal != 0 ? min(args.depth, args.lead + first + query + 1) : args.depth) - key;
      vec4 scores[MINE / 4];
      vec4 maxima = splat(row_max[i]);
      UNROLL for (int j = 0; j < MINE / 4; j++) {
        scores[j] = read_scores(query, start + 4 * j, seen);
#if BIASED
        ROLLED for (int c = 0; c < 4; c++) {
          float score = scores[j].x;
          if (score != MASKED) score = with_biases(score * score_scale, first + query, head, key + start + 4 * j + c);
          scores[j] = vec4(scores[j].yzw, score);
        }
#endif
        maxima = max(maxima, scores[j]);
      }
      float highest = max(max(maxima.x, maxima.y), max(maxima.z, maxima.w));
      UNROLL for (int by = 1; by < SHARE; by *= 2) highest = max(highest, subgroupShuffleXor(highest, by));
      rescale[i] = key == 0 ? 1.0f : exp2((row_max[i] - highest) * scale);
      rescales = rescales || rescale[i] != 1.0f;
      row_max[i] = highest;
      vec4 sum = splat(0.0f);
      UNROLL for (int j = 0; j < MINE / 4; j++) {
        scores[j] = mix(exp2((scores[j] - highest) * scale), splat(0.0f), equal(scores[j], splat(MASKED)));
        sum += scores[j];
      }
      UNROLL for (int j = 0; j < MINE / 8; j++) {
        scratch[WEIGHTS + query * WEIGHT_PITCH + start / 8 + j] = uvec4(to_elements(scores[2 * j]), to_elements(scores[2 * j + 1]));
      }
      total[i] = total[i] * rescale[i] + (sum.x + sum.y) + (sum.z + sum.w);
    }
    SYNC_SUBGROUP();  // the factors take the place of the scores, as a matrix
    UNROLL for (int i = 0; i < OWN; i++) {
      for (int j = LANE % SHARE; j < N / 4; j += SHARE) scratch[SCORES + own_query(i) * SCORE_PITCH + j] = uvec4(bits_of(rescale[i]));
    }
    SYNC_SUBGROUP();
    if (subgroupAny(rescales)) {
      UNROLL for (int m = 0; m < DOWN; m++) {
        Sum factors;
        coopMatLoad(factors, scratch, SCORES + (SUBGROUP_ID * 16 + m * M) * SCORE_PITCH, SCORE_PITCH, BY_ROWS);
        UNROLL for (int n = 0; n < TILE_COLS / N; n++) sums[m][n] = sums[m][n] * factors;
      }
    }

    share_fetched(value_scale);
    fetch(args.src[1], head / args.sharing, key + KEYS);
    UNROLL for (int k = 0; k < KEYS / K; k++) {
      Left weights[DOWN];
      UNROLL for (int m = 0; m < DOWN; m++) {
        coopMatLoad(weights[m], scratch, WEIGHTS + (SUBGROUP_ID * 16 + m * M) * WEIGHT_PITCH + k * (K / 8), WEIGHT_PITCH, BY_ROWS);
      }
      UNROLL for (int n = 0; n < TILE_COLS / N; n++) {
        Right values;
        coopMatLoad(values, scratch, k * K * HEAD_PITCH + n * (N / 8), HEAD_PITCH, BY_ROWS);
        UNROLL for (int m = 0; m < DOWN; m++) sums[m][n] = coopMatMulAdd(weights[m], values, sums[m][n]);
      }
    }
  }

  // Each query's factor takes the place of its weights. The result goes through the scores', 32 columns at a time.
  SYNC_SUBGROUP();
  UNROLL for (int i = 0; i < OWN; i++) {
    UNROLL for (int by = 1; by < SHARE; by *= 2) total[i] += subgroupShuffleXor(total[i], by);
#if BIASED
    total[i] = nonzero(total[i]);
#endif
    if (LANE % SHARE == 0) scratch[WEIGHTS + own_query(i) * WEIGHT_PITCH].x = bits_of(1.0f / total[i] / value_scale);
  }
  ROLLED for (int col = 0; col < args.cols; col += 32) {
    UNROLL for (int m = 0; m < DOWN; m++) {
      UNROLL for (int n = 0; n < 32 / N; n++) {
        coopMatStore(sums[m][n], scratch, SCORES + (SUBGROUP_ID * 16 + m * M) * SCORE_PITCH + n * (N / 4), SCORE_PITCH, BY_ROWS);
      }
      UNROLL for (int n = 32 / N; n < TILE_COLS / N; n++) sums[m][n - 32 / N] = sums[m][n];
    }
    SYNC_SUBGROUP();
    ROLLED for (int item = LANE; item < 16 / BATCH * 8; item += SUBGROUP) {
      int query = SUBGROUP_ID * 16 + item / 8 * BATCH;
      Batch b;
      EVERY(i) {
        b.v[i] = from_f32s(scratch[SCORES + (query + i) * SCORE_PITCH + item % 8]) * float_of(scratch[WEIGHTS + (query + i) * WEIGHT_PITCH].x);
      }
      Places p = going_down((first + query) * args.heads + head, col + item % 8 * 4, args.heads);
      if (p.count > 0) run_epilogue(p, b);
    }
    SYNC_SUBGROUP();
  }
  END_KERNEL
}
