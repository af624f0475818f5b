// The portable dialect in CUDA. It includes no header, so NVRTC alone compiles it.
typedef unsigned int uint;
typedef long long Index;
typedef unsigned long long Address;
typedef char *Ptr;
struct __align__(16) vec4 { float x, y, z, w; };
struct __align__(16) uvec4 { uint x, y, z, w; };
struct __align__(8) uvec2 { uint x, y; };

#define STRUCT(name) struct name
#define INDEX_FIELD(name) Index name
#define INT4_FIELD(name) int name[4]
#include "args.h"

#define FN static __device__ __forceinline__
#define INT(x) ((int)(x))
#define UINT(x) ((uint)(x))
#define INDEX(x) ((Index)(x))
#define FLOAT(x) ((float)(x))
#define POINTER(address) ((Ptr)(address))
#define UNROLL _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")
#define PRECISE
#define THREAD INT(threadIdx.x)
#define GROUP INT(blockIdx.x)
#define SYNC() __syncthreads()
#define USING const Args &args,
#define PASS args,

#if __CUDA_ARCH__ < 700
#define __grid_constant__
#endif
#ifndef RESIDENT_GROUPS
#define RESIDENT_GROUPS 2  // on one multiprocessor, at least; this limits the registers
#endif
#define KERNEL \
  extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT_GROUPS) NAME(const __grid_constant__ Args args)
#define END_KERNEL
#ifdef SCRATCH_TYPE
static __shared__ SCRATCH_TYPE scratch[SCRATCH_SIZE];
#endif

FN vec4 make4(float x, float y, float z, float w) { return vec4{x, y, z, w}; }
FN uvec4 make4u(uint x, uint y, uint z, uint w) { return uvec4{x, y, z, w}; }
FN uvec2 make2u(uint x, uint y) { return uvec2{x, y}; }
#define VECTOR_OPERATOR(op) \
  FN vec4 operator op(vec4 a, vec4 b) { return make4(a.x op b.x, a.y op b.y, a.z op b.z, a.w op b.w); }
VECTOR_OPERATOR(+)
VECTOR_OPERATOR(-)
VECTOR_OPERATOR(*)
VECTOR_OPERATOR(/)
FN vec4 operator*(vec4 a, float b) { return a * make4(b, b, b, b); }

FN uint bits_of(float v) { return __float_as_uint(v); }
FN float float_of(uint v) { return __uint_as_float(v); }
FN float fast_exp(float x) { return __expf(x); }
FN float fast_divide(float a, float b) { return __fdividef(a, b); }

// No kernel reads what it writes, so loads may take the read-only path.
FN uint load8(Ptr p, Index at) { return __ldg((const unsigned char *)(p + at)); }
FN uint load16(Ptr p, Index at) { return __ldg((const unsigned short *)(p + at)); }
FN uint load32(Ptr p, Index at) { return __ldg((const uint *)(p + at)); }
FN uvec2 load64(Ptr p, Index at) {
  uint2 v = __ldg((const uint2 *)(p + at));
  return make2u(v.x, v.y);
}
FN uvec4 load128(Ptr p, Index at) {
  uint4 v = __ldg((const uint4 *)(p + at));
  return make4u(v.x, v.y, v.z, v.w);
}
FN void store8(Ptr p, Index at, uint v) { *(unsigned char *)(p + at) = v; }
FN void store16(Ptr p, Index at, uint v) { *(unsigned short *)(p + at) = v; }
FN void store32(Ptr p, Index at, uint v) { *(uint *)(p + at) = v; }
FN void store64(Ptr p, Index at, uvec2 v) { *(uvec2 *)(p + at) = v; }
FN void store128(Ptr p, Index at, uvec4 v) { *(uvec4 *)(p + at) = v; }
