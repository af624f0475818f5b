// Reads and writes a batch of quads, a quad being four consecutive columns. The batch's memory accesses overlap, and
// the branches on an operand's type and layout are taken once for all of it.
#include "portable/memory.h"

#ifndef BATCH
#define BATCH 4
#endif
#define EVERY(i) UNROLL for (int i = 0; i < BATCH; i++)

STRUCT(Batch) { vec4 v[BATCH]; };

// Quad i lies at row + i·down and col + i·across, which is a multiple of four. The first `count` exist.
STRUCT(Places) {
  Index row, col;
  int down, across, count;
};

FN Places going_down(USING Index row, Index col, int down) {
  Places p;
  p.row = row;
  p.col = col;
  p.down = down;
  p.across = 0;
  p.count = 0;
  EVERY(i) p.count += row + i * down < args.rows && col < args.cols ? 1 : 0;
  return p;
}

// Drops the first quad and appends another. Slow paths loop over a batch this way, because a variable index would
// move it out of registers.
FN Batch shifted(Batch b, vec4 last) {
  UNROLL for (int i = 1; i < BATCH; i++) b.v[i - 1] = b.v[i];
  b.v[BATCH - 1] = last;
  return b;
}

// Sets b to what f(row, col) gives at places that go down from row to row.
#define ONE_BY_ONE(b, p, f) ROLLED for (int n = 0; n < BATCH; n++) b = shifted(b, n < p.count ? f(PASS p.row + n, p.col) : b.v[0])

FN Batch all_of(vec4 v) {
  Batch b;
  EVERY(i) b.v[i] = v;
  return b;
}

// Reads an operand that is `width` columns wide, through the index if it is looked up. Missing quads repeat the first.
FN Batch read_batch(USING Matrix m, Address index, Places p, Index width) {
  Ptr data = POINTER(m.data);
  Index at[BATCH];
  if (m.lookup != 0) {
    EVERY(i) at[i] = look_up(POINTER(index), p.row + (i < p.count ? i * p.down : 0), m.lookup) * m.stride;
    EVERY(i) at[i] += (p.col + (i < p.count ? i * p.across : 0)) * m.colStride;
  } else {
    Index first = p.row * m.stride + p.col * m.colStride;
    Index pitch = p.down * m.stride + p.across * m.colStride;
    if (pitch == 0) return all_of(read_operand(PASS m, first, width - p.col));
    EVERY(i) at[i] = i < p.count ? first + i * pitch : first;
  }
  Batch b = all_of(splat(0.0f));
  if (m.colStride == 0 && m.type == TYPE_F32) {
    EVERY(i) b.v[i] = splat(float_of(load32(data, at[i] * 4)));
  } else if (m.colStride != 0 && m.aligned != 0 && m.type == TYPE_F32) {
    EVERY(i) b.v[i] = from_f32s(load128(data, at[i] * 4));
  } else if (m.colStride != 0 && m.aligned != 0 && m.type == TYPE_BF16) {
    EVERY(i) b.v[i] = from_bf16s(load64(data, at[i] * 2));
  } else {
    ROLLED for (int n = 0; n < BATCH; n++) {
      b = shifted(b, read_operand(PASS m, at[0], width - p.col - (n < p.count ? n * p.across : 0)));
      UNROLL for (int i = 1; i < BATCH; i++) at[i - 1] = at[i];
    }
  }
  return b;
}

FN void write_batch(USING Places p, Batch b) {
  Ptr data = POINTER(args.dst.data);
  Index at = p.row * args.dst.stride + p.col;
  Index pitch = p.down * args.dst.stride + p.across;
  if (args.dst.aligned != 0 && args.dst.type == TYPE_F32) {
    EVERY(i) if (i < p.count) store128(data, (at + i * pitch) * 4, to_f32s(b.v[i]));
  } else if (args.dst.aligned != 0 && args.dst.type == TYPE_BF16) {
    EVERY(i) if (i < p.count) store64(data, (at + i * pitch) * 2, to_bf16s(b.v[i]));
  } else {
    ROLLED for (int n = 0; n < p.count; n++) {
      write4(PASS args.dst, at + n * pitch, args.cols - p.col - n * p.across, b.v[0]);
      b = shifted(b, b.v[0]);
    }
  }
}
