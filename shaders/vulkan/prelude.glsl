// The portable dialect in GLSL. It needs device addresses and 16-bit storage, but no 64-bit or 8-bit integers.
#extension GL_EXT_buffer_reference : require
#extension GL_EXT_buffer_reference_uvec2 : require
#extension GL_EXT_shader_16bit_storage : require
#extension GL_EXT_control_flow_attributes : require

#define Index int
#define Address uvec2
#define Ptr uvec2
#define STRUCT(name) struct name
#define INDEX_FIELD(name) int name, name##High
#define INT4_FIELD(name) ivec4 name
#include "args.h"

// A kernel may have a variant that stores codes with a scale for each run, and one that multiplies those.
#ifndef QUANTIZING
#define QUANTIZING 0
#endif
#ifndef RESCALING
#define RESCALING 0
#endif

// Tiling.Constants gives the specialization constants.
#if THREADS == 0  // it depends on the device
#undef THREADS
layout(local_size_x_id = 0) in;
layout(constant_id = 1) const int THREADS = 256;
#else
layout(local_size_x = THREADS) in;
#endif
// Older versions of lavapipe compile a kernel again for each launch whose uniforms they can fold into it. For
// software drivers the arguments are therefore found through an index, which is always 0.
layout(constant_id = 2) const int SOFTWARE = 0;
layout(std140, binding = 0) uniform Launch { Args launches[2]; };
#define args launches[SOFTWARE != 0 ? gl_WorkGroupID.z : 0]
#ifdef SCRATCH_TYPE
shared SCRATCH_TYPE scratch[SCRATCH_SIZE];
#endif

#define FN
#define INT(x) int(x)
#define UINT(x) uint(x)
#define INDEX(x) int(x)
#define FLOAT(x) float(x)
#define POINTER(address) (address)
#define UNROLL [[unroll]]
#define ROLLED [[dont_unroll]]
#define PRECISE precise
#define THREAD int(gl_LocalInvocationIndex)
#define SYNC() barrier()
#define USING
#define PASS

// An axis may have only 65,535 groups, so they fill a rectangle.
#define GROUP int(gl_WorkGroupID.y * gl_NumWorkGroups.x + gl_WorkGroupID.x)
#define KERNEL void main() { if (GROUP >= args.groups) return;
#define END_KERNEL }

#define make4 vec4
#define make4u uvec4
#define make2u uvec2
#define bits_of floatBitsToUint
#define float_of uintBitsToFloat
#define fast_exp exp
float fast_divide(float a, float b) { return a / b; }

#if QUANTIZING  // the group reads what it has written
#define WRITTEN COHERENT
#else
#define WRITTEN
#endif
#define MEMORY(name, type, bytes) \
  layout(buffer_reference, std430, buffer_reference_align = bytes) WRITTEN buffer name { type at[]; }; \
  layout(buffer_reference, std430, buffer_reference_align = bytes) readonly buffer Const##name { type at[]; }
MEMORY(Shorts, uint16_t, 2);
MEMORY(Words, uint, 4);
MEMORY(Pairs, uvec2, 8);
MEMORY(Quads, uvec4, 16);

uint load16(Ptr p, Index at) { return uint(ConstShorts(p).at[uint(at) >> 1]); }
uint load32(Ptr p, Index at) { return ConstWords(p).at[uint(at) >> 2]; }
uvec2 load64(Ptr p, Index at) { return ConstPairs(p).at[uint(at) >> 3]; }
uvec4 load128(Ptr p, Index at) { return ConstQuads(p).at[uint(at) >> 4]; }
void store16(Ptr p, Index at, uint v) { Shorts(p).at[uint(at) >> 1] = uint16_t(v); }
void store32(Ptr p, Index at, uint v) { Words(p).at[uint(at) >> 2] = v; }
void store64(Ptr p, Index at, uvec2 v) { Pairs(p).at[uint(at) >> 3] = v; }
void store128(Ptr p, Index at, uvec4 v) { Quads(p).at[uint(at) >> 4] = v; }

// A byte goes by way of its word, which other threads may be changing too.
uint load8(Ptr p, Index at) {
  uint place = (p.x & 3u) + uint(at);
  return ConstWords(uvec2(p.x & ~3u, p.y)).at[place >> 2] >> (place & 3u) * 8u & 255u;
}

void store8(Ptr p, Index at, uint v) {
  uint place = (p.x & 3u) + uint(at);
  Words words = Words(uvec2(p.x & ~3u, p.y));
  atomicAnd(words.at[place >> 2], ~(255u << (place & 3u) * 8u));
  atomicOr(words.at[place >> 2], v << (place & 3u) * 8u);
}
