// Makes the int8 queries or keys of an attention; see compiler.Instr. src[0] is BF16 [tokens, heads, cols],
// with heads of 64 or 128 values. src[1] and src[2] are the condensed queries and keys, of args.heads heads and of
// args.heads / args.sharing. With args.center, src[0] is the keys.
//
// A group takes one head of 64 tokens. A warp has the 16 tokens whose scores one lane of mma() holds, so that those
// keys can share their scale. Four lanes have a token, in interleaved chunks of eight values.
#define SCRATCH_TYPE vec4
#define SCRATCH_SIZE (2 * THREADS / 4 + THREADS / 32)
#define RESIDENT_GROUPS 4
#include "portable/memory.h"
#include "cuda/int8_codes.cuh"

#define LANE (THREAD & 31)
#define WARP (THREAD >> 5)

// What a channel's mean square counts for at least, as a fraction of the head's average. It bounds the factors.
constexpr float Floor = 1.0f / 4096;

// The two rows of a condensed operand at one channel of a head: the mean less and plus the standard deviation.
FN float2 condensed(USING int operand, int heads, int head, int channel) {
  const Ptr rows = POINTER(args.src[operand].data);
  return float2{read1(rows, TYPE_F32, head * args.cols + channel), read1(rows, TYPE_F32, (heads + head) * args.cols + channel)};
}

// Thread c leaves channel c's offset in the scratch space, and its factor THREADS floats later. Queries are multiplied by
// what keys are divided by, so that both have the same mean square in each channel; that minimizes the scores' error.
FN void balance_channels(USING int group) {
  const int channel = THREAD & (INT(args.cols) - 1);
  const float2 key = condensed(PASS 2, args.heads / args.sharing, group, channel);
  const float key_power = (key.y - key.x) * (key.y - key.x);
  float query_power = 0;
  ROLLED for (int head = group * args.sharing; head < (group + 1) * args.sharing; head++) {
    const float2 query = condensed(PASS 1, args.heads, head, channel);
    query_power += query.x * query.x + query.y * query.y;
  }

  vec4 *warp_totals = scratch + 2 * THREADS / 4, total = make4(query_power, key_power, 0, 0);
  UNROLL for (int distance = 16; distance > 0; distance >>= 1) {
    total.x += SHUFFLE_XOR(total.x, distance), total.y += SHUFFLE_XOR(total.y, distance);
  }
  warp_totals[WARP] = total;
  SYNC();
  total = warp_totals[0] + warp_totals[1] + warp_totals[2] + warp_totals[3];
  const auto relative = [](float power, float total) { return power / (total + 1e-36f) * THREADS + Floor; };
  const float factor = sqrt(sqrt(relative(key_power, total.y) / relative(query_power, total.x)));

  // Without mixed signs, the Hadamard transform would gather what all channels have in common into one.
  const float sign = (UINT(channel * channel + channel + 1) * 0x9e3779b1u) >> 31 ? -1.0f : 1.0f;
  ((float *)scratch)[THREAD] = args.center ? (key.x + key.y) / 2 : 0.0f;
  ((float *)scratch)[THREADS + THREAD] = args.center ? sign / factor : sign * factor;
  SYNC();
}

// The Walsh-Hadamard transform of a head, of which four lanes have Count values each. It multiplies dot products by 4·Count.
template <int Count>
FN void rotate(float (&x)[Count]) {
  UNROLL for (int distance = 1; distance < Count; distance *= 2) {
    UNROLL for (int i = 0; i < Count; i++) {
      if (i & distance) continue;
      const float a = x[i], b = x[i + distance];
      x[i] = a + b, x[i + distance] = a - b;
    }
  }
  UNROLL for (int distance = 1; distance < 4; distance *= 2) {
    const float sign = LANE & distance ? -1.0f : 1.0f;
    UNROLL for (int i = 0; i < Count; i++) x[i] = SHUFFLE_XOR(x[i], distance) + sign * x[i];
  }
}

template <int Size>
FN void quantize(USING int heads, int head, Index token) {
  constexpr int Count = Size / 4;
  Index rows[2];
  uvec4 stored[2][Count / 8];
  UNROLL for (int r = 0; r < 2; r++) {
    rows[r] = (token + r) * heads + head;
    UNROLL for (int i = 0; i < Count / 8; i++) {
      stored[r][i] = rows[r] < args.rows ? load128(POINTER(args.src[0].data), rows[r] * Size * 2 + (i * 4 + (LANE & 3)) * 16) : uvec4{};
    }
  }
  balance_channels(PASS args.center ? head : head / args.sharing);

  float x[2][Count];
  uint largest[2] = {};  // the bits of magnitudes, among which a NaN is the largest, so that it reaches the result
  UNROLL for (int r = 0; r < 2; r++) {
    UNROLL for (int i = 0; i < Count / 4; i++) {
      const uvec4 chunk = stored[r][i / 2];
      const int quad = (i / 2 * 4 + (LANE & 3)) * 2 + i % 2;
      const vec4 v = (from_bf16s(i % 2 ? make2u(chunk.z, chunk.w) : make2u(chunk.x, chunk.y)) - scratch[quad]) * scratch[THREADS / 4 + quad];
      x[r][4 * i] = v.x, x[r][4 * i + 1] = v.y, x[r][4 * i + 2] = v.z, x[r][4 * i + 3] = v.w;
    }
    rotate(x[r]);
    UNROLL for (int i = 0; i < Count; i++) largest[r] = max(largest[r], bits_of(x[r][i]) & 0x7fffffffu);
    if (rows[r] >= args.rows) largest[r] = 0;
  }
  if (args.center) largest[0] = largest[1] = max(largest[0], largest[1]);
  ROLLED for (int distance = args.center ? 16 : 2; distance > 0; distance >>= 1) {
    UNROLL for (int r = 0; r < 2; r++) largest[r] = max(largest[r], SHUFFLE_XOR(largest[r], distance));
  }

  UNROLL for (int r = 0; r < 2; r++) {
    if (rows[r] >= args.rows) continue;
    const float step = float_of(max(largest[r], bits_of(1e-30f))) / 127, factor = 1 / step;
    if ((LANE & 3) == 0) write1(POINTER(args.aux[0].data), TYPE_F32, rows[r], args.center ? step / Size : step);
    // The channels end up in another order, which is the same for queries and keys.
    UNROLL for (int i = 0; i < Count; i += 16) {
      const auto quad = [&](int at) { return int8_codes(make4(x[r][at], x[r][at + 1], x[r][at + 2], x[r][at + 3]), factor); };
      const uvec4 codes = make4u(quad(i), quad(i + 4), quad(i + 8), quad(i + 12));
      store128(POINTER(args.dst.data), rows[r] * Size + i * 4 + (LANE & 3) * 16, codes);
    }
  }
}

KERNEL {
  const int heads = args.center ? args.heads / args.sharing : args.heads;
  const Index token = INDEX(GROUP / heads) * TILE_ROWS + (LANE >> 2) * 8 + WARP * 2;
  if (args.cols == 64) quantize<64>(PASS heads, GROUP % heads, token);
  else quantize<128>(PASS heads, GROUP % heads, token);
  END_KERNEL
}
