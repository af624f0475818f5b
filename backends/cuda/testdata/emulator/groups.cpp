// Runs the threads of a group as fibers, on x86-64.
#include <cstdio>
#include <deque>
#include <vector>

#include "emulator.h"

Position threadIdx, blockIdx;
char *shared_memory;

extern "C" void switch_stacks(void **save, void *resume);
asm(R"(.text
switch_stacks:
  push %rbx; push %rbp; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi); mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbp; pop %rbx
  ret)");

namespace {

struct Copy { int to; const char *from; int batch; };
enum State { Running, AtBarrier, Finished };

struct Fiber {
  alignas(16) void *stack[8192];
  void *top;
  State state;
  int exchanges, batches;
  std::deque<Copy> copies;
} fibers[256];

void *scheduler;
void (*body)();
unsigned words[2][32][8];  // one warp runs at a time, and a lane is at most one exchange ahead of another

Fiber &self() { return fibers[threadIdx.x]; }

void pause(State state) {
  self().state = state;
  switch_stacks(&self().top, scheduler);
}

void begin() {
  body();
  pause(Finished);
}

}  // namespace

void fault(const char *what) {
  fprintf(stderr, "CUDA emulator: %s in group %u, thread %u\n", what, blockIdx.x, threadIdx.x);
  _Exit(1);
}

void __syncthreads() { pause(AtBarrier); }

const unsigned (*exchange(const unsigned (&mine)[8]))[8] {
  auto warp = words[self().exchanges++ & 1];
  memcpy(warp[threadIdx.x & 31], mine, sizeof mine);
  pause(Running);
  return warp;
}

void mma_fragments(float *sum, const unsigned (&a)[4], unsigned b0, unsigned b1) {
  auto lanes = exchange({a[0], a[1], a[2], a[3], b0, b1});
  auto low = [](unsigned w) { return __uint_as_float(w << 16); };
  auto high = [](unsigned w) { return __uint_as_float(w & 0xffff0000); };
  for (int i = 0; i < 4; i++) {
    const int row = (threadIdx.x & 31) >> 2, col = (threadIdx.x & 3) * 2 + i % 2;
    for (int pair = 0; pair < 8; pair++) {
      unsigned x = lanes[4 * row + pair % 4][i / 2 + pair / 4 * 2], y = lanes[4 * col + pair % 4][4 + pair / 4];
      sum[i] += low(x) * low(y) + high(x) * high(y);
    }
  }
}

void copy_async(int to, const char *from, bool real) {
  if (to % 16 || (real && uintptr_t(from) % 16)) fault("misaligned cp.async");
  memset(shared_memory + to, 0xff, 16);  // it may also land at once, over what a slower warp still needs
  self().copies.push_back({to, real ? from : nullptr, self().batches});
}

void commit_copies() { self().batches++; }

void land_copies(int pending) {
  static const char zeros[16] = {};
  for (auto &copies = self().copies; !copies.empty() && copies[0].batch < self().batches - pending; copies.pop_front()) {
    memcpy(shared_memory + copies[0].to, copies[0].from ? copies[0].from : zeros, 16);
  }
}

// Each warp runs as far ahead of the others as barriers allow, which brings out races between warps.
void run_groups(unsigned groups, unsigned threads, size_t shared_bytes, void (*kernel)()) {
  body = kernel;
  std::vector<char> shared(shared_bytes + 1024);
  shared_memory = shared.data();
  for (blockIdx.x = 0; blockIdx.x < groups; blockIdx.x++) {
    memset(shared_memory, 0xff, shared.size());
    for (unsigned t = 0; t < threads; t++) {
      Fiber &f = fibers[t];
      void **end = f.stack + sizeof f.stack / sizeof *f.stack;
      end[-2] = (void *)begin;
      f.top = end - 8, f.state = Running, f.exchanges = f.batches = 0;
      f.copies.clear();
    }
    while (fibers[0].state != Finished) {
      for (unsigned warp = 0; warp < threads; warp += 32) {
        do {
          for (threadIdx.x = warp; threadIdx.x < warp + 32; threadIdx.x++) switch_stacks(&scheduler, self().top);
          for (unsigned t = warp; t < warp + 32; t++) {
            if (fibers[t].state != fibers[warp].state) fault("a warp diverges at a barrier");
          }
        } while (fibers[warp].state == Running);
        if (fibers[warp].state != fibers[0].state) fault("a warp misses a barrier");
      }
    }
    for (size_t i = shared_bytes; i < shared.size(); i++) {
      if (shared[i] != char(0xff)) fault("a write past the shared memory");
    }
  }
}
