// For a matmul whose input has a scale, in src[2], for each run of 256 codes. The scales are powers of two, so the sums
// are kept in units of the current run's, and shifted when the next one begins. That takes one instruction for each sum,
// and no second set of them.
//
// A run may be so much smaller than those before it that the sums would overflow in its unit. It then gets the smallest
// unit in which they do not, and so counts for too much: typically by 2^-15 of the row's largest sum, and at most 2^-7.

// Multiplies by 2^by, for any `by` that leaves the result in range.
FN int times_power(int sum, int by) { return INT((Index(sum) * (Index(1) << 32)) >> max(0, min(32 - by, 63))); }
FN float times_power(float sum, int by) { return sum * float_of(max(0, min(127 + by, 254)) << 23); }

// A warp has Down blocks of 16 rows, in the layout of mma(). Each lane of a quad tracks both rows of one block.
template <int Down, class Sum>
struct RunScales {
  static constexpr bool Integers = decltype(Sum::x)(0.5f) == 0;
  static constexpr int Limit = Integers ? 30 : 100;                            // a run begins with sums below 2^Limit,
  static constexpr float RunReach = 256 * (Integers ? 127 * 128 : 448 * 448);  // and adds at most this
  static constexpr int NotFinite = 255;
  int rows[2];           // upper and lower
  int units[2];          // as the biased exponents of floats
  float bounds[2] = {};  // of the sums' magnitudes
  int shifts[2] = {};    // for the next run,
  bool tight = false;    // which the bounds may not allow
  uint loaded[2];        // the scales of the run after it

  __device__ __forceinline__ RunScales(USING Index first_row) {
    UNROLL for (int h = 0; h < 2; h++) rows[h] = INT(min(first_row + LANE % Down * 16 + h * 8 + (LANE >> 2), args.rows - 1));
    load(PASS 0);
    UNROLL for (int h = 0; h < 2; h++) units[h] = loaded[h] >> 23;
    load(PASS 1);
  }

  __device__ __forceinline__ void load(USING int run) {
    const Ptr scales = POINTER(args.src[2].data) + min(run, INT(args.depth >> 8) - 1) * args.src[2].stride * 4;
    UNROLL for (int h = 0; h < 2; h++) loaded[h] = load32(scales, INDEX(rows[h]) * 4);
  }

  FN int of_block(int value, int m) { return Down == 1 ? value : __shfl_sync(~0u, value, (LANE & 28) + m); }
  FN int room(float bound) { return Limit + 126 - INT(bits_of(bound) >> 23); }

  // Replaces the bounds, which grow as if all products had one sign, by the sums' real sizes, and limits the shifts.
  template <int Across>
  __device__ __forceinline__ void make_room(const Sum (&sums)[Down][Across]) {
    UNROLL for (int m = 0; m < Down; m++) UNROLL for (int h = 0; h < 2; h++) {
      float largest = 0;
      UNROLL for (int n = 0; n < Across; n++) {
        largest = max(largest, max(fabs(FLOAT(h ? sums[m][n].z : sums[m][n].x)), fabs(FLOAT(h ? sums[m][n].w : sums[m][n].y))));
      }
      // The whole quad shifts as one of its lanes says, unless there is one block, and so each lane tracks its own sums.
      UNROLL for (int distance = 1; Down > 1 && distance < 4; distance *= 2) largest = max(largest, SHUFFLE_XOR(largest, distance));
      if (LANE % Down == m) bounds[h] = largest;
    }
    UNROLL for (int h = 0; h < 2; h++) shifts[h] = units[h] == NotFinite ? 0 : min(shifts[h], room(bounds[h]));
  }

  // Comes before each run.
  template <int Across>
  __device__ __forceinline__ void begin_run(Sum (&sums)[Down][Across]) {
    if (tight) make_room(sums);
    UNROLL for (int m = 0; m < Down; m++) {
      const int upper = of_block(shifts[0], m), lower = of_block(shifts[1], m);
      UNROLL for (Sum &s : sums[m]) s = {times_power(s.x, upper), times_power(s.y, upper), times_power(s.z, lower), times_power(s.w, lower)};
    }
  }

  // Comes during each run, whose matmuls hide it.
  __device__ __forceinline__ void look_ahead(USING int run) {
    UNROLL for (int h = 0; h < 2; h++) {
      units[h] -= shifts[h];
      bounds[h] = times_power(bounds[h], shifts[h]) + RunReach;
      shifts[h] = units[h] == NotFinite ? 0 : units[h] - INT(loaded[h] >> 23);
    }
    tight = __any_sync(~0u, shifts[0] > room(bounds[0]) || shifts[1] > room(bounds[1]));
    load(PASS run + 2);
  }

  // What the sums of a block are to be multiplied by.
  __device__ __forceinline__ vec4 factors(int m) const {
    const auto factor = [&](int h) { return float_of(of_block(units[h] == NotFinite ? 0x7fffffff : units[h] << 23, m)); };
    const float upper = factor(0), lower = factor(1);
    return make4(upper, upper, lower, lower);
  }
};
