// Element-wise work and conversions that no other kernel took on.
#include "portable/finish.h"

FN vec4 compute(USING Index row, Index col) { return read_operand(PASS args.src[0], row, col); }

#include "portable/each_quad.h"
