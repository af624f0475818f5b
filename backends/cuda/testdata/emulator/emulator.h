// Lets a C++ compiler build reel's CUDA kernels for the CPU. Each thread of a group is a fiber that runs
// until it meets a barrier. The warp instructions follow the register layouts in NVIDIA's PTX manual.
#pragma once
#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <cstring>

#define EMULATED
#define __device__
#define __global__
#define __shared__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __align__(n) alignas(n)

struct Position { unsigned x; };
struct uint2 { unsigned x, y; };
struct uint4 { unsigned x, y, z, w; };
struct alignas(8) float2 { float x, y; };

extern Position threadIdx, blockIdx;
extern char *shared_memory;

void __syncthreads();
// Publishes eight words and returns those of the whole warp, by word and then by lane, once all its lanes have.
const unsigned (*exchange(const unsigned (&mine)[8]))[32];
// Copies land as late as they may, so that a missing wait reads stale data.
void copy_async(int to, const char *from, bool real);
void commit_copies();
void land_copies(int pending);
[[noreturn]] void fault(const char *what);

template <class T> T min(T a, T b) { return b < a || a != a ? b : a; }
template <class T> T max(T a, T b) { return b > a || a != a ? b : a; }
using std::fabs, std::exp, std::floor, std::log, std::sqrt;

inline unsigned __float_as_uint(float v) { unsigned u; memcpy(&u, &v, 4); return u; }
inline float __uint_as_float(unsigned u) { float v; memcpy(&v, &u, 4); return v; }
inline float __expf(float x) { return exp(x); }
inline float __fmul_rn(float a, float b) { return a * b; }
inline float __fdividef(float a, float b) { return a / b; }
inline float fast_exp2(float x) { return std::exp2(x); }
inline float fast_tanh(float x) { return std::tanh(x); }
inline float fast_reciprocal(float x) { return 1 / x; }
inline void __syncwarp() { exchange({}); }
template <int Pending> void await_copies() { land_copies(Pending); }

template <class T> T __ldg(const T *p) {
  if (uintptr_t(p) % sizeof(T)) fault("misaligned load");
  return *p;
}

template <class T> T __shfl_sync(unsigned, T v, int lane) {
  static_assert(sizeof v == 4);
  unsigned bits;
  memcpy(&bits, &v, 4);
  memcpy(&v, &exchange({bits})[0][lane & 31], 4);
  return v;
}
template <class T> T __shfl_xor_sync(unsigned all, T v, int mask) { return __shfl_sync(all, v, threadIdx.x ^ mask); }

inline bool __any_sync(unsigned, bool mine) {
  auto lanes = exchange({mine});
  for (int lane = 0; lane < 32; lane++) mine |= lanes[0][lane];
  return mine;
}

inline int __ffs(int v) { return __builtin_ffs(v); }
inline int __float2int_rn(float v) { return v != v ? 0 : v >= 0x1p31f ? INT32_MAX : std::nearbyint(std::fmax(v, -0x1p31f)); }
inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
  unsigned picked = 0;
  for (int i = 0; i < 4; i++) picked |= ((uint64_t(high) << 32 | low) >> 8 * (selector >> 4 * i & 7) & 0xff) << 8 * i;
  return picked;
}
inline float rsqrtf(float v) { return 1 / sqrt(v); }

inline unsigned pack_bf16(float low, float high) {
  auto round = [](unsigned u) { return (u + 0x7fff + (u >> 16 & 1)) >> 16; };
  return round(__float_as_uint(low)) | round(__float_as_uint(high)) << 16;
}

// cvt.rn.satfinite.e4m3x2.f32 of finite values: the nearest code, and of two the even one.
inline unsigned pack_e4m3(float low, float high) {
  auto code = [](float v) {
    const float size = std::fmin(std::fabs(v), 448.0f);
    const int exponent = size < 0x1p-6f ? -6 : std::ilogb(size);
    return unsigned((exponent + 6) * 8 + int(std::nearbyint(std::ldexp(size, 3 - exponent)))) | (std::signbit(v) ? 128 : 0);
  };
  return code(low) | code(high) << 8;
}
#define PACK_E4M3 pack_e4m3

inline void load_matrices(unsigned (&to)[4], int from, bool transposed = false) {
  if (from % 16) fault("misaligned ldmatrix");
  auto rows = exchange({unsigned(from)});
  const int group = (threadIdx.x & 31) >> 2, pair = (threadIdx.x & 3) * 2;
  for (int m = 0; m < 4; m++) {
    auto at = [&](int r, int c) -> unsigned { return ((uint16_t *)(shared_memory + rows[0][8 * m + r]))[c]; };
    to[m] = transposed ? at(pair, group) | at(pair + 1, group) << 16 : at(group, pair) | at(group, pair + 1) << 16;
  }
}
inline void load_transposed(unsigned (&to)[4], int from) { load_matrices(to, from, true); }

// cvt.rn.f16.f32 of two values.
unsigned pack_f16(float low, float high);

// mma.sync. Registers 0 to 3 are the left operand's: upper and lower rows of the first 16 bytes of depth, then of the
// second. Registers 4 and 5 are the right operand's. A shape with one chunk of depth, or 8 rows, leaves some unused.
void mma_bf16(float *sum, const unsigned (&registers)[8]);
void mma_f16(float *sum, const unsigned (&registers)[8]);
void mma_s8(int *sum, const unsigned (&registers)[8], int rows, int chunks);

template <class Sum> void mma_m16n8k8(Sum &sum, unsigned a0, unsigned a1, unsigned b) { mma_f16(&sum.x, {a0, a1, 0, 0, b}); }
inline void mma_m8n8k16(int &sum0, int &sum1, unsigned a, unsigned b) {
  int sum[2] = {sum0, sum1};
  mma_s8(sum, {a, 0, 0, 0, b}, 8, 1);
  sum0 = sum[0], sum1 = sum[1];
}
template <class Sum> void mma_m16n8k16(Sum &sum, const unsigned (&a)[4], unsigned b0, unsigned b1) {
  mma_bf16(&sum.x, {a[0], a[1], a[2], a[3], b0, b1});
}
template <class Sum> void mma_m16n8k32(Sum &sum, const unsigned (&a)[4], unsigned b0, unsigned b1) {
  mma_s8(&sum.x, {a[0], a[1], a[2], a[3], b0, b1}, 16, 2);
}
