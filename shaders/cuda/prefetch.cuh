// Starts bringing a multiple of 16 bytes to the cache.
FN void prefetch(Address from, int bytes) {
#if __CUDA_ARCH__ == 900
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(from), "r"(bytes));
#endif
}
