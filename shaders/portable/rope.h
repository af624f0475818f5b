// Rotary position embeddings: rotates column j of each head with column j + cols/2. src: the heads, cosines, sines.
#define RESIDENT_GROUPS 3
#include "portable/epilogue.h"

FN float rope_value(USING Index row, Index col) {
  Index span = args.cols >> 1;
  bool first = col < span;
  Index angle = row / args.sharing * span + (first ? col : col - span);
  Index at = row * args.cols + col;
  Ptr x = POINTER(args.src[0].data);
  float partner = read1(x, args.src[0].type, first ? at + span : at - span) * read1(POINTER(args.src[2].data), args.src[2].type, angle);
  return read1(x, args.src[0].type, at) * read1(POINTER(args.src[1].data), args.src[1].type, angle) + (first ? -partner : partner);
}

FN vec4 rope_quad(USING Index row, Index col) {
  vec4 v = splat(0.0f);
  ROLLED for (int i = 0; i < 4; i++) v = make4(v.y, v.z, v.w, col + i < args.cols ? rope_value(PASS row, col + i) : 0.0f);
  return v;
}

FN Batch compute(USING Places p) {
  Batch b = all_of(splat(0.0f));
  if ((args.cols & 7) != 0 || args.sharing != 1) {  // a quad may then span both halves, or rows share their angles
    ONE_BY_ONE(b, p, rope_quad);
    return b;
  }
  Index span = args.cols >> 1;
  bool first = p.col < span;
  Places angles = p;
  Places partners = p;
  angles.col = first ? p.col : p.col - span;
  partners.col = first ? p.col + span : angles.col;
  ROLLED for (int term = 1; term <= 2; term++) {
    if (term == 2) p = partners;
    Batch x = read_batch(PASS args.src[0], args.src[0].data, p, args.cols);
    Batch factors = read_batch(PASS args.src[term], args.src[0].data, angles, span);
    EVERY(i) b.v[i] = b.v[i] + x.v[i] * factors.v[i] * (term == 2 && first ? -1.0f : 1.0f);
  }
  return b;
}

#include "portable/each_quad.h"
