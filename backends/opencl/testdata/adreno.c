// A mock for an Adreno's OpenCL library. It passes every call on to the real one, but reports a low limit on
// buffers, which only cl_qcom_large_buffer lifts, and writes the calls that concern the extension to a log.
//
// It is built with NAME, EXTENSIONS and LOG, and FORWARDS, which lists the other functions. Without HAS_3_0 it
// lacks clCreateBufferWithProperties; with RETRY_FAILS that function does.
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

enum { Limit = 1 << 20, InvalidBufferSize = -61, InvalidProperty = -64, AllocationFailure = -4 };

typedef long (*Function)(long, ...);
static Function real(const char *name) { return (Function)dlsym(dlopen("libOpenCL.so.1", RTLD_NOW), name); }

#define TEN(type) type a, type b, type c, type d, type e, type f, type g, type h, type i, type j
#define FORWARD(name) long name(TEN(long)) { return real(#name)(TEN()); }
FORWARDS

#define RECORD(...) do { FILE *log = fopen(LOG, "a"); fprintf(log, __VA_ARGS__); fclose(log); } while (0)

static int answer(const void *value, size_t size, size_t room, void *to, size_t *needed) {
  if (needed) *needed = size;
  if (to && room < size) return -30;
  if (to) memcpy(to, value, size);
  return 0;
}

int clGetDeviceInfo(long device, unsigned which, size_t room, void *to, size_t *needed) {
  const unsigned long limit = Limit;
  if (which == 0x102b) return answer(NAME, sizeof NAME, room, to, needed);
  if (which == 0x1030) return answer(EXTENSIONS, sizeof EXTENSIONS, room, to, needed);
  if (which == 0x1010) return answer(&limit, sizeof limit, room, to, needed);
  return real("clGetDeviceInfo")(device, which, room, to, needed);
}

// The limit spares buffers in the host's memory: the staging buffers are larger, and far under a real limit.
long clCreateBuffer(long context, unsigned long flags, size_t size, void *host, int *status) {
  if (size <= Limit || (flags & 16)) return real("clCreateBuffer")(context, flags, size, host, status);
  RECORD("refused\n");
  *status = InvalidBufferSize;
  return 0;
}

#ifdef HAS_3_0
long clCreateBufferWithProperties(long context, const unsigned long *p, unsigned long flags, size_t size, void *host, int *status) {
  RECORD("retried %#lx %lu %lu\n", p[0], p[1], p[2]);
#ifdef RETRY_FAILS
  *status = AllocationFailure;
  return 0;
#endif
  if (p[0] == 0x41a6 && p[1] == 1 && p[2] == 0) return real("clCreateBuffer")(context, flags, size, host, status);
  *status = InvalidProperty;
  return 0;
}
#endif

int clBuildProgram(long program, unsigned count, void *devices, const char *options, void *notify, void *data) {
  char known[256];
  snprintf(known, sizeof known, "%s", options);
  char *own = strstr(known, "-qcom-enable-large-buffer");
  if (own) *own = 0;
  RECORD(own ? "built large\n" : "built\n");
  return real("clBuildProgram")(program, count, devices, known, notify, data);
}
