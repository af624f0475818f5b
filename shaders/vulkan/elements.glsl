// Brings operands into the type of the matrix hardware. See cooperative.glsl.
#if SCALED
float scale_of(int operand) {
  uint largest = 0;
  for (int i = LANE; i < ABSMAX_PARTS; i += SUBGROUP) largest = max(largest, load32(args.absMax, (operand * ABSMAX_PARTS + i) * 4));
  return float_of(min(268u - (subgroupMax(largest) >> 23), 190u) << 23);
}

uvec2 to_elements(vec4 v) { return uvec2(packHalf2x16(v.xy), packHalf2x16(v.zw)); }

uvec4 scaled(uvec4 chunk, float scale) {
  return uvec4(to_elements(from_bf16s(chunk.xy) * scale), to_elements(from_bf16s(chunk.zw) * scale));
}
#else
float scale_of(int operand) { return 1.0f; }
uvec2 to_elements(vec4 v) { return to_bf16s(v); }
uvec4 scaled(uvec4 chunk, float scale) { return chunk; }
#endif
