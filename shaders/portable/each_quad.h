// The entry point of the kernels that compute any four columns on their own, with compute(places).
// A thread takes the same columns of BATCH rows.
KERNEL {
  Index across = (args.cols + 3) >> 2;
  Index number = INDEX(GROUP) * THREADS + THREAD;
  Index band = number / across;
  Places p = going_down(PASS band * BATCH, (number - band * across) * 4, 1);
  if (p.count > 0) run_epilogue(PASS p, compute(PASS p));
  END_KERNEL
}
