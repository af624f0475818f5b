// The factors of the integer scores of a warp's 16 queries. src[3] and src[4] have the scales of the queries and of
// the keys, from quantize_heads.cu. Of each 64 keys, the 16 that one lane has scores for share their scale.

FN float scale_at(USING int operand, int token, int tokens, int head) {
  return float_of(load32(POINTER(args.src[operand].data), (min(token, tokens - 1) * args.src[operand].stride + head) * 4));
}

// The scale of the lane's keys from `key`, a multiple of 8, up to the next multiple of 64.
FN float key_scale(USING int key, int group) { return scale_at(PASS 4, key + (LANE & 3) * 2, INT(args.depth), group); }

struct QueryScales {
  float upper, lower;  // of the lane's two rows; they include the attention's own scale, and that from exp to exp2

  __device__ __forceinline__ void load(USING int query, int queries, int head) {
    upper = scale_at(PASS 3, query + (LANE >> 2), queries, head) * (args.value * Log2E);
    lower = scale_at(PASS 3, query + (LANE >> 2) + 8, queries, head) * (args.value * Log2E);
  }
};

// What Softmax multiplies the scores by, in Count runs of up to 64 keys.
template <int Count>
struct ScoreFactors {
  static constexpr int Runs = Count;
  float upper[Runs], lower[Runs];

  // No factor is 0, so a masked score stays infinite.
  __device__ ScoreFactors(QueryScales queries, const float (&keys)[Runs]) {
    UNROLL for (int i = 0; i < Runs; i++) upper[i] = queries.upper * keys[i] + 1e-37f, lower[i] = queries.lower * keys[i] + 1e-37f;
  }
  FN float masked() { return float_of(0xff800000u); }
  __device__ vec4 of_run(int i) const { return make4(upper[i], upper[i], lower[i], lower[i]); }
  __device__ void set_to_one() { UNROLL for (int i = 0; i < Runs; i++) upper[i] = lower[i] = 1; }
};
