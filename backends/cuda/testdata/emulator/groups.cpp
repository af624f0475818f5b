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
} fibers[1024];

void *scheduler;
void (*body)();
alignas(16) unsigned words[2][8][32];  // one warp runs at a time, and a lane is at most one exchange ahead of another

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

const unsigned (*exchange(const unsigned (&mine)[8]))[32] {
  auto warp = words[self().exchanges++ & 1];
  for (int i = 0; i < 8; i++) warp[i][threadIdx.x & 31] = mine[i];
  pause(Running);
  return warp;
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
