// Neighborhood attention in F32, for heads of up to 64 values; see windows.h. Two threads take a query, with an online
// softmax, and half of its head each: Intel's registers do not hold a whole one beside its sums. The tile's keys and
// values pass through shared memory, as do the halves of the scores, and each thread skips the keys outside its window.
#define QUADS 16  // of a head
#define HALF (QUADS / 2)
#define KEYS 16  // at a time
#define QUERIES (THREADS / 2)
#define SCORES (KEYS * 2 * QUADS)  // where they start: each thread has a quad for every four keys
#define SCRATCH_TYPE vec4
#define SCRATCH_SIZE (SCORES + KEYS / 4 * THREADS)
#include "portable/epilogue.h"
#include "portable/windows.h"

FN vec4 read_quad(USING Matrix m, Index row, int quad) {
  if (quad * 4 >= args.cols) return splat(0.0f);
  return read4(PASS m, row * args.cols + quad * 4, args.cols - quad * 4);
}

KERNEL {
  Tile t = tile_of(PASS GROUP);
  int mine = THREAD / QUERIES * HALF;  // the thread's first quad
  int frame = t.frame + THREAD % QUERIES / (QUERY_ROWS * QUERY_COLS);
  int row = t.row + THREAD / QUERY_COLS % QUERY_ROWS;
  int col = t.col + THREAD % QUERY_COLS;
  bool exists = frame < args.outputSize[0] && row < args.outputSize[1] && col < args.outputSize[2];
  Index query = query_row(PASS frame, row, col, t.head);
  int first_frame = WINDOW_START(0, frame) - t.key_frame;
  int first_row = WINDOW_START(1, row) - t.key_row;
  int first_col = WINDOW_START(2, col) - t.key_col;

  vec4 q[HALF];
  vec4 sums[HALF];
  UNROLL for (int i = 0; i < HALF; i++) q[i] = sums[i] = splat(0.0f);
  ROLLED for (int quad = 0; quad < HALF; quad++) {  // shifted in, because a variable index would leave registers
    UNROLL for (int i = 1; i < HALF; i++) q[i - 1] = q[i];
    q[HALF - 1] = read_quad(PASS args.src[0], query, mine + quad) * args.value;
  }
  float highest = MASKED;
  float total = 0.0f;

  int keys = t.frames * t.rows * t.cols;
  ROLLED for (int first = 0; first < keys; first += KEYS) {
    SYNC();
    ROLLED for (int item = THREAD; item < KEYS * QUADS; item += THREADS) {
      int key = min(first + item / QUADS, keys - 1);
      Index at = INDEX(t.key_frame + key / (t.rows * t.cols)) * args.inputSize[1] + t.key_row + key / t.cols % t.rows;
      at = (at * args.inputSize[2] + t.key_col + key % t.cols) * args.heads + t.head;
      scratch[item] = read_quad(PASS args.src[1], at, item % QUADS);
      scratch[KEYS * QUADS + item] = read_quad(PASS args.src[2], at, item % QUADS);
    }
    SYNC();

    int key_frame = first / (t.rows * t.cols);
    int key_row = first / t.cols % t.rows;
    int key_col = first % t.cols;
    int seen = 0;  // a bit for each key
    vec4 scores = splat(0.0f);
    ROLLED for (int key = 0; key < KEYS; key++) {  // those past the last lie in no window
      vec4 products = splat(0.0f);
      if (exists && IN_WINDOW(0, key_frame, first_frame) && IN_WINDOW(1, key_row, first_row) && IN_WINDOW(2, key_col, first_col)) {
        seen |= 1 << key;
        UNROLL for (int i = 0; i < HALF; i++) products = products + q[i] * scratch[key * QUADS + mine + i];
      }
      scores = make4(scores.y, scores.z, scores.w, (products.x + products.y) + (products.z + products.w));
      if (key % 4 == 3) scratch[SCORES + key / 4 * THREADS + THREAD] = scores;
      key_col = key_col + 1 < t.cols ? key_col + 1 : 0;
      if (key_col == 0) key_row = key_row + 1 < t.rows ? key_row + 1 : 0;
      if (key_col == 0 && key_row == 0) key_frame++;
    }
    SYNC();

    ROLLED for (int key = 0; seen >> key != 0; key++) {
      int at = SCORES + key / 4 * THREADS + THREAD % QUERIES;
      if (key % 4 == 0) scores = scratch[at] + scratch[at + QUERIES];
      float score = scores.x;
      scores = make4(scores.y, scores.z, scores.w, 0.0f);
      if ((seen >> key & 1) == 0) continue;
      if (score > highest) {
        float rescale = fast_exp(highest - score);
        highest = score;
        total = total * rescale;
        UNROLL for (int i = 0; i < HALF; i++) sums[i] = sums[i] * rescale;
      }
      float weight = fast_exp(score - highest);
      total = total + weight;
      UNROLL for (int i = 0; i < HALF; i++) sums[i] = sums[i] + scratch[(KEYS + key) * QUADS + mine + i] * weight;
    }
  }

  ROLLED for (int first = 4 * mine; exists && first < min(INT(args.cols), 4 * (mine + HALF)); first += 4 * BATCH) {
    Batch b;
    EVERY(i) b.v[i] = sums[i] * (1.0f / total);
    UNROLL for (int i = BATCH; i < HALF; i++) sums[i - BATCH] = sums[i];
    Places p;
    p.row = query;
    p.col = INDEX(first);
    p.down = 0;
    p.across = 4;
    p.count = min(BATCH, (INT(args.cols) - first + 3) / 4);
    run_epilogue(PASS p, b);
  }
  END_KERNEL
}
