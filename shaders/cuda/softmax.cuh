constexpr float Log2E = 1.44269504f;

// The online softmax of a warp's 16 queries, on scores and sums in the layout of mma().
struct Softmax {
  float row_max[2] = {MASKED, MASKED}, total[2] = {};  // of the lane's upper and lower row

  template <class Join>
  FN float over_row(float v, Join join) {
    v = join(v, __shfl_xor_sync(~0u, v, 1));
    return join(v, __shfl_xor_sync(~0u, v, 2));
  }

  // Turns the scores of the keys from `key` on into weights, as left operands of mma(), and rescales the sums to match.
  // A weight is exp2(score · scale), up to a factor.
  template <int Keys, int Across>
  __device__ __forceinline__ void take(USING vec4 (&scores)[Keys], float scale, int query, int key, vec4 (&sums)[Across],
                                       uint (&weights)[Keys / 2][4]) {
    const int keys = INT(args.depth);
    if (args.causal || key + Keys * 8 > keys) {
      const int position = args.lead + query + (LANE >> 2), mine = key + (LANE & 3) * 2;
      const int upper = (args.causal ? min(keys, position + 1) : keys) - mine;  // keys that the row sees, from mine on
      const int lower = (args.causal ? min(keys, position + 9) : keys) - mine;
      UNROLL for (int n = 0; n < Keys; n++) {
        vec4 &s = scores[n];
        s = make4(n * 8 < upper ? s.x : MASKED, n * 8 + 1 < upper ? s.y : MASKED, n * 8 < lower ? s.z : MASKED, n * 8 + 1 < lower ? s.w : MASKED);
      }
    }
    float upper = row_max[0], lower = row_max[1];
    UNROLL for (int n = 0; n < Keys; n++) {
      upper = max(upper, max(scores[n].x, scores[n].y));
      lower = max(lower, max(scores[n].z, scores[n].w));
    }
    // Lazy rescaling: any maximum within a few powers of two of the true one will do, so it rarely moves after the first keys.
    if (__any_sync(~0u, max(upper - row_max[0], lower - row_max[1]) * scale > 6)) {
      const auto higher = [](float a, float b) { return max(a, b); };
      upper = over_row(upper, higher), lower = over_row(lower, higher);
      const float rescale_upper = fast_exp2((row_max[0] - upper) * scale), rescale_lower = fast_exp2((row_max[1] - lower) * scale);
      row_max[0] = upper, row_max[1] = lower;
      total[0] *= rescale_upper, total[1] *= rescale_lower;
      UNROLL for (int n = 0; n < Across; n++) sums[n] = sums[n] * make4(rescale_upper, rescale_upper, rescale_lower, rescale_lower);
    }
    const vec4 top = make4(row_max[0], row_max[0], row_max[1], row_max[1]) * scale;
    UNROLL for (int n = 0; n < Keys; n++) {
#if BIASED  // a bias can be so large that the rounding error of `top` would overflow exp2
      vec4 w = (scores[n] - make4(row_max[0], row_max[0], row_max[1], row_max[1])) * scale;
      w = EACH(fast_exp2, w);
      w = EACH_PAIR(zero_if_masked, w, scores[n]);
#else
      vec4 w = scores[n] * scale - top;
      w = EACH(fast_exp2, w);
#endif
      total[0] += w.x + w.y, total[1] += w.z + w.w;
      weights[n / 2][n % 2 * 2] = pack_operands(w.x, w.y);
      weights[n / 2][n % 2 * 2 + 1] = pack_operands(w.z, w.w);
    }
  }

  template <int Across>
  __device__ __forceinline__ void normalize(vec4 (&sums)[Across]) {
    const auto plus = [](float a, float b) { return a + b; };
#if BIASED
    const float upper = fast_divide(1, nonzero(over_row(total[0], plus))), lower = fast_divide(1, nonzero(over_row(total[1], plus)));
#else
    const float upper = fast_divide(1, over_row(total[0], plus)), lower = fast_divide(1, over_row(total[1], plus));
#endif
    UNROLL for (int n = 0; n < Across; n++) sums[n] = sums[n] * make4(upper, upper, lower, lower);
  }
};
