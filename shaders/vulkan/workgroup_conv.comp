// A convolution with strides of 1 in rows and columns, whose channels are whole slabs. A tile's rows are a patch of one
// frame, so what lies under a tap is a box of the input, which the driver pads with zeros.
#include "vulkan/workgroup.glsl"

#define WIDE 16  // the patch
#define HIGH (TILE_ROWS / WIDE)
#define Boxes(clamp) tensorLayoutNV<4, clamp>
#define BOXES(clamp)                                                                                                                    \
  setTensorLayoutStrideNV(setTensorLayoutDimensionNV(createTensorLayoutNV(4, clamp), size.x, size.y, size.z, channels),                 \
                          IN_CHUNKS(size.y * size.z * size.w, 8), IN_CHUNKS(size.z * size.w, 8), channels, 1)

// Multiplies slab i of the depth, and moves the tap on to the next without a branch.
#define MULTIPLY(inputs, weights, i) {                                                                                                  \
    ivec3 at = origin + tap.xyz * args.dilation.xyz;                                                                                    \
    Left(TILE_ROWS, SLAB) left;                                                                                                         \
    Right(SLAB, TILE_COLS) right;                                                                                                       \
    coopMatLoadTensorNV(left, Operand(args.src[0].data).at, 0,                                                                          \
                        sliceTensorLayoutNV(inputs, clamp(at.x, frames.x, frames.y), 1, at.y, HIGH, at.z, WIDE, tap.w * SLAB, SLAB));   \
    coopMatLoadTensorNV(right, Operand(args.src[1].data).at, 0, sliceTensorLayoutNV(weights, col, TILE_COLS, (i) * SLAB, SLAB), TRANSPOSED); \
    sums = coopMatMulAdd(left, right, sums);                                                                                            \
    bool carry = true;                                                                                                                  \
    UNROLL for (int axis = 3; axis >= 0; axis--) {                                                                                      \
      tap[axis] += int(carry);                                                                                                          \
      carry = tap[axis] == taps[axis];                                                                                                  \
      tap[axis] = carry ? 0 : tap[axis];                                                                                                \
    }                                                                                                                                   \
  }

// The patch starts at a frame, a row and a column of the result.
void convolve(ivec3 corner, int col) {
  ivec4 size = args.inputSize;
  uint channels = IN_CHUNKS(size.w, SLAB);
  ivec4 taps = ivec4(args.kernelSize.xyz, size.w / SLAB);
  ivec4 tap = ivec4(0);
  ivec3 origin = corner * args.stride.xyz - args.before.xyz;
  ivec2 frames = args.before.w != 0 ? ivec2(0, size.x - 1) : ivec2(-1, size.x);
  uint slabs = uint(args.depth) / SLAB;
  Sum(TILE_ROWS, TILE_COLS) sums = Sum(TILE_ROWS, TILE_COLS)(0.0f);

  uint done = 0;
#if INNER
  ivec3 end = origin + (taps.xyz - 1) * args.dilation.xyz + ivec3(1, HIGH, WIDE);
  bvec3 padded = bvec3(ivec3(lessThan(origin, ivec3(0))) | ivec3(greaterThan(end, size.xyz)));
  if (!(padded.x && args.before.w == 0) && !any(padded.yz) && col + TILE_COLS <= args.cols) {
    Boxes(ALL_INSIDE) inputs = BOXES(ALL_INSIDE);
    Layout(ALL_INSIDE) weights = OPERAND_LAYOUT(ALL_INSIDE, args.cols, args.depth, args.depth);
    ROLLED for (; done + RUN <= slabs; done += RUN) {
      UNROLL for (uint i = 0; i < RUN; i++) MULTIPLY(inputs, weights, done + i)
    }
  }
#endif
  Boxes(ZEROS_OUTSIDE) inputs = BOXES(ZEROS_OUTSIDE);
  Layout(ZEROS_OUTSIDE) weights = OPERAND_LAYOUT(ZEROS_OUTSIDE, args.cols, args.depth, args.depth);
#if OUTER
  ROLLED for (; done + RUN <= slabs; done += RUN) {
    UNROLL for (uint i = 0; i < RUN; i++) MULTIPLY(inputs, weights, done + i)
  }
#endif
  ROLLED for (; done < slabs; done++) MULTIPLY(inputs, weights, done)

  int width = args.outputSize.z;
  ivec2 rest = args.outputSize.yz - corner.yz;
  int first = (corner.x * args.outputSize.y + corner.y) * width + corner.z;
  tensorLayoutNV<3, ZEROS_OUTSIDE> result = createTensorLayoutNV(3, ZEROS_OUTSIDE);
  result = setTensorLayoutDimensionNV(result, rest.x, rest.y, IN_CHUNKS(args.cols - col, 8));
  result = setTensorLayoutStrideNV(result, IN_CHUNKS(width * args.cols, 8), IN_CHUNKS(args.cols, 8), 1);
  STORE_SUMS(sums, first * args.cols + col, sliceTensorLayoutNV(result, 0, HIGH, 0, WIDE, 0, TILE_COLS));
  if (args.epilogueOps == 0) return;
  SYNC_RESULT();
  ROLLED for (int item = THREAD; item < TILE_ROWS / BATCH * TILE_COLS / 4; item += THREADS) {
    int x = item / (TILE_COLS / 4) % WIDE;
    int y = item / (TILE_COLS / 4) / WIDE * BATCH;
    Places p = going_down(first + y * width + x, col + item % (TILE_COLS / 4) * 4, width);
    p.count = min(p.count, rest.x - y);
    if (p.count > 0 && x < rest.y) epilogue_in_place(p);
  }
}

// Where patches stick out of the frame they outnumber the groups, of which the first then take another.
KERNEL {
  int across = (args.cols + TILE_COLS - 1) / TILE_COLS;
  ivec2 patches = (args.outputSize.yz + ivec2(HIGH - 1, WIDE - 1)) / ivec2(HIGH, WIDE);
  ROLLED for (int tile = GROUP; tile < args.outputSize.x * patches.x * patches.y * across; tile += args.groups) {
    int number = tile / across;
    convolve(ivec3(number / patches.y / patches.x, number / patches.y % patches.x * HIGH, number % patches.y * WIDE), tile % across * TILE_COLS);
  }
  END_KERNEL
}
