// Finds the largest finite magnitudes in BF16 operands, for scale_of() in tensor_core.cuh. ABSMAX_PARTS groups share
// src[i], whose rows have axes[i].size chunks of eight values, and axes[i].to chunks in all.
#define SCRATCH_TYPE float
#define SCRATCH_SIZE (THREADS / 32)
#include "portable/memory.h"

// An infinity or a NaN spoils only the results that it is part of, so it must not set the scale of the others.
FN float larger_finite(float largest, uint bits) {
  const float size = float_of(bits & 0x7fff0000u);
  return size > largest && size < 3.4e38f ? size : largest;
}

KERNEL {
  constexpr int Step = ABSMAX_PARTS * THREADS, Together = 4;
  const int operand = GROUP / ABSMAX_PARTS, first = GROUP % ABSMAX_PARTS * THREADS + THREAD;
  const Ptr data = POINTER(args.src[operand].data);
  const Index stride = args.src[operand].stride, chunks = args.axes[operand].to;
  const int across = INT(args.axes[operand].size), rows_on = Step / across, chunks_on = Step % across;
  Index row = first / across;
  int chunk = first % across;
  float largest = 0;
  ROLLED for (Index done = first; done < chunks; done += Together * Step) {
    uvec4 v[Together] = {};
    UNROLL for (int i = 0; i < Together; i++) {
      if (done + i * Step < chunks) v[i] = load128(data, (row * stride + INDEX(chunk) * 8) * 2);
      row += rows_on, chunk += chunks_on;
      if (chunk >= across) row++, chunk -= across;
    }
    UNROLL for (int i = 0; i < Together; i++) {
      const uint pairs[4] = {v[i].x, v[i].y, v[i].z, v[i].w};
      UNROLL for (int j = 0; j < 4; j++) largest = larger_finite(larger_finite(largest, pairs[j]), pairs[j] << 16);
    }
  }
  UNROLL for (int distance = 16; distance > 0; distance >>= 1) largest = max(largest, SHUFFLE_XOR(largest, distance));
  scratch[THREAD >> 5] = largest;
  SYNC();
  UNROLL for (int warp = 0; warp < SCRATCH_SIZE; warp++) largest = max(largest, scratch[warp]);
  if (THREAD == 0) store32(POINTER(args.absMax), GROUP * 4, bits_of(largest));
  END_KERNEL
}
