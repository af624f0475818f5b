// Element-wise ops and conversions that were not fused into another kernel's epilogue.
#define RESIDENT_GROUPS 4
#include "portable/epilogue.h"

FN Batch compute(USING Places p) { return read_batch(PASS args.src[0], args.src[0].data, p, args.cols); }

#include "portable/each_quad.h"
