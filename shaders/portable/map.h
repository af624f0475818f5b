// Element-wise work and conversions that no other kernel took on.
#define RESIDENT_GROUPS 4
#include "portable/finish.h"

FN Batch compute(USING Places p) { return read_batch(PASS args.src[0], args.src[0].data, p, args.cols); }

#include "portable/each_quad.h"
