// What the kernels on KHR cooperative matrices share. Their operands come in aligned chunks of 16 bytes: int8 codes
// with INT8, and otherwise BF16. With SCALED the hardware takes only F16, so each operand is multiplied by the power of
// two that brings its largest value just under F16's limit. Values down to 2^-31 of that stay exact, and none overflows.
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_arithmetic : require
#extension GL_KHR_shader_subgroup_shuffle : require
#extension GL_KHR_shader_subgroup_vote : require
#if INT8
#extension GL_EXT_shader_explicit_arithmetic_types_int8 : require
#define Element int8_t
#define Total int
#elif SCALED
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#define Element float16_t
#define Total float
#else
#extension GL_EXT_bfloat16 : require
#define Element bfloat16_t
#define Total float
#endif
#pragma use_vulkan_memory_model

layout(constant_id = 3) const int SUBGROUP = 32;  // 8 to 64, and at least M
layout(constant_id = 4) const int M = 16;         // the shape of one matmul; each is 8 or 16, and in int8 K is up to 64
layout(constant_id = 5) const int N = 16;
layout(constant_id = 6) const int K = 16;

#define Left coopmat<Element, gl_ScopeSubgroup, M, K, gl_MatrixUseA>
#define Right coopmat<Element, gl_ScopeSubgroup, K, N, gl_MatrixUseB>
#define Sum coopmat<Total, gl_ScopeSubgroup, M, N, gl_MatrixUseAccumulator>
#define BATCH 2  // the sums stay in registers during the epilogue, which sets how many a kernel needs
#define BY_ROWS gl_CooperativeMatrixLayoutRowMajor
#define BY_COLUMNS gl_CooperativeMatrixLayoutColumnMajor
#define LANE int(gl_SubgroupInvocationID)
#define SUBGROUP_ID int(gl_SubgroupID)
#define COHERENT workgroupcoherent
#define SYNC_RESULT() controlBarrier(gl_ScopeWorkgroup, gl_ScopeWorkgroup, gl_StorageSemanticsBuffer | gl_StorageSemanticsShared, gl_SemanticsAcquireRelease)
#define SYNC_SUBGROUP() controlBarrier(gl_ScopeSubgroup, gl_ScopeSubgroup, gl_StorageSemanticsShared, gl_SemanticsAcquireRelease)
