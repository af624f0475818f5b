// The entry point of the kernels that compute any four columns on their own, with compute(row, col).
// A group takes QUADS_PER_THREAD times THREADS of them.
KERNEL {
  Index across = (args.cols + 3) >> 2;
  ROLLED for (int i = 0; i < QUADS_PER_THREAD; i++) {
    Index quad = (INDEX(GROUP) * QUADS_PER_THREAD + i) * THREADS + THREAD;
    Index row = quad / across;
    Index col = (quad - row * across) * 4;
    if (row < args.rows) finish(PASS row, col, compute(PASS row, col));
  }
  END_KERNEL
}
