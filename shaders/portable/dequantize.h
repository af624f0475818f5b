// Dequantizes rows of src[0], a table of any stored type, in the order of the index in src[1] if it has one.
// With RARE it takes the types of rare_blocks.h, and without it all others, so that neither kernel pays for both.
#define RESIDENT_GROUPS 4
#include "portable/epilogue.h"
#include "portable/stored.h"

FN vec4 compute_quad(USING Index row, Index col) {
  Matrix table = args.src[0];
  if (table.lookup != 0) row = look_up(POINTER(args.src[1].data), row, table.lookup) - args.lead;
  if (row < 0 || row >= args.depth) return splat(0.0f);  // it is in another part of the table
  Index at = row * table.stride + col;
#if RARE
  return rare_block(POINTER(table.data), POINTER(args.src[2].data), table.type, at);
#else
  return stored_quad(PASS table, at, args.cols - col);
#endif
}

// The types that most of a model has get their own code, whose loads overlap. Missing quads repeat the first.
#define AT(i) (first + (i < p.count ? i * args.cols : 0))
#define ALL_AT_ONCE(type) EVERY(i) b.v[i] = large_block(data, type, AT(i) >> 8, INT(p.col & 255))

FN Batch compute(USING Places p) {
  Batch b = all_of(splat(0.0f));
#if RARE
  ONE_BY_ONE(b, p, compute_quad);
#else
  Ptr data = POINTER(args.src[0].data);
  int type = args.src[0].lookup == 0 && args.src[0].aligned != 0 ? args.src[0].type : NO_OPERAND;
  Index first = p.row * args.cols + p.col;
  if (type == TYPE_Q4_K) ALL_AT_ONCE(TYPE_Q4_K);
  else if (type == TYPE_Q5_K) ALL_AT_ONCE(TYPE_Q5_K);
  else if (type == TYPE_Q6_K) ALL_AT_ONCE(TYPE_Q6_K);
  else if (type == TYPE_F8_E4M3) EVERY(i) b.v[i] = from_bytes(TYPE_F8_E4M3, load32(data, AT(i)));
  else if (type == TYPE_I8) EVERY(i) b.v[i] = from_bytes(TYPE_I8, load32(data, AT(i)));
  else if (type == TYPE_F4_E2M1) EVERY(i) b.v[i] = from_nibbles(load16(data, AT(i) >> 1));
  else ONE_BY_ONE(b, p, compute_quad);
#endif
  return b;
}

#include "portable/each_quad.h"
