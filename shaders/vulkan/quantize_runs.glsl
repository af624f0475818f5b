// The end of an epilogue that also stores codes, with a scale for each run of 256 values; see compiler.Instr. A group has
// computed whole runs, and reads them back while they are in the cache, since a matrix does not say which lane holds what.
// Sixteen threads share a run. Each has four quads, and shared memory brings it those that the next step of the rotation mixes.
#include "portable/codes.h"

const int QUANTIZERS = THREADS < 256 ? THREADS : 256;  // threads, each with five chunks of shared memory

// The step of a rotation for the digit that tells four quads apart; see rotate_quad().
void rotate_quads(inout vec4 v[4]) {
  vec4 sum = (v[0] + v[1]) + (v[2] + v[3]);
  v = vec4[](sum - v[3] * 2.0f, sum - v[2] * 2.0f, sum - v[1] * 2.0f, sum - v[0] * 2.0f);
}

// Every 16th quad of the result from one on, as stored.
uvec4[4] stored_quads(int quad) {
  uvec4 stored[4];
  if (args.dst.type == TYPE_F32) {
    UNROLL for (int i = 0; i < 4; i++) stored[i] = Quads(args.dst.data).at[quad + 16 * i];
  } else {
    UNROLL for (int i = 0; i < 4; i++) stored[i].xy = Pairs(args.dst.data).at[quad + 16 * i];
  }
  return stored;
}

// Takes a run of the group's tokens, from number `first` on. Each token has `width` values.
void quantize_runs(int first, int tokens, int width, int run, Matrix factors) {
  bool works = THREADS == QUANTIZERS || THREAD < QUANTIZERS;
  int lane = THREAD & 15;
  int team = THREAD % QUANTIZERS >> 4;
  int slots = team * 80;  // quad q of the run is at q + q/4, and the gaps have the threads' maxima
  int own = run * 64 + lane;
  vec4 factor[4];
  UNROLL for (int i = 0; i < 4; i++) factor[i] = factors.colStride != 0 ? read4(factors, (own + 16 * i) * 4, 4) : splat(1.0f);
  SYNC_RESULT();

  int end = min(first + TILE_ROWS, tokens);
  uvec4 stored[4] = stored_quads(min(first + team, end - 1) * (width >> 2) + own);
  ROLLED for (int band = first; band < end; band += QUANTIZERS / 16) {
    int token = band + team;
    vec4 v[4];
    UNROLL for (int i = 0; i < 4; i++) v[i] = rotate_quad((args.dst.type == TYPE_F32 ? from_f32s(stored[i]) : from_bf16s(stored[i].xy)) * factor[i]);
    stored = stored_quads(min(token + QUANTIZERS / 16, end - 1) * (width >> 2) + own);
    rotate_quads(v);
    if (works) UNROLL for (int i = 0; i < 4; i++) share(slots + lane + (lane >> 2) + 20 * i, to_f32s(v[i]));
    SYNC();
    if (works) {
      int start = slots + (lane >> 2) * 20 + (lane & 3);
      UNROLL for (int i = 0; i < 4; i++) v[i] = from_f32s(shared_chunk(start + 5 * i));
      rotate_quads(v);
      UNROLL for (int i = 0; i < 4; i++) share(start + 5 * i, to_f32s(v[i]));
    }
    SYNC();
    if (works) {
      UNROLL for (int i = 0; i < 4; i++) v[i] = from_f32s(shared_chunk(slots + 5 * lane + i));
      rotate_quads(v);
      vec4 sizes = max(max(abs(v[0]), abs(v[1])), max(abs(v[2]), abs(v[3])));
      float largest = larger_magnitude(max(max(sizes.x, sizes.y), max(sizes.z, sizes.w)), v[0].x);  // a NaN has spread to all values
      SHARED_WORD(slots + (lane >> 2) * 5 + 4, lane & 3) = SCRATCH_TYPE(bits_of(largest)).x;
    }
    SYNC();
    if (!works || token >= end) continue;

    uvec4 maxima = uvec4(bits_of(1e-30f));
    UNROLL for (int i = 0; i < 4; i++) maxima = max(maxima, shared_chunk(slots + 5 * i + 4));
    float least = float_of(max(max(maxima.x, maxima.y), max(maxima.z, maxima.w))) * (1.0f / 127.0f);
    uint step = min((bits_of(least) & 0x7fffffffu) + 0x7fffffu, 0x7f800000u) & 0x7f800000u;  // up to a power of two, or a NaN to infinity
    uvec4 codes;
    UNROLL for (int i = 0; i < 4; i++) codes[i] = to_codes(v[i] * float_of(0x7f000000u - step));
    store128(args.aux[1].data, token * width + run * 256 + lane * 16, codes);
    if (lane == 0) store_scale(run * args.aux[0].stride + token, float_of(step));
  }
}
