// Attention in F32 with an online softmax, for heads of any size. src: queries, keys, values, and with BIASED the biases.
// A group takes 64 queries of one head, and TILE_COLS columns of their result, over 64 keys at a time.
// Thread (ty, tx) holds the queries 4·ty to 4·ty + 3 in the components of its vectors, and the keys tx + 16·j.
#define SPAN (TILE_COLS / 64)
#define PITCH 65                // of an [8 quads of a head, 64 tokens] array
#define EXCHANGE (16 * PITCH)   // after queries and keys, or the weights that replace them: 16 rows of values
#define SCRATCH_TYPE vec4
#define SCRATCH_SIZE (EXCHANGE + 256 * SPAN)
#include "portable/epilogue.h"

#if BIASED
#include "portable/bias.h"
#endif

FN vec4 read_head(USING Matrix m, int token, int tokens, int head, int col) {
  if (token >= tokens || col >= args.cols) return splat(0.0f);
  return read4(PASS m, INDEX(token) * m.stride + head * args.cols + col, args.cols - col);
}

// Gives the 16 threads that share four queries the maximum of their values, or the sum.
FN vec4 across_keys(USING vec4 mine, bool highest) {
  SYNC();
  scratch[EXCHANGE + THREAD] = mine;
  SYNC();
  vec4 joint = scratch[EXCHANGE + (THREAD & ~15)];
  UNROLL for (int i = 1; i < 16; i++) {
    vec4 other = scratch[EXCHANGE + (THREAD & ~15) + i];
    joint = highest ? EACH_PAIR(max, joint, other) : joint + other;
  }
  return joint;
}

KERNEL {
  int tx = THREAD & 15;
  int ty = THREAD >> 4;
  int queries = INT(args.rows / args.heads);
  int keys = INT(args.depth);
  int blocks = (queries + 63) / 64;
  int first = GROUP % blocks * 64;
  int head = GROUP / blocks % args.heads;
  int first_col = GROUP / blocks / args.heads * TILE_COLS;
  int visible = args.causal != 0 ? min(keys, args.lead + first + 64) : keys;

  vec4 row_max = splat(MASKED);
  vec4 total = splat(0.0f);
  vec4 sums[4 * SPAN];  // [quad of columns, query]
  UNROLL for (int i = 0; i < 4 * SPAN; i++) sums[i] = splat(0.0f);

  ROLLED for (int key = 0; key < visible; key += 64) {
    vec4 scores[4];
    UNROLL for (int j = 0; j < 4; j++) scores[j] = splat(0.0f);
    ROLLED for (int col = 0; col < args.cols; col += 32) {
      vec4 fetched[4];
      UNROLL for (int i = 0; i < 2; i++) {
        int token = (THREAD >> 3) + 32 * i;
        fetched[i] = read_head(PASS args.src[0], first + token, queries, head, col + (THREAD & 7) * 4);
        fetched[2 + i] = read_head(PASS args.src[1], key + token, keys, head / args.sharing, col + (THREAD & 7) * 4);
      }
      SYNC();
      UNROLL for (int i = 0; i < 4; i++) scratch[((i >> 1) * 8 + (THREAD & 7)) * PITCH + (THREAD >> 3) + 32 * (i & 1)] = fetched[i];
      SYNC();
      UNROLL for (int quad = 0; quad < 8; quad++) {
        int at = quad * PITCH + 4 * ty;
        vec4 q0 = scratch[at];
        vec4 q1 = scratch[at + 1];
        vec4 q2 = scratch[at + 2];
        vec4 q3 = scratch[at + 3];
        UNROLL for (int j = 0; j < 4; j++) {
          vec4 k = scratch[(8 + quad) * PITCH + tx + 16 * j];
          vec4 s = scores[j];
          scores[j] = make4(dot_onto(s.x, q0, k), dot_onto(s.y, q1, k), dot_onto(s.z, q2, k), dot_onto(s.w, q3, k));
        }
      }
    }

    vec4 highest = row_max;
    UNROLL for (int j = 0; j < 4; j++) {
      int mine = key + tx + 16 * j;
      int blind_queries = mine >= keys ? 4 : args.causal != 0 ? mine - (args.lead + first + 4 * ty) : 0;  // that do not see the key
      vec4 s = scores[j] * args.value;
#if BIASED
      ROLLED for (int i = 0; i < 4; i++) s = make4(s.y, s.z, s.w, with_biases(PASS s.x, first + 4 * ty + i, head, mine));
#endif
      s = make4(blind_queries > 0 ? MASKED : s.x, blind_queries > 1 ? MASKED : s.y, blind_queries > 2 ? MASKED : s.z, blind_queries > 3 ? MASKED : s.w);
      scores[j] = s;
      highest = EACH_PAIR(max, highest, s);
    }
    highest = across_keys(PASS highest, true);
    vec4 rescale = row_max - highest;
    rescale = EACH(fast_exp, rescale);
    row_max = highest;
    total = total * rescale;
    UNROLL for (int j = 0; j < 4; j++) {
      vec4 weight = scores[j] - row_max;
      weight = EACH(fast_exp, weight);
#if BIASED
      weight = EACH_PAIR(zero_if_masked, weight, scores[j]);
#endif
      total = total + weight;
      scratch[ty * PITCH + tx + 16 * j] = weight;
    }
    UNROLL for (int s = 0; s < SPAN; s++) {
      sums[4 * s] = sums[4 * s] * rescale.x;
      sums[4 * s + 1] = sums[4 * s + 1] * rescale.y;
      sums[4 * s + 2] = sums[4 * s + 2] * rescale.z;
      sums[4 * s + 3] = sums[4 * s + 3] * rescale.w;
    }

    ROLLED for (int part = 0; part < 64; part += 16) {
      vec4 fetched[SPAN];
      UNROLL for (int s = 0; s < SPAN; s++) {
        fetched[s] = read_head(PASS args.src[2], key + part + ty, keys, head / args.sharing, first_col + 64 * s + 4 * tx);
      }
      SYNC();
      UNROLL for (int s = 0; s < SPAN; s++) scratch[EXCHANGE + 256 * s + THREAD] = fetched[s];
      SYNC();
      UNROLL for (int i = 0; i < 16; i++) {
        vec4 weight = scratch[ty * PITCH + part + i];
        UNROLL for (int s = 0; s < SPAN; s++) {
          vec4 v = scratch[EXCHANGE + 256 * s + 16 * i + tx];
          sums[4 * s] = sums[4 * s] + v * weight.x;
          sums[4 * s + 1] = sums[4 * s + 1] + v * weight.y;
          sums[4 * s + 2] = sums[4 * s + 2] + v * weight.z;
          sums[4 * s + 3] = sums[4 * s + 3] + v * weight.w;
        }
      }
    }
  }

  total = across_keys(PASS total, false);
#if BIASED
  total = EACH(nonzero, total);
#endif
  ROLLED for (int s = 0; s < SPAN; s++) {
    Batch b;
    EVERY(i) b.v[i] = sums[i] * (1.0f / (i == 0 ? total.x : i == 1 ? total.y : i == 2 ? total.z : total.w));
    Places p = going_down(PASS INDEX(first + 4 * ty) * args.heads + head, INDEX(first_col + 64 * s + 4 * tx), args.heads);
    if (p.count > 0) run_epilogue(PASS p, b);
    UNROLL for (int i = 4; i < 4 * SPAN; i++) sums[i - 4] = sums[i];
  }
  END_KERNEL
}
