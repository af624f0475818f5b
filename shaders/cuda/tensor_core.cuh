// What the mma.sync kernels share. Shared memory is addressed by byte offsets into the launch's dynamic allocation.
//
// With TURING a kernel keeps to the instructions of compute capability 7.5, which has neither cp.async nor BF16. Its
// operands are still BF16 in memory. Each is multiplied by scale_of() and becomes F16 on its way to shared memory.
#ifndef TURING
#define TURING 0
#endif
#ifndef QUANTIZING
#define QUANTIZING 0
#endif

#define LANE (THREAD & 31)
#define WARP (THREAD >> 5)

struct __align__(16) ivec4 { int x, y, z, w; };

#ifndef EMULATED  // the emulator has its own of each instruction
extern __shared__ __align__(1024) char shared_memory[];

FN uint shared_address(int offset) { return UINT(__cvta_generic_to_shared(shared_memory)) + offset; }

// Loads four 8x8 matrices of 16-bit values. Lane 8·m + r gives the offset of row r of matrix m.
FN void load_matrices(uint (&to)[4], int from) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3]) : "r"(shared_address(from)));
}
FN void load_transposed(uint (&to)[4], int from) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3]) : "r"(shared_address(from)));
}

FN float fast_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
FN float fast_tanh(float x) {
  asm("tanh.approx.f32 %0, %0;" : "+f"(x));
  return x;
}
FN float fast_reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

#if TURING
FN uint pack_f16(float low, float high) {
  uint both;
  asm("{ .reg .f16 a, b; cvt.rn.f16.f32 a, %1; cvt.rn.f16.f32 b, %2; mov.b32 %0, {a, b}; }" : "=r"(both) : "f"(low), "f"(high));
  return both;
}
FN void mma_m16n8k8(vec4 &sum, uint a0, uint a1, uint b) {
  asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
      : "+f"(sum.x), "+f"(sum.y), "+f"(sum.z), "+f"(sum.w) : "r"(a0), "r"(a1), "r"(b));
}
FN void mma_m8n8k16(int &sum0, int &sum1, uint a, uint b) {
  asm("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0, %1}, {%2}, {%3}, {%0, %1};" : "+r"(sum0), "+r"(sum1) : "r"(a), "r"(b));
}
#else
// Starts a copy of 16 bytes to shared memory, or of zeros, which reads nothing.
FN void copy_async(int to, const char *from, bool real) {
  asm volatile("{ .reg .pred zeros; setp.eq.u32 zeros, %2, 0; cp.async.cg.shared.global.L2::128B [%0], [%1], 16, zeros; }"
               ::"r"(shared_address(to)), "l"(from), "r"(UINT(real)));
}
FN void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }
template <int Pending>
FN void await_copies() { asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory"); }

FN void mma_m16n8k16(vec4 &sum, const uint (&a)[4], uint b0, uint b1) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sum.x), "+f"(sum.y), "+f"(sum.z), "+f"(sum.w) : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}
FN void mma_m16n8k32(ivec4 &sum, const uint (&a)[4], uint b0, uint b1) {
  asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+r"(sum.x), "+r"(sum.y), "+r"(sum.z), "+r"(sum.w) : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}
#endif
#endif

// mma() adds a matmul of 16 rows by 8 columns over 32 bytes of depth: of 16-bit values to a vec4, or of int8 to an ivec4.
// A lane holds columns 2·(lane % 4) and the next, of rows lane / 4 (x, y) and lane / 4 + 8 (z, w).
// pack_operands() makes two values into a register of a 16-bit operand.
#if TURING
FN void mma_chunk(vec4 &sum, uint upper, uint lower, uint b) { mma_m16n8k8(sum, upper, lower, b); }
FN void mma_chunk(ivec4 &sum, uint upper, uint lower, uint b) {
  mma_m8n8k16(sum.x, sum.y, upper, b);
  mma_m8n8k16(sum.z, sum.w, lower, b);
}
template <class Sum>
FN void mma(Sum &sum, const uint (&a)[4], uint b0, uint b1) {
  mma_chunk(sum, a[0], a[1], b0);
  mma_chunk(sum, a[2], a[3], b1);
}
FN uint pack_operands(float low, float high) { return pack_f16(low, high); }

// The power of two that brings the largest magnitude of src[operand] to between 2^14 and 2^15. It is at most 2^63, so
// that the product of two is finite. All lanes of a warp must call it.
FN float scale_of(USING int operand) {
  float largest = 0;
  UNROLL for (int i = 0; i < ABSMAX_PARTS; i += 32) {
    largest = max(largest, float_of(load32(POINTER(args.absMax), (operand * ABSMAX_PARTS + i + LANE) * 4)));
  }
  UNROLL for (int distance = 16; distance > 0; distance >>= 1) largest = max(largest, SHUFFLE_XOR(largest, distance));
  return float_of(min(268u - (bits_of(largest) >> 23), 190u) << 23);
}

// Makes BF16 values into those that mma() takes.
FN uint scaled(uint pair, float scale) { return pack_f16(float_of(pair << 16) * scale, float_of(pair & 0xffff0000u) * scale); }
FN uvec4 scaled(uvec4 v, float scale) { return make4u(scaled(v.x, scale), scaled(v.y, scale), scaled(v.z, scale), scaled(v.w, scale)); }
#else
FN void mma(vec4 &sum, const uint (&a)[4], uint b0, uint b1) { mma_m16n8k16(sum, a, b0, b1); }
FN void mma(ivec4 &sum, const uint (&a)[4], uint b0, uint b1) { mma_m16n8k32(sum, a, b0, b1); }
FN uint pack_operands(float low, float high) { return PACK_BF16(low, high); }
FN float scale_of(USING int) { return 1; }
FN uvec4 scaled(uvec4 v, float) { return v; }
#endif

// A chunk of 16 bytes, or of zeros, on its way to shared memory. It is there after start(), one of the two finishes,
// commit_copies() and await_copies(). cp.async may write it at the start; with TURING it waits in registers for the finish.
struct ChunkCopy {
#if TURING
  uvec4 held;
  __device__ __forceinline__ void start(int, const char *from, bool real) { held = real ? load128((Ptr)from, 0) : uvec4{}; }
  __device__ __forceinline__ void finish(int to) const { *(uvec4 *)(shared_memory + to) = held; }
  __device__ __forceinline__ void finish_scaled(int to, float scale) const { *(uvec4 *)(shared_memory + to) = scaled(held, scale); }
#else
  __device__ __forceinline__ void start(int to, const char *from, bool real) { copy_async(to, from, real); }
  __device__ __forceinline__ void finish(int) const {}
  __device__ __forceinline__ void finish_scaled(int, float) const {}
#endif
};
#if TURING
FN void commit_copies() {}
template <int Pending>
FN void await_copies() {}
#endif

// The offset of a 16-byte chunk in a tile whose rows have Width 16-bit values: 32, or a multiple of 64. Eight rows'
// chunks fall in distinct banks.
template <int Width>
FN int swizzled(int row, int chunk) { return row * Width * 2 + (chunk ^ (Width == 32 ? row >> 1 & 3 : row & 7)) * 16; }

// The chunk that this lane names to load 16 rows by 16 columns: as the left operand or, transposed, as two
// right operands; and as two right operands that are stored with the sum's axis innermost.
template <int Width>
FN int left_chunk(int row, int chunk) { return swizzled<Width>(row + (LANE & 15), chunk + (LANE >> 4)); }
template <int Width>
FN int right_chunk(int row, int chunk) { return swizzled<Width>(row + (LANE & 7) + (LANE >> 4) * 8, chunk + (LANE >> 3 & 1)); }

// Sends a warp's sums [Down · 16, Across · 8] to run_epilogue() in whole runs of columns, by way of shared memory, which
// the group must be done with. The rows are first, first + pitch and so on.
template <int Down, int Across>
FN void epilogue_warp(USING vec4 (&sums)[Down][Across], Index first, int pitch, int first_col) {
  constexpr int Width = Across * 8 + 8, Bands = 16 / BATCH;
  float *staged = (float *)shared_memory + WARP * 16 * Width;
  ROLLED for (int m = 0; m < Down; m++) {
    UNROLL for (int n = 0; n < Across; n++) {
      float *at = staged + (LANE >> 2) * Width + n * 8 + (LANE & 3) * 2;
      *(float2 *)at = float2{sums[0][n].x, sums[0][n].y};
      *(float2 *)(at + 8 * Width) = float2{sums[0][n].z, sums[0][n].w};
      UNROLL for (int i = 1; i < Down; i++) sums[i - 1][n] = sums[i][n];  // a variable index would leave registers
    }
    __syncwarp();
    ROLLED for (int item = LANE; item < Bands * Across * 2; item += 32) {
      const int r = item / (Across * 2), c = item % (Across * 2) * 4;
      Batch b;
      EVERY(i) b.v[i] = *(vec4 *)(staged + (r + i * Bands) * Width + c);
      const Places p = going_down(PASS first + INDEX(m * 16 + r) * pitch, first_col + c, Bands * pitch);
      if (p.count > 0) run_epilogue(PASS p, b);
    }
    __syncwarp();
  }
}
