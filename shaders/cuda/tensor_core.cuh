// The instructions of compute capability 8.0 that the tensor-core kernels use. Shared memory is addressed by
// byte offsets into the launch's dynamic allocation.
#ifndef EMULATED
extern __shared__ __align__(1024) char shared_memory[];

FN uint shared_address(int offset) { return UINT(__cvta_generic_to_shared(shared_memory)) + offset; }

// Starts a copy of 16 bytes to shared memory, or of zeros, which reads nothing.
FN void copy_async(int to, const char *from, bool real) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)), "l"(from), "r"(real ? 16 : 0));
}
FN void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }
template <int Pending>
FN void await_copies() { asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory"); }

// Loads four 8x8 matrices of 16-bit values. Lane 8·m + r gives the offset of row r of matrix m.
FN void load_matrices(uint (&to)[4], int from) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3]) : "r"(shared_address(from)));
}
FN void load_transposed(uint (&to)[4], int from) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3]) : "r"(shared_address(from)));
}

// Adds a 16x16 by 16x8 matmul of BF16. A lane holds columns 2·(lane % 4) and the next, of rows lane / 4 (x, y)
// and lane / 4 + 8 (z, w).
FN void mma(vec4 &sum, const uint (&a)[4], uint b0, uint b1) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sum.x), "+f"(sum.y), "+f"(sum.z), "+f"(sum.w) : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

FN float fast_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
#endif

#define LANE (THREAD & 31)
#define WARP (THREAD >> 5)

// The offset of a 16-byte chunk in a tile whose rows have Width values. Eight rows' chunks fall in distinct banks.
template <int Width>
FN int swizzled(int row, int chunk) { return row * Width * 2 + (chunk ^ (row & 7)) * 16; }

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
