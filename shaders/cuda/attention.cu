// Flash attention on tensor cores. src: queries, keys and values in BF16, with heads of up to TILE_COLS values in
// aligned chunks of eight. Each of four warps takes a quarter of the group's queries. The values of a block of
// keys arrive while its scores are computed, and the next keys while the values are mixed.
#include "portable/finish.h"
#include "cuda/tensor_core.cuh"

constexpr int Size = TILE_COLS, Down = TILE_ROWS / 64;
constexpr int Keys = TILE_ROWS * Size * 2, Values = Keys + TILE_KEYS * Size * 2;  // offsets; the queries are at 0
constexpr float Hidden = -1e30f;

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

FN float highest_of_row(float v) {
  v = max(v, __shfl_xor_sync(~0u, v, 1));
  return max(v, __shfl_xor_sync(~0u, v, 2));
}

FN float total_of_row(float v) {
  v += __shfl_xor_sync(~0u, v, 1);
  return v + __shfl_xor_sync(~0u, v, 2);
}

KERNEL {
  const int queries = INT(args.rows / args.heads), keys = INT(args.depth);
  const int blocks = (queries + TILE_ROWS - 1) / TILE_ROWS;
  const int first = GROUP % blocks * TILE_ROWS, head = GROUP / blocks, group = head / args.sharing;
  const int visible = args.causal ? min(keys, first + TILE_ROWS) : keys;
  const int own = WARP * Down * 16;  // the warp's first query in the tile
  const float scale = args.value * 1.44269504f;

  fetch<TILE_ROWS>(PASS 0, args.src[0], head, first, queries);
  fetch<TILE_KEYS>(PASS Keys, args.src[1], group, 0, keys);

  vec4 sums[Down][Size / 8] = {};
  float peak[Down][2], total[Down][2] = {};  // of the lane's upper and lower row
  UNROLL for (int m = 0; m < Down; m++) peak[m][0] = peak[m][1] = Hidden;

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
          multiply(scores[m][n], q[m], k[0], k[1]);
          multiply(scores[m][n + 1], q[m], k[2], k[3]);
        }
      }
    }
    await_copies<0>();
    SYNC();
    if (key + TILE_KEYS < visible) fetch<TILE_KEYS>(PASS Keys, args.src[1], group, key + TILE_KEYS, keys);

    if (args.causal || key + TILE_KEYS > keys) {
      UNROLL for (int m = 0; m < Down; m++) {
        const int query = first + own + m * 16 + (LANE >> 2), mine = key + (LANE & 3) * 2;
        const int upper = (args.causal ? min(keys, query + 1) : keys) - mine;  // keys that the row sees, from mine on
        const int lower = (args.causal ? min(keys, query + 9) : keys) - mine;
        UNROLL for (int n = 0; n < TILE_KEYS / 8; n++) {
          vec4 &s = scores[m][n];
          s = make4(n * 8 < upper ? s.x : Hidden, n * 8 + 1 < upper ? s.y : Hidden,
                    n * 8 < lower ? s.z : Hidden, n * 8 + 1 < lower ? s.w : Hidden);
        }
      }
    }

    uint weights[Down][TILE_KEYS / 16][4];
    UNROLL for (int m = 0; m < Down; m++) {
      float upper = peak[m][0], lower = peak[m][1];
      UNROLL for (int n = 0; n < TILE_KEYS / 8; n++) {
        upper = max(upper, max(scores[m][n].x, scores[m][n].y));
        lower = max(lower, max(scores[m][n].z, scores[m][n].w));
      }
      upper = highest_of_row(upper), lower = highest_of_row(lower);
      const float fade_upper = fast_exp2((peak[m][0] - upper) * scale), fade_lower = fast_exp2((peak[m][1] - lower) * scale);
      peak[m][0] = upper, peak[m][1] = lower;
      total[m][0] *= fade_upper, total[m][1] *= fade_lower;
      UNROLL for (int n = 0; n < Size / 8; n++) sums[m][n] = sums[m][n] * make4(fade_upper, fade_upper, fade_lower, fade_lower);
      const vec4 top = make4(upper, upper, lower, lower) * scale;
      UNROLL for (int n = 0; n < TILE_KEYS / 8; n++) {
        vec4 w = scores[m][n] * scale - top;
        w = EACH(fast_exp2, w);
        total[m][0] += w.x + w.y, total[m][1] += w.z + w.w;
        weights[m][n / 2][n % 2 * 2] = pack_bf16(w.x, w.y);
        weights[m][n / 2][n % 2 * 2 + 1] = pack_bf16(w.z, w.w);
      }
    }

    UNROLL for (int part = 0; part < TILE_KEYS / 16; part++) {
      UNROLL for (int n = 0; n < Size / 8; n += 2) {
        uint v[4];
        load_transposed(v, Values + part * 16 * Size * 2 + left_chunk<Size>(0, n));
        UNROLL for (int m = 0; m < Down; m++) {
          multiply(sums[m][n], weights[m][part], v[0], v[1]);
          multiply(sums[m][n + 1], weights[m][part], v[2], v[3]);
        }
      }
    }
  }

  UNROLL for (int m = 0; m < Down; m++) {
    const float upper = 1 / total_of_row(total[m][0]), lower = 1 / total_of_row(total[m][1]);
    UNROLL for (int n = 0; n < Size / 8; n++) sums[m][n] = sums[m][n] * make4(upper, upper, lower, lower);
  }
  SYNC();
  finish_warp(PASS sums, INDEX(first + own) * args.heads + head, args.heads, 0);
}
