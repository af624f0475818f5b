// The tensor cores. In every shape that reel uses, lanes 4·r to 4·r + 3 hold, in one register each, 16 bytes of the depth
// of row r of the left operand or of column r of the right. A lane gets columns 2·(lane % 4) and the next, of row
// lane / 4 and then of row lane / 4 + 8.
#include <immintrin.h>

#include "emulator.h"

namespace {

template <class Sum, class Dot>
void multiply(Sum *sum, const unsigned (&registers)[8], int rows, int chunks, Dot dot) {
  auto warp = exchange(registers);
  const int row = (threadIdx.x & 31) >> 2, col = (threadIdx.x & 3) * 2;
  for (int i = 0; i < rows / 4; i++) {
    auto p = dot(((const __m128i *)warp[i / 2])[row], ((const __m128i *)warp[4])[col + i % 2]);
    if (chunks == 2) p += dot(((const __m128i *)warp[2 + i / 2])[row], ((const __m128i *)warp[5])[col + i % 2]);
    sum[i] += (p[0] + p[1]) + (p[2] + p[3]) + ((p[4] + p[5]) + (p[6] + p[7]));
  }
}

__m256 from_bf16(__m128i v) { return _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtepu16_epi32(v), 16)); }

}  // namespace

unsigned pack_f16(float low, float high) { return _cvtss_sh(low, 0) | unsigned(_cvtss_sh(high, 0)) << 16; }

void mma_bf16(float *sum, const unsigned (&registers)[8]) {
  multiply(sum, registers, 16, 2, [](__m128i a, __m128i b) { return from_bf16(a) * from_bf16(b); });
}

void mma_f16(float *sum, const unsigned (&registers)[8]) {
  multiply(sum, registers, 16, 1, [](__m128i a, __m128i b) { return _mm256_cvtph_ps(a) * _mm256_cvtph_ps(b); });
}

void mma_s8(int *sum, const unsigned (&registers)[8], int rows, int chunks) {
  multiply(sum, registers, rows, chunks, [](__m128i a, __m128i b) {
    return (__v8si)_mm256_madd_epi16(_mm256_cvtepi8_epi16(a), _mm256_cvtepi8_epi16(b));
  });
}
