// Rounds four values, times a factor, to the bytes of a word. Adding 1.5·2^23 leaves the nearest integer in a float's low bits.
FN uint int8_codes(vec4 v, float factor) {
  const uvec4 sums = to_f32s(v * factor + splat(12582912.0f));
  return __byte_perm(__byte_perm(sums.x, sums.y, 0x40), __byte_perm(sums.z, sums.w, 0x40), 0x5410);
}
