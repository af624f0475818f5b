// The epilogue of an attention that stores codes. A run is two heads of 128 values, which a warp computes one after the
// other. Meanwhile the first waits in BF16 where the codes of both belong. It follows quantize_runs.cuh.

// Takes a head of 16 queries, by way of 4 KiB of shared memory at `staged`.
FN void quantize_queries(USING const vec4 (&sums)[16], int staged, int first_query, int head) {
  const int lane = fresh_lane(), query = first_query + (lane >> 2), queries = INT(args.rows / args.heads);
  const Matrix &gate = args.epilogue[0].operand, &factors = args.src[3];
  const auto gate_of = [&](int query) {
    return args.epilogueOps && query < queries ? float_of(load32(POINTER(gate.data), (INDEX(query) * args.heads + head) * gate.stride * 4)) : 1.0f;
  };
  const float upper = gate_of(query), lower = gate_of(query + 8);
  const uint one = bits_of(1.0f);
  __syncwarp();
  UNROLL for (int n = 0; n < 16; n++) {
    const uvec2 both = factors.data ? load64(POINTER(factors.data), (head * 128 + n * 8 + (lane & 3) * 2) * 4) : make2u(one, one);
    const float left = float_of(both.x), right = float_of(both.y);
    const uvec2 pairs = to_bf16s(sums[n] * make4(upper, upper, lower, lower) * make4(left, right, left, right));
    char *at = shared_memory + staged + swizzled<128>(lane >> 2, n) + (lane & 3) * 4;
    *(uint *)at = pairs.x, *(uint *)(at + 8 * 256) = pairs.y;
  }
  __syncwarp();

  ROLLED for (int band = 0; band < 16; band += 8) {
    const bool exists = query + band < queries;
    // A lane waits with just the bytes that its own codes will replace.
    const Ptr own = POINTER(args.dst.data) + (INDEX(query + band) * args.heads + (head & -2)) * 128 + column_in_run(lane, 0);
    uvec4 chunks[8] = {};
    UNROLL for (int i = 0; i < 4; i++) {
      chunks[4 + i] = *(uvec4 *)(shared_memory + staged + swizzled<128>(band + (lane >> 2), column_in_run(lane, i) / 8));
      uvec4 *waiting = (uvec4 *)(own + column_in_run(0, 2 * i));
      if (exists && head % 2 == 0) *waiting = chunks[4 + i];
      if (exists && head % 2 == 1) chunks[i] = *waiting;
    }
    if (head % 2 == 1) quantize_run(PASS chunks, lane, query + band, head / 2, args.heads * 128, exists);
  }
}
