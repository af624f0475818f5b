constexpr float Log2E = 1.44269504f;

// Scores that need no factors; see ScoreFactors in int8_scores.cuh.
struct NoFactors {
  static constexpr int Runs = 1;
  FN float masked() { return MASKED; }
  __device__ vec4 of_run(int) const { return splat(1); }
  __device__ void set_to_one() {}
};

// Hopper compares three integers at once. As integers, floats are in order as long as the largest is not negative.
#if __CUDA_ARCH__ == 900
constexpr bool ComparesBits = !BIASED;
#else
constexpr bool ComparesBits = false;
#endif

// The online softmax of a warp's 16 queries, on scores and sums in the layout of mma().
struct Softmax {
  float row_max[2] = {MASKED, MASKED}, total[2] = {};  // of the lane's upper and lower row

  template <class Join>
  FN float over_row(float v, Join join) {
    v = join(v, __shfl_xor_sync(~0u, v, 1));
    return join(v, __shfl_xor_sync(~0u, v, 2));
  }

  // The largest of the lane's scores in each row, times their factors, or the maximum so far. With ByBits it is at least 0.
  template <bool ByBits, int Keys, class Factors>
  __device__ __forceinline__ float2 largest(const vec4 (&scores)[Keys], const Factors &factors) const {
    constexpr int Run = Keys / Factors::Runs;
    const auto highest = [](float a, float b, float c) {
      return ByBits ? float_of(max(max(INT(bits_of(a)), INT(bits_of(b))), INT(bits_of(c)))) : max(a, max(b, c));
    };
    float2 both = {row_max[0], row_max[1]};
    UNROLL for (int run = 0; run < Factors::Runs; run++) {
      float upper = ByBits ? 0 : scores[run * Run].x, lower = ByBits ? 0 : scores[run * Run].z;
      UNROLL for (int n = run * Run; n < (run + 1) * Run; n++) {
        upper = highest(upper, scores[n].x, scores[n].y);
        lower = highest(lower, scores[n].z, scores[n].w);
      }
      const vec4 factor = factors.of_run(run);
      both = {max(both.x, upper * factor.x), max(both.y, lower * factor.z)};
    }
    return both;
  }

  // Whether the rounding error of a maximum, times the scale, could take exp2 out of its range.
  __device__ __forceinline__ bool is_huge(float scale) const { return !BIASED && max(fabsf(row_max[0]), fabsf(row_max[1])) * scale > 1 << 20; }

  // Masks the scores of the keys from `key` on, and rescales the sums if the maximum moves. It returns weigh()'s `top`.
  // A weight is in proportion to exp2(score · factor · scale). The keys come in equal runs, each with its rows' factors.
  template <int Keys, int Across, class Factors>
  __device__ __forceinline__ vec4 prepare(USING vec4 (&scores)[Keys], float scale, int query, int key, vec4 (&sums)[Across], Factors &factors) {
    constexpr int Run = Keys / Factors::Runs;
    const int keys = INT(args.depth);
    if (args.causal || key + Keys * 8 > keys) {
      const int position = args.lead + query + (LANE >> 2), mine = key + (LANE & 3) * 2;
      const int upper = (args.causal ? min(keys, position + 1) : keys) - mine;  // keys that the row sees, from mine on
      const int lower = (args.causal ? min(keys, position + 9) : keys) - mine;
      const float masked = Factors::masked();
      UNROLL for (int n = 0; n < Keys; n++) {
        vec4 &s = scores[n];
        s = make4(n * 8 < upper ? s.x : masked, n * 8 + 1 < upper ? s.y : masked, n * 8 < lower ? s.z : masked, n * 8 + 1 < lower ? s.w : masked);
      }
    }
    // Lazy rescaling: any maximum within a few powers of two of the true one will do, so it rarely moves after the first keys.
    const float2 bound = largest<ComparesBits>(scores, factors);
    float top_scale = scale;
    if (__any_sync(~0u, max(bound.x - row_max[0], bound.y - row_max[1]) * scale > 6 || is_huge(scale))) {
      const auto higher = [](float a, float b) { return max(a, b); };
      const float2 exact = ComparesBits ? largest<false>(scores, factors) : bound;
      const float upper = over_row(exact.x, higher), lower = over_row(exact.y, higher);
      const float rescale_upper = fast_exp2((row_max[0] - upper) * scale), rescale_lower = fast_exp2((row_max[1] - lower) * scale);
      row_max[0] = upper, row_max[1] = lower;
      total[0] *= rescale_upper, total[1] *= rescale_lower;
      UNROLL for (int n = 0; n < Across; n++) sums[n] = sums[n] * make4(rescale_upper, rescale_upper, rescale_lower, rescale_lower);
      if (is_huge(scale)) {  // the maximum is then subtracted from products that are rounded as it was
        UNROLL for (int n = 0; n < Keys; n++) scores[n] = EACH_PAIR(__fmul_rn, scores[n], factors.of_run(n / Run)) - make4(upper, upper, lower, lower);
        factors.set_to_one();
        top_scale = 0;
      }
    }
    return make4(row_max[0], row_max[0], row_max[1], row_max[1]) * top_scale;
  }

  // Turns the scores into weights, as left operands of mma().
  template <int Keys, class Factors>
  __device__ __forceinline__ void weigh(const vec4 (&scores)[Keys], float scale, vec4 top, const Factors &factors, uint (&weights)[Keys / 2][4]) {
    constexpr int Run = Keys / Factors::Runs;
    UNROLL for (int n = 0; n < Keys; n++) {
#if BIASED  // a bias can be so large that the rounding error of `top` would overflow exp2
      vec4 w = (scores[n] - make4(row_max[0], row_max[0], row_max[1], row_max[1])) * scale;
      w = EACH(fast_exp2, w);
      w = EACH_PAIR(zero_if_masked, w, scores[n]);
#else
      vec4 w = scores[n] * (factors.of_run(n / Run) * scale) - top;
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
