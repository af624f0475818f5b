// Flash attention on cooperative matrices. src: queries, keys and values, with heads of up to TILE_COLS values. With
// BIASED, biases follow in src. A team of SPLIT subgroups takes M queries: each of them a part of the keys, and then
// a part of the result's columns. A matrix does not say which lane holds which element, so the scores go through
// shared memory for their softmax.
#include "vulkan/cooperative.glsl"

layout(constant_id = 7) const int KEYS = 32;  // in a block: 32 or 64
layout(constant_id = 8) const int SPLIT = 1;  // more than 1 where registers are few; the queries then stay in shared memory
// Unless the hardware can transpose a matrix as it loads it, it wants each column of the values in one piece.
layout(constant_id = 9) const bool TRANSPOSES = true;

// Shared memory has a block of keys or values, and then a row for each query. A row holds the scores, and after the
// softmax their weights, followed by N copies of the factor for the sums so far. Pitches count chunks.
const int CHUNKS = TILE_COLS / 8;
const int HEAD_PITCH = CHUNKS + 1;
const int ROW_PITCH = KEYS / 4 + 1;
const int COLUMN_PITCH = KEYS / 8 + 1;
const int ROWS = TRANSPOSES ? KEYS * HEAD_PITCH : TILE_COLS * COLUMN_PITCH;
const int FACTORS = ROWS + KEYS / 8;
const int END = ROWS + 64 * ROW_PITCH;
const int QUERIES = SPLIT == 1 ? 0 : END;
#define SCRATCH_TYPE uvec4
const int USED = SPLIT == 1 ? END : END + 64 * HEAD_PITCH;
#define SCRATCH_SIZE (QUANTIZING != 0 && USED < 5 * 256 ? 5 * 256 : USED)
#define ITEMS 1
#include "portable/epilogue.h"
#include "vulkan/elements.glsl"
#include "vulkan/chunks.glsl"
#if BIASED
#include "portable/bias.h"
#endif

const int SHARE = THREADS / 64 < KEYS / 8 ? THREADS / 64 : KEYS / 8;  // lanes that share a query's softmax
const int MINE = KEYS / SHARE;                                        // keys of each
const int ACROSS = TILE_COLS / N / SPLIT;
const int TOKENS = THREADS / CHUNKS;  // that the group fetches at once
const int FETCHES = (KEYS + TOKENS - 1) / TOKENS;

// A query's weights are relative to a reference, which is raised to its highest score only when that is this many
// powers of two above it. The sums then seldom need rescaling, and F16 still holds the weights.
#define SLACK 8.0f

uvec4 fetched[FETCHES];

// Past the last key and the end of the head, this repeats the last chunk, which meets zeros or is dropped.
void fetch(Matrix m, int head, int key) {
  int start = head * args.cols + min(THREAD % CHUNKS * 8, args.cols - 8);
  UNROLL for (int f = 0; f < FETCHES; f++) {
    fetched[f] = load128(m.data, (min(key + THREAD / CHUNKS + f * TOKENS, args.depth - 1) * m.stride + start) * 2);
  }
}

void share_fetched(float scale) {
  SYNC();
  UNROLL for (int f = 0; f < FETCHES; f++) {
    int token = THREAD / CHUNKS + f * TOKENS;
    if (TOKENS <= KEYS || token < KEYS) scratch[token * HEAD_PITCH + THREAD % CHUNKS] = scaled(fetched[f], scale);
  }
  SYNC();
}

// Without TRANSPOSES a thread takes two columns of eight keys at a time: of every OCTETS-th eight.
const int OCTETS = THREADS / (TILE_COLS / 2);
const int PIECES = (KEYS / 8 + OCTETS - 1) / OCTETS;
uvec4 pairs[2 * PIECES];

void fetch_values(int head, int key) {
  if (TRANSPOSES) {
    fetch(args.src[2], head, key);
    return;
  }
  int start = head * args.cols + min(THREAD % (TILE_COLS / 2) * 2, args.cols - 2);
  UNROLL for (int i = 0; i < 8 * PIECES; i++) {
    int token = key + (THREAD / (TILE_COLS / 2) + i / 8 * OCTETS) % (KEYS / 8) * 8 + i % 8;
    pairs[i / 4][i % 4] = load32(args.src[2].data, (min(token, args.depth - 1) * args.src[2].stride + start) * 2);
  }
}

void share_values(float scale) {
  if (TRANSPOSES) {
    share_fetched(scale);
    return;
  }
  SYNC();
  UNROLL for (int p = 0; p < PIECES; p++) {
    int octet = THREAD / (TILE_COLS / 2) + p * OCTETS;
    if (OCTETS > KEYS / 8 && octet >= KEYS / 8) continue;
    uvec4 even = uvec4(pairs[2 * p].xz, pairs[2 * p + 1].xz);
    uvec4 odd = uvec4(pairs[2 * p].yw, pairs[2 * p + 1].yw);
    int at = THREAD % (TILE_COLS / 2) * 2 * COLUMN_PITCH + octet;
    scratch[at] = scaled(even & 0xffffu | odd << 16, scale);
    scratch[at + COLUMN_PITCH] = scaled(even >> 16 | odd & 0xffff0000u, scale);
  }
  SYNC();
}

void sync_team() {
  if (SPLIT == 1 && 64 * SHARE == THREADS) SYNC_SUBGROUP();
  else SYNC();
}

void attend(int first, int queries, int head) {
  int visible = args.causal != 0 ? min(args.depth, args.lead + first + 64) : args.depth;
  int unmasked = args.causal != 0 ? min(args.depth, args.lead + first + 1) : args.depth;  // keys that all queries see
  int team = SUBGROUP_ID / SPLIT * M;                                                     // its first query
  int part = SUBGROUP_ID % SPLIT;
  int query = (SUBGROUP_ID * SUBGROUP + LANE) / SHARE;  // whose softmax the lane works on, if under 64
  int own = LANE % SHARE;
  bool works = 64 * SHARE == THREADS || query < 64;
  float query_scale = scale_of(0);
  float key_scale = scale_of(1);
  float value_scale = scale_of(2);
#if BIASED  // the scores are scaled before their biases are added, and not in the exponent
  float score_scale = args.value / query_scale / key_scale;
  float scale = 1.44269504f;
#else
  float scale = args.value * 1.44269504f / query_scale / key_scale;
#endif

  for (int token = THREAD / CHUNKS; token < 64; token += TOKENS) {
    int col = THREAD % CHUNKS * 8;
    uvec4 chunk = uvec4(0);
    if (first + token < queries && col < args.cols) chunk = load128(args.src[0].data, ((first + token) * args.src[0].stride + head * args.cols + col) * 2);
    scratch[QUERIES + token * HEAD_PITCH + THREAD % CHUNKS] = scaled(chunk, query_scale);
  }
  SYNC();
  Left q[TILE_COLS / K];
  if (SPLIT == 1) {
    UNROLL for (int k = 0; k < TILE_COLS / K; k++) coopMatLoad(q[k], scratch, team * HEAD_PITCH + k * (K / 8), HEAD_PITCH, BY_ROWS);
  }
  Sum sums[ACROSS];
  UNROLL for (int n = 0; n < ACROSS; n++) sums[n] = Sum(0.0f);
  float reference = MASKED;
  float total = 0.0f;

  const bool AHEAD = SPLIT == 1;  // whether there are registers to fetch a block before it is needed
  if (AHEAD) fetch(args.src[1], head / args.sharing, 0);
  ROLLED for (int key = 0; key < visible; key += KEYS) {
    if (!AHEAD) fetch(args.src[1], head / args.sharing, key);
    share_fetched(key_scale);
    if (AHEAD) fetch_values(head / args.sharing, key);
    UNROLL for (int n = 0; n < KEYS / N / SPLIT; n++) {
      int column = (n * SPLIT + part) * N;
      Sum scores = Sum(0.0f);
      UNROLL for (int k = 0; k < TILE_COLS / K; k++) {
        Right keys;
        if (SPLIT > 1) coopMatLoad(q[k], scratch, QUERIES + team * HEAD_PITCH + k * (K / 8), HEAD_PITCH, BY_ROWS);
        coopMatLoad(keys, scratch, column * HEAD_PITCH + k * (K / 8), HEAD_PITCH, BY_COLUMNS);
        scores = coopMatMulAdd(q[k], keys, scores);
      }
      coopMatStore(scores, scratch, ROWS + team * ROW_PITCH + column / 4, ROW_PITCH, BY_ROWS);
    }
    sync_team();

    if (works) {
      vec4 scores[MINE / 4];
      UNROLL for (int j = 0; j < MINE / 4; j++) scores[j] = from_f32s(scratch[ROWS + query * ROW_PITCH + own * (MINE / 4) + j]);
      bool masks = BIASED != 0 || key + KEYS > unmasked;
      if (masks) {
        int seen = (args.causal != 0 ? min(args.depth, args.lead + first + query + 1) : args.depth) - key - own * MINE;
        UNROLL for (int j = 0; j < MINE / 4; j++) {
          scores[j] = mix(splat(MASKED), scores[j], lessThan(ivec4(0, 1, 2, 3), ivec4(seen - 4 * j)));
#if BIASED
          ROLLED for (int c = 0; c < 4; c++) {
            float score = scores[j].x;
            if (score != MASKED) score = with_biases(score * score_scale, first + query, head, key + own * MINE + 4 * j + c);
            scores[j] = vec4(scores[j].yzw, score);
          }
#endif
        }
      }
      vec4 maxima = scores[0];
      UNROLL for (int j = 1; j < MINE / 4; j++) maxima = max(maxima, scores[j]);
      float highest = max(max(maxima.x, maxima.y), max(maxima.z, maxima.w));
      UNROLL for (int by = 1; by < SHARE; by *= 2) highest = max(highest, subgroupShuffleXor(highest, by));
      bool raises = key == 0 || (highest - reference) * scale > SLACK;
      float factor = raises && key > 0 ? exp2((reference - highest) * scale) : 1.0f;
      reference = raises ? highest : reference;

      vec4 weights[MINE / 4];
      UNROLL for (int j = 0; j < MINE / 4; j++) weights[j] = exp2((scores[j] - reference) * scale);
      if (masks) {
        UNROLL for (int j = 0; j < MINE / 4; j++) weights[j] = mix(weights[j], splat(0.0f), equal(scores[j], splat(MASKED)));
      }
      vec4 sum = weights[0];
      UNROLL for (int j = 1; j < MINE / 4; j++) sum += weights[j];
      total = total * factor + (sum.x + sum.y) + (sum.z + sum.w);

      SYNC_SUBGROUP();
      UNROLL for (int j = 0; j < MINE / 8; j++) {
        scratch[ROWS + query * ROW_PITCH + own * (MINE / 8) + j] = uvec4(to_elements(weights[2 * j]), to_elements(weights[2 * j + 1]));
      }
      for (int j = own; j < N / 4; j += SHARE) scratch[FACTORS + query * ROW_PITCH + j] = uvec4(bits_of(factor));
    }

    if (!AHEAD) fetch_values(head / args.sharing, key);
    share_values(value_scale);
    if (AHEAD) fetch(args.src[1], head / args.sharing, key + KEYS);
    if (subgroupAny(scratch[FACTORS + (team + LANE % M) * ROW_PITCH].x != bits_of(1.0f))) {
      Sum factors;
      coopMatLoad(factors, scratch, FACTORS + team * ROW_PITCH, ROW_PITCH, BY_ROWS);
      UNROLL for (int n = 0; n < ACROSS; n++) sums[n] = sums[n] * factors;
    }
    UNROLL for (int k = 0; k < KEYS / K; k++) {
      Left weights;
      coopMatLoad(weights, scratch, ROWS + team * ROW_PITCH + k * (K / 8), ROW_PITCH, BY_ROWS);
      UNROLL for (int n = 0; n < ACROSS; n++) {
        Right values;
        int column = (n * SPLIT + part) * N;
        if (TRANSPOSES) coopMatLoad(values, scratch, k * K * HEAD_PITCH + column / 8, HEAD_PITCH, BY_ROWS);
        else coopMatLoad(values, scratch, column * COLUMN_PITCH + k * (K / 8), COLUMN_PITCH, BY_COLUMNS);
        sums[n] = coopMatMulAdd(weights, values, sums[n]);
      }
    }
  }

  // The result goes through the queries' rows, 32 columns at a time, with its last factor at the end of the row.
  sync_team();
  if (works) {
    UNROLL for (int by = 1; by < SHARE; by *= 2) total += subgroupShuffleXor(total, by);
#if BIASED
    total = nonzero(total);
#endif
    if (own == 0) scratch[ROWS + query * ROW_PITCH + 8].x = bits_of(1.0f / total / value_scale);
  }
  const int AT_ONCE = 32 / N / SPLIT;
  ROLLED for (int col = 0; col < args.cols; col += 32) {
    UNROLL for (int n = 0; n < ACROSS; n++) {
      if (n / AT_ONCE != col / 32) continue;  // a variable index would move the sums out of registers
      coopMatStore(sums[n], scratch, ROWS + team * ROW_PITCH + (n % AT_ONCE * SPLIT + part) * (N / 4), ROW_PITCH, BY_ROWS);
    }
    sync_team();
    ROLLED for (int item = part * SUBGROUP + LANE; item < M / BATCH * 8; item += SPLIT * SUBGROUP) {
      int row = team + item / 8 * BATCH;
      Batch b;
      EVERY(i) b.v[i] = from_f32s(scratch[ROWS + (row + i) * ROW_PITCH + item % 8]) * float_of(scratch[ROWS + (row + i) * ROW_PITCH + 8].x);
      Places p = going_down((first + row) * args.heads + head, col + item % 8 * 4, args.heads);
      if (p.count > 0) run_epilogue(p, b);
    }
    sync_team();
  }
}

#include "vulkan/heads.glsl"
