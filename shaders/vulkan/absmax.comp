// Finds the largest magnitudes in BF16 operands, for the kernels that scale them into F16. ABSMAX_PARTS groups share
// src[i], whose rows have axes[i].size chunks of eight values, and axes[i].to chunks in all. Infinities and NaNs
// do not count: they survive any scale, and theirs would flush all other rows to zero.
#define SCRATCH_TYPE uint
#define SCRATCH_SIZE 1
#include "prelude.h"

uvec4 finite(uvec4 magnitudes) { return mix(uvec4(0), magnitudes, lessThan(magnitudes, uvec4(0x7f800000u))); }

KERNEL {
  int operand = GROUP / ABSMAX_PARTS;
  Matrix m = args.src[operand];
  int across = args.axes[operand].size;
  uvec4 largest = uvec4(0);
  for (int chunk = GROUP % ABSMAX_PARTS * THREADS + THREAD; chunk < args.axes[operand].to; chunk += ABSMAX_PARTS * THREADS) {
    uvec4 pairs = load128(m.data, (chunk / across * m.stride + chunk % across * 8) * 2) & 0x7fff7fffu;
    largest = max(largest, max(finite(pairs), finite(pairs << 16)));
  }
  if (THREAD == 0) scratch[0] = 0;
  SYNC();
  atomicMax(scratch[0], max(max(largest.x, largest.y), max(largest.z, largest.w)));
  SYNC();
  if (THREAD == 0) store32(args.absMax, GROUP * 4, scratch[0]);
  END_KERNEL
}
