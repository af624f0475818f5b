// Rotary position embeddings: rotates column j of each head with column j + cols/2, or if args.causal column 2j
// with 2j + 1. src: the heads, cosines, sines.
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

// A quad has two pairs, or at the end of a head perhaps one.
FN vec4 interleaved_quad(USING Index row, Index col) {
  Index angle = (INDEX(UINT(row) / UINT(args.sharing)) * args.cols + col) >> 1;
  Index next = col + 2 < args.cols ? angle + 1 : angle;
  vec4 x = read4(PASS args.src[0], row * args.cols + col, args.cols - col);
  float c0 = read1(POINTER(args.src[1].data), args.src[1].type, angle), c1 = read1(POINTER(args.src[1].data), args.src[1].type, next);
  float s0 = read1(POINTER(args.src[2].data), args.src[2].type, angle), s1 = read1(POINTER(args.src[2].data), args.src[2].type, next);
  return make4(x.x * c0 - x.y * s0, x.y * c0 + x.x * s0, x.z * c1 - x.w * s1, x.w * c1 + x.z * s1);
}

FN Batch compute(USING Places p) {
  Batch b = all_of(splat(0.0f));
  if (args.causal != 0) {
    ONE_BY_ONE(b, p, interleaved_quad);
    return b;
  }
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
