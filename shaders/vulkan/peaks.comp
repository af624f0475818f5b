// Finds the largest magnitudes in BF16 operands, for the kernels that scale them into F16. PEAK_PARTS groups share
// src[i], whose rows have axes[i].size chunks of eight values, and axes[i].to chunks in all.
#define SCRATCH_TYPE uint
#define SCRATCH_SIZE 1
#include "prelude.h"

KERNEL {
  int operand = GROUP / PEAK_PARTS;
  Matrix m = args.src[operand];
  int across = args.axes[operand].size;
  uvec4 peak = uvec4(0);
  for (int chunk = GROUP % PEAK_PARTS * THREADS + THREAD; chunk < args.axes[operand].to; chunk += PEAK_PARTS * THREADS) {
    uvec4 pairs = load128(m.data, (chunk / across * m.stride + chunk % across * 8) * 2) & 0x7fff7fffu;
    peak = max(peak, max(pairs, pairs << 16));
  }
  if (THREAD == 0) scratch[0] = 0;
  SYNC();
  atomicMax(scratch[0], max(max(peak.x, peak.y), max(peak.z, peak.w)));
  SYNC();
  if (THREAD == 0) store32(args.peaks, GROUP * 4, scratch[0]);
  END_KERNEL
}
