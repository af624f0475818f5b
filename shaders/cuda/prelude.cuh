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
#define SHUFFLE_XOR(v, lanes) __shfl_xor_sync(~0u, v, lanes)

#if __CUDA_ARCH__ < 700
#define __grid_constant__
#endif

// Programmatic dependent launch: on Hopper a kernel starts while the one before it ends, which hides its launch. Its
// operands then change after it has started, so loads cannot take the read-only path as they do elsewhere. Persistent
// kernels admit the next only at their end, or it would occupy the SMs that they leave to the side stream.
#if __CUDA_ARCH__ == 900
FN void await_earlier_kernels() { asm volatile("griddepcontrol.wait;" ::: "memory"); }
FN void admit_next_kernel() { asm volatile("griddepcontrol.launch_dependents;" ::: "memory"); }
#define LOAD __ldca
#define PACK_E4M3 pack_e4m3
FN uint pack_e4m3(float low, float high) {
  unsigned short both;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(both) : "f"(high), "f"(low));
  return both;
}
#else
FN void await_earlier_kernels() {}
FN void admit_next_kernel() {}
#define LOAD __ldg
#endif

#ifndef RESIDENT_GROUPS
#define RESIDENT_GROUPS 2  // on one SM, at least; this limits the registers
#endif
#define KERNEL                                                                                                    \
  extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT_GROUPS) NAME(const __grid_constant__ Args args) { \
    await_earlier_kernels(), admit_next_kernel();
#define END_KERNEL }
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

#if __CUDA_ARCH__ >= 800
FN uint pack_bf16(float low, float high) {
  uint both;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(both) : "f"(high), "f"(low));
  return both;
}
#define PACK_BF16 pack_bf16

FN float upcast_f16(uint h) {
  float v;
  asm("cvt.f32.f16 %0, %1;" : "=f"(v) : "h"((unsigned short)h));
  return v;
}
#define UPCAST_F16 upcast_f16
#endif

FN uint load8(Ptr p, Index at) { return LOAD((const unsigned char *)(p + at)); }
FN uint load16(Ptr p, Index at) { return LOAD((const unsigned short *)(p + at)); }
FN uint load32(Ptr p, Index at) { return LOAD((const uint *)(p + at)); }
FN uvec2 load64(Ptr p, Index at) {
  uint2 v = LOAD((const uint2 *)(p + at));
  return make2u(v.x, v.y);
}
FN uvec4 load128(Ptr p, Index at) {
  uint4 v = LOAD((const uint4 *)(p + at));
  return make4u(v.x, v.y, v.z, v.w);
}
FN void store8(Ptr p, Index at, uint v) { *(unsigned char *)(p + at) = v; }
FN void store16(Ptr p, Index at, uint v) { *(unsigned short *)(p + at) = v; }
FN void store32(Ptr p, Index at, uint v) { *(uint *)(p + at) = v; }
FN void store64(Ptr p, Index at, uvec2 v) { *(uvec2 *)(p + at) = v; }
FN void store128(Ptr p, Index at, uvec4 v) { *(uvec4 *)(p + at) = v; }
