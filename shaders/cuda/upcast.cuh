// Upcasts four values of either 16-bit type. The vectors of Stable Diffusion's files are F16.
FN vec4 upcast4(int type, uint low, uint high) {
  if (type == TYPE_BF16) return from_bf16s(make2u(low, high));
  return make4(from_f16(low), from_f16(low >> 16), from_f16(high), from_f16(high >> 16));
}
