// Every data move: repeat, pad, join, permute. It moves bits, in units of 1, 2, 4 or 16 bytes, and knows no type.
#include "prelude.h"

KERNEL {
  Ptr dst = POINTER(args.dst.data);
  Ptr src = POINTER(args.src[0].data);
  ROLLED for (int i = 0; i < QUADS_PER_THREAD; i++) {
    Index rest = (INDEX(GROUP) * QUADS_PER_THREAD + i) * THREADS + THREAD;
    if (rest >= args.cols) break;
    Index to = 0;
    Index from = args.depth;
    ROLLED for (int axis = 0; axis < MAX_RANK && rest > 0; axis++) {
      Index outer = rest < args.axes[axis].size ? INDEX(0) : rest / args.axes[axis].size;
      Index at = rest - outer * args.axes[axis].size;
      to += at * args.axes[axis].to;
      from += at * args.axes[axis].from;
      rest = outer;
    }
    if (args.unit == 16) store128(dst, to * 16, load128(src, from * 16));
    else if (args.unit == 4) store32(dst, to * 4, load32(src, from * 4));
    else if (args.unit == 2) store16(dst, to * 2, load16(src, from * 2));
    else store8(dst, to, load8(src, from));
  }
  END_KERNEL
}
