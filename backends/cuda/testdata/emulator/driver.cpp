// A mock for libcuda with one card, which become() describes. Its kernels are linked into this library.
#include <dlfcn.h>

#include <cstdio>
#include <map>
#include <mutex>

#include "emulator.h"

void run_groups(unsigned groups, unsigned threads, size_t shared_bytes, void (*kernel)());

namespace {

enum { Success = 0, InvalidValue = 1, OutOfMemory = 2, InvalidContext = 201, NoBinaryForGPU = 209, UnsupportedPTXVersion = 222 };

struct Args { char bytes[ARGS_BYTES]; };
using Kernel = void (*)(Args);

// See profile in profiles_test.go.
struct Profile {
  int64_t major, minor, driver, shared_kib;
  size_t memory, taken;
  bool integrated, tegra, refuses_machine_code, pages;
} card;

thread_local void *context;
std::mutex lock;
std::map<char *, size_t> allocations;
std::map<Kernel, unsigned> shared_limits;
size_t used;
int carveout;  // the last that was asked for, in percent

int copy(void *to, const void *from, size_t size, char *device) {
  if (!context) return InvalidContext;
  std::lock_guard<std::mutex> held(lock);
  auto after = allocations.upper_bound(device);
  if (after == allocations.begin() || (--after, device + size > after->first + after->second)) return InvalidValue;
  memcpy(to, from, size);
  return Success;
}

int attribute(int which) {
  switch (which) {
    case 16: return 8;  // SMs, few enough for small cases to take the large tiles
    case 18: return card.integrated;
    case 75: return card.major;
    case 76: return card.minor;
    case 81: return card.shared_kib << 10;
  }
  fault("an unknown attribute");
}

// From compute capability 8.0 on, the driver keeps 1 KiB for each group.
int most_shared_bytes() { return (card.shared_kib - (card.major >= 8)) << 10; }

// Machine code runs from its own minor version on, but on Tegra on no other. PTX runs from its target on, if the driver
// knows its version: CUDA 12.n has PTX 8.n, but for 12.6 to 12.9, which have 8.5 to 8.8.
int check_image(const char *image) {
  const int capability = card.major * 10 + card.minor;
  if (memcmp(image, "\177ELF", 4) == 0) {
    const int abi = image[8], target = uint8_t(image[abi < 8 ? 48 : 49]);  // in e_flags
    const bool runs = card.tegra ? target == capability : target / 10 == card.major && target <= capability;
    return runs && !card.refuses_machine_code ? Success : NoBinaryForGPU;
  }
  int major, minor, target;
  const char *header = strstr(image, ".version");
  if (!header || sscanf(header, ".version %d.%d .target sm_%d", &major, &minor, &target) != 3) return InvalidValue;
  const int oldest_driver = (major + 4) * 1000 + (major == 8 && minor > 5 ? minor + 1 : minor) * 10;
  return card.driver < oldest_driver ? UnsupportedPTXVersion : target > capability ? NoBinaryForGPU : Success;
}

void no_kernel(Args) { fault("a launch of a kernel that is not linked"); }

}  // namespace

extern "C" void become(const Profile *profile) { card = *profile, carveout = 0; }
extern "C" int last_carveout() { return carveout; }

#define API(name, params, ...) extern "C" int name params { __VA_ARGS__; return Success; }
#define IN_CONTEXT(name, params, ...) API(name, params, if (!context) return InvalidContext; __VA_ARGS__)

API(cuInit, (unsigned))
API(cuDriverGetVersion, (int *version), *version = card.driver)
API(cuGetErrorString, (int, const char **text), *text = "emulated error")
API(cuDeviceGetCount, (int *count), *count = 1)
API(cuDeviceGet, (int *device, int ordinal), *device = ordinal)
API(cuDeviceGetName, (char *name, int size, int), snprintf(name, size, "CUDA emulator"))
API(cuDeviceTotalMem_v2, (size_t *size, int), *size = card.memory)
API(cuDeviceGetAttribute, (int *value, int which, int), *value = attribute(which))
API(cuDevicePrimaryCtxRetain, (void **made, int), *made = &used)
API(cuDevicePrimaryCtxRelease_v2, (int))
API(cuCtxSetCurrent, (void *current), context = current)
IN_CONTEXT(cuStreamCreate, (void **stream, unsigned), *stream = &used)
IN_CONTEXT(cuStreamWaitEvent, (void *, void *, unsigned))
IN_CONTEXT(cuEventCreate, (void **event, unsigned), *event = &used)
IN_CONTEXT(cuEventRecord, (void *, void *))
IN_CONTEXT(cuEventDestroy_v2, (void *))
IN_CONTEXT(cuStreamDestroy_v2, (void *))
IN_CONTEXT(cuStreamSynchronize, (void *))
IN_CONTEXT(cuMemGetInfo_v2, (size_t *free, size_t *total), *free = card.memory - min(used + card.taken, card.memory), *total = card.memory)
IN_CONTEXT(cuMemHostAlloc, (void **memory, size_t size, unsigned), *memory = malloc(size))
IN_CONTEXT(cuMemFreeHost, (void *memory), free(memory))
IN_CONTEXT(cuMemAlloc_v2, (char **memory, size_t size),
  if (used + size > card.memory && !card.pages) return OutOfMemory;
  *memory = (char *)aligned_alloc(256, size), used += allocations[*memory] = size)
IN_CONTEXT(cuMemFree_v2, (char *memory), used -= allocations.at(memory), allocations.erase(memory), free(memory))
API(cuMemcpyHtoDAsync_v2, (char *to, const void *from, size_t size, void *), return copy(to, from, size, to))
API(cuMemcpyDtoHAsync_v2, (void *to, char *from, size_t size, void *), return copy(to, from, size, from))
IN_CONTEXT(cuModuleLoadData, (void **module, const void *image),
  Dl_info self;
  if (int refusal = check_image((const char *)image)) return refusal;
  dladdr(&used, &self);
  *module = dlopen(self.dli_fname, RTLD_NOW))
IN_CONTEXT(cuModuleUnload, (void *))
IN_CONTEXT(cuModuleGetFunction, (void **function, void *module, const char *name),
  if (!(*function = dlsym(module, name))) *function = (void *)no_kernel)
IN_CONTEXT(cuFuncSetAttribute, (Kernel function, int which, int value),
  if (which == 9) return carveout = value, value < 0 || value > 100 ? InvalidValue : Success;
  if (which != 8 || value > most_shared_bytes()) return InvalidValue;
  std::lock_guard<std::mutex> held(lock);
  shared_limits[function] = value)
IN_CONTEXT(cuLaunchKernel, (Kernel function, unsigned groups, unsigned, unsigned, unsigned threads, unsigned, unsigned,
                            unsigned shared, void *, Args **params, void **),
  if (groups == 0 || shared > max(48u << 10, shared_limits[function])) return InvalidValue;
  static Kernel kernel;
  static Args *args;
  kernel = function, args = params[0];
  run_groups(groups, threads, shared, [] { kernel(*args); }))
