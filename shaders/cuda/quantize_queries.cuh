// The epilogue of an attention that stores codes. A warp computes the heads of a run one after the other. The first half
// of the run waits in BF16 where its codes belong, and the first of two heads of 64 in shared memory. It follows quantize_runs.cuh.

constexpr int HeadsInRun = 256 / TILE_COLS;

// Takes a head of 16 queries, by way of as much shared memory at `staged`. A head of 64 with an even number goes
// `Spare` bytes further on, and must stay there until the next has been taken.
template <int Spare>
FN void quantize_queries(USING const vec4 (&sums)[TILE_COLS / 8], int staged, int first_query, int head) {
  constexpr int Chunks = TILE_COLS / 8, InHalf = HeadsInRun / 2;
  const int lane = fresh_lane(), query = first_query + (lane >> 2), queries = INT(args.rows / args.heads);
  const Matrix &gate = args.epilogue[0].operand, &factors = args.src[3];
  const auto gate_of = [&](int query) {
    return args.epilogueOps && query < queries ? float_of(load32(POINTER(gate.data), (INDEX(query) * args.heads + head) * gate.stride * 4)) : 1.0f;
  };
  const auto place = [&](int row, int chunk, bool ends_half) { return shared_memory + staged + (ends_half ? 0 : Spare) + swizzled<TILE_COLS>(row, chunk); };
  const bool ends_half = InHalf == 1 || head % 2 == 1, ends_run = head % HeadsInRun == HeadsInRun - 1;
  const float upper = gate_of(query), lower = gate_of(query + 8);
  const uint one = bits_of(1.0f);
  __syncwarp();
  UNROLL for (int n = 0; n < Chunks; n++) {
    const uvec2 both = factors.data ? load64(POINTER(factors.data), (head * TILE_COLS + n * 8 + (lane & 3) * 2) * 4) : make2u(one, one);
    const float left = float_of(both.x), right = float_of(both.y);
    const uvec2 pairs = to_bf16s(sums[n] * make4(upper, upper, lower, lower) * make4(left, right, left, right));
    char *at = place(lane >> 2, n, ends_half) + (lane & 3) * 4;
    *(uint *)at = pairs.x, *(uint *)(at + 8 * TILE_COLS * 2) = pairs.y;
  }
  __syncwarp();

  ROLLED for (int band = 0; band < 16 && ends_half; band += 8) {
    const bool exists = query + band < queries;
    // A lane waits with just the bytes that its own codes will replace.
    const Ptr own = POINTER(args.dst.data) + (INDEX(query + band) * args.heads + (head & -HeadsInRun)) * TILE_COLS + column_in_run(lane, 0);
    uvec4 chunks[8] = {};
    UNROLL for (int i = 0; i < 4; i++) {
      const int chunk = column_in_run(lane, i) / 8;
      chunks[4 + i] = *(uvec4 *)place(band + (lane >> 2), chunk % Chunks, chunk / Chunks == InHalf - 1);
      uvec4 *waiting = (uvec4 *)(own + column_in_run(0, 2 * i));
      if (exists && !ends_run) *waiting = chunks[4 + i];
      if (exists && ends_run) chunks[i] = *waiting;
    }
    if (ends_run) quantize_run(PASS chunks, lane, query + band, head / HeadsInRun, args.heads * TILE_COLS, exists);
  }
}
