// For a matmul whose input has a scale, in src[2], for each run of 256 codes. The scales are powers of two, so a row's sums
// are kept in units of the current run's, and shifted when the next one begins. The shifts are planned some runs ahead.
//
// A run may be so much smaller than those before it that the sums could overflow in its unit. It then gets the smallest
// unit in which they cannot, and so counts for too much: by at most 2^-6 of the largest run's scale, which is about the
// rounding error that one scale for the whole row would give it.
#define PLANNED 8
#define NOT_FINITE 255

// Each array is whole chunks of 16 bytes. NVIDIA's driver would otherwise misalign the next, and load wrong matrices from it.
shared int shifts[PLANNED * TILE_ROWS];  // to the left, as each run begins
// These two are for the start of this plan and of the next, in turns.
shared int units[2 * TILE_ROWS + 4];  // as the biased exponents of floats
shared uint bounds[2 * TILE_ROWS];    // of the sums' magnitudes
#define tight units[2 * TILE_ROWS]    // the last plan in which a bound has limited a shift

// The kernel's own. It raises the bound of each row, from number `first` on, to its sums' magnitudes.
void measure_sums(int first);

// Follows a barrier.
void work_out_shifts(int first_row, int plan) {
  const float REACH = 256.0f * 127.0f * 128.0f;  // what a run adds at most
  int runs = args.depth >> 8;
  ROLLED for (int row = THREAD; row < TILE_ROWS; row += THREADS) {
    int token = min(first_row + row, args.rows - 1);
    UNROLL for (int i = 0; i < PLANNED; i++) {  // the runs' own units wait where their shifts belong
      shifts[i * TILE_ROWS + row] = int(load32(args.src[2].data, (min(plan * PLANNED + i, runs - 1) * args.src[2].stride + token) * 4) >> 23);
    }
    int unit = plan == 0 ? shifts[row] : units[plan % 2 * TILE_ROWS + row];
    float bound = plan == 0 ? 1.0f : float(bounds[plan % 2 * TILE_ROWS + row]) + 1.0f;
    bool limited = false;
    ROLLED for (int i = 0; i < min(PLANNED, runs - plan * PLANNED); i++) {
      int room = 157 - int(bits_of(bound * 1.01f) >> 23);  // leaves the sums below 2^31 - REACH
      int by = unit == NOT_FINITE ? 0 : min(unit - shifts[i * TILE_ROWS + row], room);
      limited = limited || by == room;
      unit -= by;
      by = max(by, -31);
      shifts[i * TILE_ROWS + row] = by;
      bound = bound * float_of(uint(127 + by) << 23) + REACH;
    }
    units[(plan + 1) % 2 * TILE_ROWS + row] = unit;
    bounds[(plan + 1) % 2 * TILE_ROWS + row] = uint(bound);
    if (plan == 0 ? row == 0 : limited) tight = plan;
  }
}

// The bounds grow as if all products had one sign. If that limits a shift, the sums' real sizes take their place.
void plan_runs(int first_row, int plan) {
  ROLLED for (bool measured = false;; measured = true) {
    SYNC();
    work_out_shifts(first_row, plan);
    SYNC();
    if (measured || plan == 0 || tight != plan) break;
    for (int row = THREAD; row < TILE_ROWS; row += THREADS) bounds[plan % 2 * TILE_ROWS + row] = 0;
    SYNC();
    measure_sums(plan % 2 * TILE_ROWS);
  }
}

#define SHIFTED(sum, by) ((sum) << max(by, 0) >> max(-(by), 0))

// What a row's sums are to be multiplied by in the end.
float unit_of(int row) {
  int unit = units[((args.depth - 1) / (PLANNED * 256) + 1) % 2 * TILE_ROWS + row];
  return float_of(unit == NOT_FINITE ? 0x7fffffffu : uint(unit) << 23);
}
