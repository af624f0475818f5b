// Turns column j of each head with column j + cols/2. src: the heads, cosines, sines.
#include "portable/finish.h"

// The first `left` results from a column on, all of which lie in one half of the head.
FN vec4 turned(USING Index row, Index col, Index left) {
  Index span = args.cols >> 1;
  bool first = col < span;
  Index angle = (args.sharing == 1 ? row : row / args.sharing) * span + (first ? col : col - span);
  Index at = row * args.cols + col;
  vec4 partner = read4(PASS args.src[0], first ? at + span : at - span, left) * read4(PASS args.src[2], angle, left);
  return read4(PASS args.src[0], at, left) * read4(PASS args.src[1], angle, left) + partner * (first ? -1.0f : 1.0f);
}

FN vec4 compute(USING Index row, Index col) {
  if ((args.cols & 7) == 0) return turned(PASS row, col, 4);
  vec4 v = splat(0.0f);
  ROLLED for (int i = 0; i < 4; i++) v = make4(v.y, v.z, v.w, col + i < args.cols ? turned(PASS row, col + i, 1).x : 0.0f);
  return v;
}

#include "portable/each_quad.h"
