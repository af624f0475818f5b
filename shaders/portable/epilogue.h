// An instruction's epilogue, the element-wise ops that are fused into it, and the store of its result.
#include "portable/batch.h"

// sin(r + nπ) and cos(r + (n - 1/2)π) are both (-1)^n · sin(r). π is taken in parts short enough for their
// products with n to be exact up to 1e5 radians; no GPU's own sine promises anything that far out.
FN float sine(float x, float shift) {
  float n = floor(x * 0.318309886f + shift + 0.5f);
  float turns = n - shift;
  PRECISE float r = x - turns * 3.140625f;
  r = r - turns * 9.6893310546875e-4f;
  r = r + turns * 1.2814998626708984e-6f;
  r = r - turns * 1.984187258941006e-9f;
  float s = r * r;
  float series = -1.0f / 39916800.0f + s * (1.0f / 6227020800.0f);
  series = 1.0f + s * (-1.0f / 6.0f + s * (1.0f / 120.0f + s * (-1.0f / 5040.0f + s * (1.0f / 362880.0f + s * series))));
  return (INT(n) & 1) != 0 ? -r * series : r * series;
}

FN float logistic(float top, float x) { return fast_divide(top, 1.0f + fast_exp(-x)); }

// min and max may drop a NaN, and so may a comparison that the compiler turns into them.
FN float unless_nan(float x, float otherwise) { return (bits_of(x) & 0x7fffffffu) > 0x7f800000u ? x : otherwise; }

FN float gelu(float x) { return logistic(x, x * (1.59576912f + 0.0713548163f * x * x)); }
FN float silu(float x) { return logistic(x, x); }
FN float sigmoid(float x) { return logistic(1.0f, x); }
FN float exponential(float x) { return unless_nan(x, exp(x)); }
FN float logarithm(float x) { return unless_nan(x, log(x)); }
FN float wide_sin(float x) { return sine(x, 0.0f); }
FN float wide_cos(float x) { return sine(x, 0.5f); }
FN float at_most(float x, float limit) { return unless_nan(x, min(x, limit)); }
FN float at_least(float x, float limit) { return unless_nan(x, max(x, limit)); }

// x·Φ(x) is max(x, 0) - |x|·Φ(-|x|). The polynomial is fitted to log Φ(-|x|), for an error of 1e-7 in the result.
FN float exact_gelu(float x) {
  float a = min(max(x, -x), 6.0f);
  float tail = -0.0368415212f + a * (5.48718151e-3f + a * (-4.99408403e-4f + a * 1.91753334e-5f));
  return at_least(x, 0.0f) - a * fast_exp(-0.693146731f + a * (-0.797907154f + a * (-0.318133661f + a * tail)));
}

#define EACH(f, v) make4(f(v.x), f(v.y), f(v.z), f(v.w))
#define EACH_PAIR(f, a, b) make4(f(a.x, b.x), f(a.y, b.y), f(a.z, b.z), f(a.w, b.w))

FN vec4 apply_rare(int func, vec4 a, vec4 b) {
  if (func == FUNC_SUB) return a - b;
  if (func == FUNC_MIN) return EACH_PAIR(at_most, a, b);
  if (func == FUNC_MAX) return EACH_PAIR(at_least, a, b);
  if (func == FUNC_EXACT_GELU) return EACH(exact_gelu, a);
  if (func == FUNC_SIGMOID) return EACH(sigmoid, a);
  if (func == FUNC_EXP) return EACH(exponential, a);
  if (func == FUNC_LOG) return EACH(logarithm, a);
  if (func == FUNC_SIN) return EACH(wide_sin, a);
  if (func == FUNC_COS) return EACH(wide_cos, a);
  if (func == FUNC_SQRT) return EACH(sqrt, a);
  return a * a;
}

FN Batch apply(int func, Batch a, Batch b) {
  if (func == FUNC_ADD) {
    EVERY(i) a.v[i] = a.v[i] + b.v[i];
  } else if (func == FUNC_MUL) {
    EVERY(i) a.v[i] = a.v[i] * b.v[i];
  } else if (func == FUNC_DIV) {
    EVERY(i) a.v[i] = EACH_PAIR(fast_divide, a.v[i], b.v[i]);
  } else if (func == FUNC_GELU) {
    EVERY(i) a.v[i] = EACH(gelu, a.v[i]);
  } else if (func == FUNC_SILU) {
    EVERY(i) a.v[i] = EACH(silu, a.v[i]);
  } else {
    ROLLED for (int n = 0; n < BATCH; n++) {
      a = shifted(a, apply_rare(func, a.v[0], b.v[0]));
      b = shifted(b, b.v[0]);
    }
  }
  return a;
}

FN Batch apply_epilogue(USING Places p, Batch b) {
  ROLLED for (int i = 0; i < args.epilogueOps; i++) {
    Batch operand = all_of(splat(args.epilogue[i].value));
    if (args.epilogue[i].operand.type != NO_OPERAND) operand = read_batch(PASS args.epilogue[i].operand, args.epilogue[i].index, p, args.cols);
    b = apply(args.epilogue[i].func, b, operand);
  }
  return b;
}

// Applies the epilogue to values and stores them. At least one of the places must exist.
FN void run_epilogue(USING Places p, Batch b) { write_batch(PASS p, apply_epilogue(PASS p, b)); }
