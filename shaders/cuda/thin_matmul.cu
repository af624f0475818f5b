// src[0] [rows, depth] times the transpose of src[1] [cols, depth], when one of them has so few rows that reading the
// other is all of the cost. Eight warps share the depth of a 32x32 tile, and load their operands straight into
// registers: a sum may take its terms in any order, so a lane's eight neighbors serve two matmuls.
#define BATCH 1
#define RESIDENT_GROUPS (TURING ? 1 : 2)  // converting to F16 takes registers
#include "portable/epilogue.h"
#include "cuda/tensor_core.cuh"

constexpr int Warps = THREADS / 32;

KERNEL {
  const int across = INT((args.cols + 31) / 32), col = GROUP % across * 32, depth = INT(args.depth);
  const Index row = INDEX(GROUP / across) * 32;
  Ptr inputs[4], weights[4];
  UNROLL for (int i = 0; i < 4; i++) {
    inputs[i] = POINTER(args.src[0].data) + min(row + i * 8 + (LANE >> 2), args.rows - 1) * args.src[0].stride * 2;
    weights[i] = POINTER(args.src[1].data) + min(INDEX(col + i * 8 + (LANE >> 2)), args.cols - 1) * depth * 2;
  }
  const float input_scale = scale_of(PASS 0), weight_scale = scale_of(PASS 1);
  vec4 sums[2][4] = {};
  ROLLED for (int start = WARP * 64; start < depth; start += Warps * 64) {
    uvec4 x[2][4] = {}, w[2][4] = {};
    UNROLL for (int half = 0; half < 2; half++) {
      const int k = start + half * 32 + (LANE & 3) * 8;
      if (k < depth) UNROLL for (int i = 0; i < 4; i++) x[half][i] = load128(inputs[i], k * 2), w[half][i] = load128(weights[i], k * 2);
    }
    UNROLL for (int half = 0; half < 2; half++) UNROLL for (int i = 0; i < 4; i++) {
      x[half][i] = scaled(x[half][i], input_scale), w[half][i] = scaled(w[half][i], weight_scale);
    }
    UNROLL for (int half = 0; half < 2; half++) UNROLL for (int m = 0; m < 2; m++) {
      const uvec4 upper = x[half][2 * m], lower = x[half][2 * m + 1];
      const uint early[4] = {upper.x, lower.x, upper.y, lower.y}, late[4] = {upper.z, lower.z, upper.w, lower.w};
      UNROLL for (int n = 0; n < 4; n++) {
        mma(sums[m][n], early, w[half][n].x, w[half][n].y);
        mma(sums[m][n], late, w[half][n].z, w[half][n].w);
      }
    }
  }

  float *tiles = (float *)shared_memory;  // one for each warp
  UNROLL for (int m = 0; m < 2; m++) UNROLL for (int n = 0; n < 4; n++) {
    float *at = tiles + (WARP * 32 + m * 16 + (LANE >> 2)) * 32 + n * 8 + (LANE & 3) * 2;
    *(float2 *)at = float2{sums[m][n].x, sums[m][n].y};
    *(float2 *)(at + 8 * 32) = float2{sums[m][n].z, sums[m][n].w};
  }
  SYNC();
  Batch total = all_of(splat(0));
  UNROLL for (int warp = 0; warp < Warps; warp++) total.v[0] = total.v[0] + ((vec4 *)tiles)[warp * THREADS + THREAD];
  total.v[0] = total.v[0] * (1 / (input_scale * weight_scale));
  const Places p = going_down(PASS row + (THREAD >> 3), col + (THREAD & 7) * 4, 1);
  if (p.count > 0) run_epilogue(PASS p, total);
  END_KERNEL
}
