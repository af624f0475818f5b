// The portable dialect in OpenCL C 1.2, with no extension. OpenCL has no device addresses, so an Address holds
// the number of one of the kernel's buffers above its offset.
typedef int Index;
typedef ulong Address;
typedef __global char *Ptr;
typedef float4 vec4;
typedef uint4 uvec4;
typedef uint2 uvec2;

#define STRUCT(name) typedef struct name name; struct name
#define INDEX_FIELD(name) int name, name##High
#define INT4_FIELD(name) int name[4]
#include "args.h"

#ifndef SCRATCH_TYPE
#define SCRATCH_TYPE float
#define SCRATCH_SIZE 1
#endif

#define FN static inline __attribute__((always_inline))
#define INT(x) ((int)(x))
#define UINT(x) ((uint)(x))
#define INDEX(x) ((Index)(x))
#define FLOAT(x) ((float)(x))
#define POINTER(address) (buffers[(address) >> 32] + UINT(address))
#define UNROLL _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")
#define PRECISE
#define THREAD INT(get_local_id(0))
#define GROUP INT(get_group_id(0))
#define SYNC() barrier(CLK_LOCAL_MEM_FENCE)
#define args (*own)
#define USING __constant Args *own, __local Ptr *buffers, __local SCRATCH_TYPE *scratch,
#define PASS own, buffers, scratch,

// One for each address in Args: shaders.MaxAddresses.
#define EACH_BUFFER(f) \
  f(0) f(1) f(2) f(3) f(4) f(5) f(6) f(7) f(8) f(9) f(10) f(11) f(12) f(13) f(14) f(15) f(16) f(17) f(18) f(19) \
  f(20) f(21) f(22) f(23) f(24)
#define BUFFER_PARAMETER(n) , Ptr buffer##n
#define LIST_BUFFER(n) buffers[n] = buffer##n;
#define KERNEL                                                               \
  __kernel __attribute__((reqd_work_group_size(THREADS, 1, 1)))              \
  void NAME(__constant Args *list, int launch EACH_BUFFER(BUFFER_PARAMETER)) { \
    __constant Args *own = list + launch;                                    \
    __local Ptr buffers[25];                                                 \
    __local SCRATCH_TYPE scratch[SCRATCH_SIZE];                              \
    if (THREAD == 0) { EACH_BUFFER(LIST_BUFFER) }                            \
    SYNC();
#define END_KERNEL }

#define make4(x, y, z, w) ((vec4)(x, y, z, w))
#define make4u(x, y, z, w) ((uvec4)(x, y, z, w))
#define make2u(x, y) ((uvec2)(x, y))
FN uint bits_of(float v) { return as_uint(v); }
FN float float_of(uint v) { return as_float(v); }
// The native functions promise no accuracy at all.
FN float fast_exp(float x) { return exp(x); }
FN float fast_divide(float a, float b) { return a / b; }

FN uint load8(Ptr p, Index at) { return *(__global uchar *)(p + at); }
FN uint load16(Ptr p, Index at) { return *(__global ushort *)(p + at); }
FN uint load32(Ptr p, Index at) { return *(__global uint *)(p + at); }
FN uvec2 load64(Ptr p, Index at) { return *(__global uvec2 *)(p + at); }
FN uvec4 load128(Ptr p, Index at) { return *(__global uvec4 *)(p + at); }
FN void store8(Ptr p, Index at, uint v) { *(__global uchar *)(p + at) = (uchar)v; }
FN void store16(Ptr p, Index at, uint v) { *(__global ushort *)(p + at) = (ushort)v; }
FN void store32(Ptr p, Index at, uint v) { *(__global uint *)(p + at) = v; }
FN void store64(Ptr p, Index at, uvec2 v) { *(__global uvec2 *)(p + at) = v; }
FN void store128(Ptr p, Index at, uvec4 v) { *(__global uvec4 *)(p + at) = v; }
