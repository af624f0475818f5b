// A mock for libcuda with one card of compute capability 8.6, whose kernels are linked into this library.
#include <dlfcn.h>

#include <cstdio>
#include <map>
#include <mutex>

#include "emulator.h"

void run_groups(unsigned groups, unsigned threads, size_t shared_bytes, void (*kernel)());

namespace {

enum { Success = 0, InvalidValue = 1, OutOfMemory = 2, InvalidContext = 201, NotFound = 500 };
constexpr size_t Memory = size_t(2) << 30;

struct Args { char bytes[ARGS_BYTES]; };
using Kernel = void (*)(Args);

thread_local void *context;
std::mutex lock;
std::map<char *, size_t> allocations;
std::map<Kernel, unsigned> shared_limits;
size_t used;

int copy(void *to, const void *from, size_t size, char *device) {
  if (!context) return InvalidContext;
  std::lock_guard<std::mutex> held(lock);
  auto after = allocations.upper_bound(device);
  if (after == allocations.begin() || (--after, device + size > after->first + after->second)) return InvalidValue;
  memcpy(to, from, size);
  return Success;
}

}  // namespace

#define API(name, params, ...) extern "C" int name params { __VA_ARGS__; return Success; }
#define IN_CONTEXT(name, params, ...) API(name, params, if (!context) return InvalidContext; __VA_ARGS__)

API(cuInit, (unsigned))
API(cuDriverGetVersion, (int *version), *version = 12000)
API(cuGetErrorString, (int, const char **text), *text = "emulated error")
API(cuDeviceGetCount, (int *count), *count = 1)
API(cuDeviceGet, (int *device, int ordinal), *device = ordinal)
API(cuDeviceGetName, (char *name, int size, int), snprintf(name, size, "CUDA emulator"))
API(cuDeviceTotalMem_v2, (size_t *size, int), *size = Memory)
API(cuDeviceGetAttribute, (int *value, int which, int), *value = which == 75 ? 8 : which == 76 ? 6 : which == 16 ? 8 : -1)
API(cuDevicePrimaryCtxRetain, (void **made, int), *made = &used)
API(cuDevicePrimaryCtxRelease_v2, (int))
API(cuCtxSetCurrent, (void *current), context = current)
IN_CONTEXT(cuStreamCreateWithPriority, (void **stream, unsigned, int), *stream = &used)
IN_CONTEXT(cuStreamWaitEvent, (void *, void *, unsigned))
IN_CONTEXT(cuEventCreate, (void **event, unsigned), *event = &used)
IN_CONTEXT(cuEventRecord, (void *, void *))
IN_CONTEXT(cuEventDestroy_v2, (void *))
IN_CONTEXT(cuStreamDestroy_v2, (void *))
IN_CONTEXT(cuStreamSynchronize, (void *))
IN_CONTEXT(cuMemGetInfo_v2, (size_t *free, size_t *total), *free = Memory - used, *total = Memory)
IN_CONTEXT(cuMemHostAlloc, (void **memory, size_t size, unsigned), *memory = malloc(size))
IN_CONTEXT(cuMemFreeHost, (void *memory), free(memory))
IN_CONTEXT(cuMemAlloc_v2, (char **memory, size_t size),
  if (used + size > Memory) return OutOfMemory;
  *memory = (char *)aligned_alloc(256, size), used += allocations[*memory] = size)
IN_CONTEXT(cuMemFree_v2, (char *memory), used -= allocations.at(memory), allocations.erase(memory), free(memory))
API(cuMemcpyHtoDAsync_v2, (char *to, const void *from, size_t size, void *), return copy(to, from, size, to))
API(cuMemcpyDtoHAsync_v2, (void *to, char *from, size_t size, void *), return copy(to, from, size, from))
IN_CONTEXT(cuModuleLoadData, (void **module, const void *image),
  Dl_info self;
  if (memcmp(image, "\177ELF", 4) || !dladdr(&used, &self)) return InvalidValue;
  *module = dlopen(self.dli_fname, RTLD_NOW))
IN_CONTEXT(cuModuleUnload, (void *))
IN_CONTEXT(cuModuleGetFunction, (void **function, void *module, const char *name),
  if (!(*function = dlsym(module, name))) return NotFound)
IN_CONTEXT(cuFuncSetAttribute, (Kernel function, int which, int value),
  if (which != 8 || value > 99 << 10) return InvalidValue;
  shared_limits[function] = value)
IN_CONTEXT(cuLaunchKernel, (Kernel function, unsigned groups, unsigned, unsigned, unsigned threads, unsigned, unsigned,
                            unsigned shared, void *, Args **params, void **),
  if (groups == 0 || shared > max(48u << 10, shared_limits[function])) return InvalidValue;
  static Kernel kernel;
  static Args *args;
  kernel = function, args = params[0];
  run_groups(groups, threads, shared, [] { kernel(*args); }))
