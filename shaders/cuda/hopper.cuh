// The instructions of compute capability 9.0: copies of whole boxes by the tensor memory accelerator (TMA), mbarriers
// that count their bytes, and wgmma, the asynchronous matmul of a warpgroup of four warps.
// Shared memory is addressed by byte offsets. Every box has rows of 128 bytes, swizzled in groups of eight.
#include "cuda/tensor_core.cuh"

struct __align__(64) TensorMap { char opaque[128]; };
struct Maps { TensorMap of[3]; };  // of args.src

#define WARPGROUP (THREAD >> 7)
#define HOPPER_KERNEL(...)                                                                \
  extern "C" __global__ void __VA_ARGS__ __launch_bounds__(THREADS, 1) NAME(const __grid_constant__ Args args, \
                                                                            const __grid_constant__ Maps maps)

FN void make_barrier(int barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(barrier)), "r"(arrivals));
}
FN void publish_barriers() { asm volatile("fence.mbarrier_init.release.cluster;\nfence.proxy.async;" ::: "memory"); }

// Waits for the end of a phase with the parity. A new barrier has just ended one of parity 1.
FN void await(int barrier, int parity) {
  uint done;
  do {
    asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
                 : "=r"(done) : "r"(shared_address(barrier)), "r"(parity) : "memory");
  } while (!done);
}

FN void arrive(int barrier) { asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(barrier)) : "memory"); }

FN void arrive_in_group(int barrier, int rank) {
  asm volatile("{ .reg .b32 a; mapa.shared::cluster.u32 a, %0, %1; mbarrier.arrive.shared::cluster.b64 _, [a]; }"
               ::"r"(shared_address(barrier)), "r"(rank) : "memory");
}

FN void arrive_expecting(int barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(barrier)), "r"(bytes) : "memory");
}

// The current stage of a pipeline, and the phase parity of that stage's barriers.
template <int Stages>
struct Ring {
  int stage = 0, parity = 0;
  __device__ void advance() {
    stage++;
    if (stage == Stages) stage = 0, parity ^= 1;
  }
};

FN void sync_cluster() { asm volatile("barrier.cluster.arrive;\nbarrier.cluster.wait;" ::: "memory"); }

FN void prefetch(const TensorMap &map) { asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory"); }

// Coordinates go innermost first. What lies outside the tensor arrives as zeros.
#define COPY_BOX(dimensions) "cp.async.bulk.tensor." #dimensions "d.shared::cluster.global.mbarrier::complete_tx::bytes"
#define BOX_OPERANDS "r"(shared_address(to)), "l"(&map), "r"(shared_address(barrier))
FN void copy_box(int to, const TensorMap &map, int barrier, int a, int b) {
  asm volatile(COPY_BOX(2) " [%0], [%1, {%3, %4}], [%2];" ::BOX_OPERANDS, "r"(a), "r"(b) : "memory");
}
FN void copy_box(int to, const TensorMap &map, int barrier, int a, int b, int c) {
  asm volatile(COPY_BOX(3) " [%0], [%1, {%3, %4, %5}], [%2];" ::BOX_OPERANDS, "r"(a), "r"(b), "r"(c) : "memory");
}
FN void copy_box(int to, const TensorMap &map, int barrier, int a, int b, int c, int d) {
  asm volatile(COPY_BOX(4) " [%0], [%1, {%3, %4, %5, %6}], [%2];" ::BOX_OPERANDS, "r"(a), "r"(b), "r"(c), "r"(d) : "memory");
}
FN void copy_box_to_both(int to, const TensorMap &map, int barrier, int a, int b) {
  asm volatile(COPY_BOX(2) ".multicast::cluster [%0], [%1, {%3, %4}], [%2], %5;"
               ::BOX_OPERANDS, "r"(a), "r"(b), "h"((unsigned short)3) : "memory");
}

// Stores four 8x8 matrices of 16-bit values; the reverse of load_matrices.
FN void store_matrices(int to, uint a, uint b, uint c, uint d) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};"
               ::"r"(shared_address(to)), "r"(a), "r"(b), "r"(c), "r"(d) : "memory");
}

// Describes an operand. One that is stored with the sum's axis outermost has its next 64 columns a box further on.
typedef unsigned long long Descriptor;
FN Descriptor describe(int offset, int box_bytes = 16) {
  return Descriptor(shared_address(offset) >> 4 & 0x3fff) | Descriptor(box_bytes >> 4) << 16 | Descriptor(1024 >> 4) << 32 | 1ull << 62;
}

FN void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
FN void wgmma_wait() { asm volatile("wgmma.commit_group.sync.aligned;\nwgmma.wait_group.sync.aligned 0;" ::: "memory"); }

// A warpgroup's sums are 64 rows, 16 for each warp, in blocks of eight columns that are laid out as for mma().
#if INTEGER_OPERANDS
struct Sums { int x, y, z, w; };
FN vec4 floats_of(Sums s) { return make4(FLOAT(s.x), FLOAT(s.y), FLOAT(s.z), FLOAT(s.w)); }
#define SUM(n) "+r"(sums[n].x), "+r"(sums[n].y), "+r"(sums[n].z), "+r"(sums[n].w)
#else
typedef vec4 Sums;
FN vec4 floats_of(Sums s) { return s; }
#define SUM(n) "+f"(sums[n].x), "+f"(sums[n].y), "+f"(sums[n].z), "+f"(sums[n].w)
#endif
#define SUMS_64(n) SUM(n), SUM(n + 1), SUM(n + 2), SUM(n + 3), SUM(n + 4), SUM(n + 5), SUM(n + 6), SUM(n + 7)
#define FIRST_32 \
  "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, " \
  "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define FIRST_40 FIRST_32 ", %32, %33, %34, %35, %36, %37, %38, %39"
#define FIRST_64 FIRST_40 ", %40, %41, %42, %43, %44, %45, %46, %47, " \
  "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define FIRST_80 FIRST_64 ", %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79"
#define FIRST_96 FIRST_80 ", %80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95"
#define FIRST_112 FIRST_96 ", %96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111"
#define FIRST_120 FIRST_112 ", %112, %113, %114, %115, %116, %117, %118, %119"
#define FIRST_128 FIRST_120 ", %120, %121, %122, %123, %124, %125, %126, %127"

// Keeps the compiler from moving arithmetic on sums across wgmma_fence and wgmma_wait.
template <int Across>
FN void pin(Sums (&sums)[Across]) {
  UNROLL for (int n = 0; n < Across; n++) asm volatile("" : SUM(n)::"memory");
}

// Starts a wgmma over 32 bytes of the depth. It is added to the sums, or replaces them.
#if INTEGER_OPERANDS
#define WGMMA(shape, operands, adds) \
  "{ .reg .pred p; setp.ne.b32 p, " adds ", 0; wgmma.mma_async.sync.aligned." shape "k32.s32.s8.s8 " operands ", p; }"
#elif FP8
#define WGMMA(shape, operands, adds) \
  "{ .reg .pred p; setp.ne.b32 p, " adds ", 0; wgmma.mma_async.sync.aligned." shape "k32.f32.e4m3.e4m3 " operands ", p, 1, 1; }"
#else
#define WGMMA(shape, operands, adds) \
  "{ .reg .pred p; setp.ne.b32 p, " adds ", 0; wgmma.mma_async.sync.aligned." shape "k16.f32.bf16.bf16 " operands ", p, 1, 1, 0, 0; }"
#endif
FN void wgmma_start(Sums (&sums)[32], Descriptor left, Descriptor right, int adds) {
  asm volatile(WGMMA("m64n256", "{" FIRST_128 "}, %128, %129", "%130")
               : SUMS_64(0), SUMS_64(8), SUMS_64(16), SUMS_64(24) : "l"(left), "l"(right), "r"(adds));
}
FN void wgmma_start(Sums (&sums)[30], Descriptor left, Descriptor right, int adds) {
  asm volatile(WGMMA("m64n240", "{" FIRST_120 "}, %120, %121", "%122")
               : SUMS_64(0), SUMS_64(8), SUMS_64(16), SUM(24), SUM(25), SUM(26), SUM(27), SUM(28), SUM(29)
               : "l"(left), "l"(right), "r"(adds));
}
FN void wgmma_start(Sums (&sums)[28], Descriptor left, Descriptor right, int adds) {
  asm volatile(WGMMA("m64n224", "{" FIRST_112 "}, %112, %113", "%114")
               : SUMS_64(0), SUMS_64(8), SUMS_64(16), SUM(24), SUM(25), SUM(26), SUM(27) : "l"(left), "l"(right), "r"(adds));
}
FN void wgmma_start(Sums (&sums)[24], Descriptor left, Descriptor right, int adds) {
  asm volatile(WGMMA("m64n192", "{" FIRST_96 "}, %96, %97", "%98")
               : SUMS_64(0), SUMS_64(8), SUMS_64(16) : "l"(left), "l"(right), "r"(adds));
}
FN void wgmma_start(Sums (&sums)[20], Descriptor left, Descriptor right, int adds) {
  asm volatile(WGMMA("m64n160", "{" FIRST_80 "}, %80, %81", "%82")
               : SUMS_64(0), SUMS_64(8), SUM(16), SUM(17), SUM(18), SUM(19) : "l"(left), "l"(right), "r"(adds));
}
FN void wgmma_start(Sums (&sums)[16], Descriptor left, Descriptor right, int adds) {
  asm volatile(WGMMA("m64n128", "{" FIRST_64 "}, %64, %65", "%66") : SUMS_64(0), SUMS_64(8) : "l"(left), "l"(right), "r"(adds));
}
FN void wgmma_start(Sums (&sums)[10], Descriptor left, Descriptor right, int adds) {
  asm volatile(WGMMA("m64n80", "{" FIRST_40 "}, %40, %41", "%42") : SUMS_64(0), SUM(8), SUM(9) : "l"(left), "l"(right), "r"(adds));
}
FN void wgmma_start(Sums (&sums)[8], Descriptor left, Descriptor right, int adds) {
  asm volatile(WGMMA("m64n64", "{" FIRST_32 "}, %32, %33", "%34") : SUMS_64(0) : "l"(left), "l"(right), "r"(adds));
}

#if !INTEGER_OPERANDS
// Adds the product of a left operand in registers, as mma() takes it, and 16 rows of a right one.
#define WGMMA_REGISTERS(shape, operands) "wgmma.mma_async.sync.aligned." shape "k16.f32.bf16.bf16 " operands ", 1, 1, 1, 1;"
#define REGISTER_OPERANDS "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "l"(right)
FN void wgmma_from_registers(vec4 (&sums)[16], const uint (&left)[4], Descriptor right) {
  asm volatile(WGMMA_REGISTERS("m64n128", "{" FIRST_64 "}, {%64, %65, %66, %67}, %68") : SUMS_64(0), SUMS_64(8) : REGISTER_OPERANDS);
}
FN void wgmma_from_registers(vec4 (&sums)[8], const uint (&left)[4], Descriptor right) {
  asm volatile(WGMMA_REGISTERS("m64n64", "{" FIRST_32 "}, {%32, %33, %34, %35}, %36") : SUMS_64(0) : REGISTER_OPERANDS);
}
#endif
