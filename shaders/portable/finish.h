// The element-wise steps that end an instruction, and the store of its result.
#include "portable/memory.h"

// sin(r + nπ) and cos(r + (n - 1/2)π) are both (-1)^n · sin(r). π is taken in pieces short enough for their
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
FN float wide_sin(float x) { return sine(x, 0.0f); }
FN float wide_cos(float x) { return sine(x, 0.5f); }
FN float at_most(float x, float limit) { return unless_nan(x, min(x, limit)); }
FN float at_least(float x, float limit) { return unless_nan(x, max(x, limit)); }

#define EACH(f, v) make4(f(v.x), f(v.y), f(v.z), f(v.w))
#define EACH_PAIR(f, a, b) make4(f(a.x, b.x), f(a.y, b.y), f(a.z, b.z), f(a.w, b.w))

FN vec4 apply(int func, vec4 a, vec4 b) {
  if (func == FUNC_ADD) return a + b;
  if (func == FUNC_MUL) return a * b;
  if (func == FUNC_GELU) return EACH(gelu, a);
  if (func == FUNC_SILU) return EACH(silu, a);
  if (func == FUNC_SUB) return a - b;
  if (func == FUNC_DIV) return a / b;
  if (func == FUNC_MIN) return EACH_PAIR(at_most, a, b);
  if (func == FUNC_MAX) return EACH_PAIR(at_least, a, b);
  if (func == FUNC_SIGMOID) return EACH(sigmoid, a);
  if (func == FUNC_EXP) return EACH(exp, a);
  if (func == FUNC_LOG) return EACH(log, a);
  if (func == FUNC_SIN) return EACH(wide_sin, a);
  if (func == FUNC_COS) return EACH(wide_cos, a);
  if (func == FUNC_SQRT) return EACH(sqrt, a);
  return a * a;
}

// Takes the values of four columns, from a multiple of four on, through the steps and stores those that exist.
FN void finish(USING Index row, Index col, vec4 v) {
  ROLLED for (int i = 0; i < args.stepCount; i++) {
    vec4 operand = splat(args.steps[i].value);
    Matrix with = args.steps[i].with;
    if (with.type != NO_OPERAND) {
      Index from = with.lookup == 0 ? row : look_up(POINTER(args.steps[i].index), row, with.lookup);
      operand = read_operand(PASS with, from, col);
    }
    v = apply(args.steps[i].func, v, operand);
  }
  write4(PASS args.dst, row * args.dst.stride + col, args.cols - col, v);
}
