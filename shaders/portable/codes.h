// The steps from a row of floats to its 8-bit codes, which are of the type of args.dst.

// Unlike max, this keeps a NaN, which then reaches the result through the row's scale.
FN float larger_magnitude(float a, float b) { return float_of(max(bits_of(a) & 0x7fffffffu, bits_of(b) & 0x7fffffffu)); }
FN float largest_onto(float so_far, vec4 v) {
  return larger_magnitude(larger_magnitude(so_far, larger_magnitude(v.x, v.y)), larger_magnitude(v.z, v.w));
}

// A rotation is one step for each base-4 digit of the column's number. In a step each of four values becomes their sum
// less twice the opposite one, which also doubles their length.
FN vec4 rotate_quad(vec4 v) { return splat((v.x + v.y) + (v.z + v.w)) - make4(v.w, v.z, v.y, v.x) * 2.0f; }

// What one step of the codes stands for, in a row whose values reach that far. It is not 0, even for a row of zeros.
FN float code_step(USING float largest) { return larger_magnitude(largest, 1e-30f) / (args.dst.type == TYPE_I8 ? 127.0f : 448.0f); }

// Stores a row's scale, which also undoes the growth in the rotation.
FN void store_scale(USING Index row, float step) {
  float growth = args.rotation == 256 ? 16.0f : args.rotation == 64 ? 8.0f : 1.0f;
  store32(POINTER(args.aux[0].data), row * 4, bits_of(step / growth));
}

// Rounds four values, which are in steps, to the bytes of a word.
FN uint to_codes(USING vec4 v) {
#ifdef PACK_E4M3
  if (args.dst.type == TYPE_F8_E4M3) return PACK_E4M3(v.x, v.y) | PACK_E4M3(v.z, v.w) << 16;
#endif
  uvec4 sums = to_f32s(v + splat(12582912.0f));  // beside 1.5·2^23, the nearest integer is left in the low bits
  return (sums.x & 255u) | (sums.y & 255u) << 8 | (sums.z & 255u) << 16 | sums.w << 24;
}
