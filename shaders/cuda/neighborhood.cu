// Neighborhood attention on tensor cores, for BF16 heads of up to 64 values in aligned chunks of eight; see windows.h.
// It is flash attention over the box of keys that a tile's windows cover. A warp takes the queries of one frame, and
// skips the frames outside their window. A block of keys lies within one frame, and the loop takes the same block of
// every frame in turn, so that its addresses and its mask are worked out only once.
#define BATCH QUERY_COLS
#include "portable/epilogue.h"
#include "cuda/tensor_core.cuh"
#include "cuda/softmax.cuh"
#include "portable/windows.h"

constexpr int Size = 64, Keys = 64, Down = 2, Across = Keys / 8;
constexpr int BlockBytes = Keys * Size * 2, StageBytes = 2 * BlockBytes;  // a stage has keys, and then values
constexpr int Together = THREADS / 8, Copies = Keys / Together;           // tokens that are copied at once, and how often
static_assert(QUERY_FRAMES == THREADS / 32 && QUERY_ROWS == 2 * Down && QUERY_COLS == 8, "a row of queries is half of an mma()");

FN int place(int copy) { return copy * Together * Size * 2 + swizzled<Size>(THREAD / 8, THREAD % 8); }

// Integer division is slow, and this is exact for numbers below a million.
FN int divided(int n, float inverse) { return INT((n + 0.5f) * inverse); }

// Brings a block's keys and values to shared memory.
struct Fetch {
  int tokens[Copies];  // within their frame
  ChunkCopy keys[Copies], values[Copies];

  __device__ __forceinline__ void aim(USING const Tile &t, int block, float inverse) {
    UNROLL for (int i = 0; i < Copies; i++) {
      const int key = min(block + i * Together + THREAD / 8, t.rows * t.cols - 1), row = divided(key, inverse);
      tokens[i] = (t.key_row + row) * args.inputSize[2] + t.key_col + key - row * t.cols;
    }
  }

  __device__ __forceinline__ void start(USING const Tile &t, int frame, int stage) {
    const int col = THREAD % 8 * 8, width = args.heads * INT(args.cols);
    const Index first = (t.key_frame + frame) * args.src[1].stride + t.head * args.cols + col;
    UNROLL for (int i = 0; i < Copies; i++) {
      const Index at = (first + INDEX(tokens[i]) * width) * 2;
      keys[i].start(stage + place(i), POINTER(args.src[1].data) + at, col < args.cols);
      values[i].start(stage + BlockBytes + place(i), POINTER(args.src[2].data) + at, col < args.cols);
    }
    commit_copies();
  }

  __device__ __forceinline__ void finish(int stage, float k_factor, float v_factor) const {
    UNROLL for (int i = 0; i < Copies; i++) {
      keys[i].finish_scaled(stage + place(i), k_factor);
      values[i].finish_scaled(stage + BlockBytes + place(i), v_factor);
    }
  }
};

// Loads the warp's queries as left operands, by way of the second stage.
FN void load_queries(USING const Tile &t, float factor, uint (&q)[Size / 16][Down][4]) {
  const int col = THREAD % 8 * 8;
  ChunkCopy copies[2 * Copies];
  UNROLL for (int i = 0; i < 2 * Copies; i++) {
    const int query = i * Together + THREAD / 8;
    const Index row = query_row(PASS t.frame + query / 32, t.row + query / 8 % 4, t.col + query % 8, t.head);
    copies[i].start(StageBytes + place(i), POINTER(args.src[0].data) + (row * args.cols + col) * 2, col < args.cols);
  }
  commit_copies();
  UNROLL for (int i = 0; i < 2 * Copies; i++) copies[i].finish_scaled(StageBytes + place(i), factor);
  await_copies<0>();
  SYNC();
  UNROLL for (int part = 0; part < Size / 16; part++) {
    UNROLL for (int m = 0; m < Down; m++) load_matrices(q[part][m], StageBytes + left_chunk<Size>(WARP * 32 + m * 16, 2 * part));
  }
}

// Sets a bit for each of the lane's scores of a block whose key is in the query's window. Bits 4·n to 4·n + 3 of
// seen[m] are those of scores[m][n].
FN void find_seen(USING const Tile &t, int block, float inverse, uint (&seen)[Down]) {
  const int first_col = WINDOW_START(2, t.col + (LANE >> 2)) - t.key_col;
  int first_rows[QUERY_ROWS];
  UNROLL for (int r = 0; r < QUERY_ROWS; r++) first_rows[r] = WINDOW_START(1, t.row + r) - t.key_row;
  UNROLL for (int m = 0; m < Down; m++) seen[m] = 0;
  UNROLL for (int i = 0; i < 2 * Across; i++) {
    const int key = block + i / 2 * 8 + (LANE & 3) * 2 + i % 2, row = divided(key, inverse);
    const uint bit = IN_WINDOW(2, key - row * t.cols, first_col) ? 1u << (i / 2 * 4 + i % 2) : 0u;
    UNROLL for (int r = 0; r < QUERY_ROWS; r++) seen[r / 2] |= IN_WINDOW(1, row, first_rows[r]) ? bit << r % 2 * 2 : 0u;
  }
}

// Minus infinity has no weight, even while a query's maximum is still MASKED.
FN vec4 masked(vec4 s, uint seen) {
  const float hidden = float_of(0xff800000u);
  return make4(seen & 1 ? s.x : hidden, seen & 2 ? s.y : hidden, seen & 4 ? s.z : hidden, seen & 8 ? s.w : hidden);
}

// Sends the warp's sums to run_epilogue() by way of shared memory, a row of queries at a time.
FN void store_tile(USING const Tile &t, vec4 (&sums)[Down][Size / 8]) {
  constexpr int Width = Size + 8;
  float *staged = (float *)shared_memory + WARP * 16 * Width;
  ROLLED for (int m = 0; m < Down; m++) {
    UNROLL for (int n = 0; n < Size / 8; n++) {
      float *at = staged + (LANE >> 2) * Width + n * 8 + (LANE & 3) * 2;
      *(float2 *)at = float2{sums[0][n].x, sums[0][n].y};
      *(float2 *)(at + 8 * Width) = float2{sums[0][n].z, sums[0][n].w};
      sums[0][n] = sums[1][n];  // a variable index would leave registers
    }
    __syncwarp();
    const int frame = t.frame + WARP, row = t.row + 2 * m + LANE / 16, col = LANE % 16 * 4;
    Batch b;
    EVERY(i) b.v[i] = *(vec4 *)(staged + (LANE / 16 * 8 + i) * Width + col);
    const Places p = {query_row(PASS frame, row, t.col, t.head), col, args.heads, 0, min(BATCH, args.outputSize[2] - t.col)};
    if (frame < args.outputSize[0] && row < args.outputSize[1] && col < args.cols) run_epilogue(PASS p, b);
    __syncwarp();
  }
}

KERNEL {
  const Tile t = tile_of(PASS GROUP);
  const float inverse = 1.0f / t.cols;
  const bool exists = t.frame + WARP < args.outputSize[0];
  const int first_frame = WINDOW_START(0, t.frame + WARP) - t.key_frame;
  // What Turing's operands are multiplied by on their way to F16; otherwise 1.
  const float q_factor = scale_of(PASS 0), k_factor = scale_of(PASS 1), v_factor = scale_of(PASS 2);

  Fetch fetch;
  fetch.aim(PASS t, 0, inverse);
  fetch.start(PASS t, 0, 0);
  uint q[Size / 16][Down][4];
  load_queries(PASS t, q_factor, q);

  vec4 sums[Down][Size / 8] = {};
  Softmax softmax[Down];
  int stage = 0;
  ROLLED for (int block = 0; block < t.rows * t.cols; block += Keys) {
    uint seen[Down];
    find_seen(PASS t, block, inverse, seen);
    ROLLED for (int frame = 0; frame < t.frames; frame++, stage ^= StageBytes) {
      fetch.finish(stage, k_factor, v_factor);
      await_copies<0>();
      SYNC();
      const bool last = frame + 1 == t.frames;
      if (last) fetch.aim(PASS t, block + Keys, inverse);
      if (!last || block + Keys < t.rows * t.cols) fetch.start(PASS t, last ? 0 : frame + 1, stage ^ StageBytes);
      if (!exists || !IN_WINDOW(0, frame, first_frame)) continue;

      vec4 scores[Down][Across] = {};
      UNROLL for (int part = 0; part < Size / 16; part++) {
        UNROLL for (int n = 0; n < Across; n += 2) {
          uint k[4];
          load_matrices(k, stage + n * 8 * Size * 2 + right_chunk<Size>(0, 2 * part));
          UNROLL for (int m = 0; m < Down; m++) {
            mma(scores[m][n], q[part][m], k[0], k[1]);
            mma(scores[m][n + 1], q[part][m], k[2], k[3]);
          }
        }
      }
      uint weights[Down][Across / 2][4];
      UNROLL for (int m = 0; m < Down; m++) {
        UNROLL for (int n = 0; n < Across; n++) {
          if (TURING) scores[m][n] = scores[m][n] * (1 / q_factor / k_factor);
          scores[m][n] = masked(scores[m][n], seen[m] >> 4 * n);
        }
        const float scale = args.value * Log2E;
        NoFactors factors;
        const vec4 top = softmax[m].prepare(PASS scores[m], scale, 0, -Keys, sums[m], factors);  // no key lies past args.depth
        softmax[m].weigh(scores[m], scale, top, factors, weights[m]);
      }
      UNROLL for (int part = 0; part < Across / 2; part++) {
        UNROLL for (int n = 0; n < Size / 8; n += 2) {
          uint v[4];
          load_transposed(v, stage + BlockBytes + part * 16 * Size * 2 + left_chunk<Size>(0, n));
          UNROLL for (int m = 0; m < Down; m++) {
            mma(sums[m][n], weights[m][part], v[0], v[1]);
            mma(sums[m][n + 1], weights[m][part], v[2], v[3]);
          }
        }
      }
    }
  }

  UNROLL for (int m = 0; m < Down; m++) {
    softmax[m].normalize(sums[m]);
    UNROLL for (int n = 0; n < Size / 8; n++) sums[m][n] = sums[m][n] * (1 / v_factor);
  }
  SYNC();
  store_tile(PASS t, sums);
  END_KERNEL
}
