// Turns the integer scores of a warp's 16 queries into floats. src[3] and src[4] have the scales of the queries and of
// the keys, from quantize_heads.cu. Of each 64 keys, the 16 that one lane has scores for share their scale.

// An integer below 2^22 in magnitude, plus the bits of 1.5·2^23, gives the bits of their sum as a float. That spares
// a conversion, which takes as long as an exp2 on some cards. A score is at most 128·127².
constexpr int ScoreOffset = 0x4b400000;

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

  // Takes integer scores plus ScoreOffset. The result is off by less than one integer step.
  __device__ __forceinline__ vec4 dequantize(ivec4 scores, float key_scale) const {
    const auto scaled = [](int score, float scale) { return fmaf(float_of(score), scale, -float_of(ScoreOffset) * scale); };
    const float a = upper * key_scale, b = lower * key_scale;
    return make4(scaled(scores.x, a), scaled(scores.y, a), scaled(scores.z, b), scaled(scores.w, b));
  }
};
