// The running softmax of a warp's 16 queries, on scores and sums in the layout of multiply().
struct Softmax {
  static constexpr float Hidden = -1e30f;
  float peak[2] = {Hidden, Hidden}, total[2] = {};  // of the lane's upper and lower row

  template <class Join>
  FN float over_row(float v, Join join) {
    v = join(v, __shfl_xor_sync(~0u, v, 1));
    return join(v, __shfl_xor_sync(~0u, v, 2));
  }

  // Turns the scores of the keys from `key` on into weights, as left operands, and fades the sums to match.
  template <int Keys, int Across>
  __device__ __forceinline__ void take(USING vec4 (&scores)[Keys], int query, int key, vec4 (&sums)[Across], uint (&weights)[Keys / 2][4]) {
    const int keys = INT(args.depth);
    if (args.causal || key + Keys * 8 > keys) {
      const int position = args.lead + query + (LANE >> 2), mine = key + (LANE & 3) * 2;
      const int upper = (args.causal ? min(keys, position + 1) : keys) - mine;  // keys that the row sees, from mine on
      const int lower = (args.causal ? min(keys, position + 9) : keys) - mine;
      UNROLL for (int n = 0; n < Keys; n++) {
        vec4 &s = scores[n];
        s = make4(n * 8 < upper ? s.x : Hidden, n * 8 + 1 < upper ? s.y : Hidden, n * 8 < lower ? s.z : Hidden, n * 8 + 1 < lower ? s.w : Hidden);
      }
    }
    float upper = peak[0], lower = peak[1];
    UNROLL for (int n = 0; n < Keys; n++) {
      upper = max(upper, max(scores[n].x, scores[n].y));
      lower = max(lower, max(scores[n].z, scores[n].w));
    }
    // Any peak within a few powers of two of the true one will do, so after the first keys it rarely moves.
    const float scale = args.value * 1.44269504f;
    if (__any_sync(~0u, max(upper - peak[0], lower - peak[1]) * scale > 6)) {
      const auto higher = [](float a, float b) { return max(a, b); };
      upper = over_row(upper, higher), lower = over_row(lower, higher);
      const float fade_upper = fast_exp2((peak[0] - upper) * scale), fade_lower = fast_exp2((peak[1] - lower) * scale);
      peak[0] = upper, peak[1] = lower;
      total[0] *= fade_upper, total[1] *= fade_lower;
      UNROLL for (int n = 0; n < Across; n++) sums[n] = sums[n] * make4(fade_upper, fade_upper, fade_lower, fade_lower);
    }
    const vec4 top = make4(peak[0], peak[0], peak[1], peak[1]) * scale;
    UNROLL for (int n = 0; n < Keys; n++) {
      vec4 w = scores[n] * scale - top;
      w = EACH(fast_exp2, w);
      total[0] += w.x + w.y, total[1] += w.z + w.w;
      weights[n / 2][n % 2 * 2] = pack_bf16(w.x, w.y);
      weights[n / 2][n % 2 * 2 + 1] = pack_bf16(w.z, w.w);
    }
  }

  template <int Across>
  __device__ __forceinline__ void normalise(vec4 (&sums)[Across]) {
    const auto plus = [](float a, float b) { return a + b; };
    const float upper = fast_divide(1, over_row(total[0], plus)), lower = fast_divide(1, over_row(total[1], plus));
    UNROLL for (int n = 0; n < Across; n++) sums[n] = sums[n] * make4(upper, upper, lower, lower);
  }
};
