// Resamples src[0] [depth, cols] along its rows with the taps in src[1]. See ggml.Tensor.Filter.
#include "portable/epilogue.h"

FN vec4 compute_quad(USING Index row, Index col) {
  Index start = row * args.down - args.lead;
  // The first input row at or after the start, which may lie before the input. The rest of the taps meet zeros.
  int bias = max(args.lead, 0);
  Index from = (start + bias * args.up + args.up - 1) / args.up - bias;
  vec4 sum = splat(0.0f);
  for (int k = INT(from * args.up - start); k < args.taps; k += args.up) {
    Index inside = from < 0 ? INDEX(0) : from < args.depth ? from : args.depth - 1;
    sum = sum + read4(PASS args.src[0], inside * args.cols + col, args.cols - col) * read1(POINTER(args.src[1].data), TYPE_F32, INDEX(k));
    from++;
  }
  return sum;
}

FN Batch compute(USING Places p) {
  Batch b = all_of(splat(0.0f));
  ONE_BY_ONE(b, p, compute_quad);
  return b;
}

#include "portable/each_quad.h"
