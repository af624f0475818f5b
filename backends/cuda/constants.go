package cuda

// Each comment is the value in the words of cuda.h, with which a test compares it.

const (
	errorOutOfMemory = 2 // CUDA_ERROR_OUT_OF_MEMORY

	attributeMultiprocessorCount    = 16 // CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT
	attributeIntegrated             = 18 // CU_DEVICE_ATTRIBUTE_INTEGRATED
	attributeComputeCapabilityMajor = 75 // CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR
	attributeComputeCapabilityMinor = 76 // CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR
	attributeSharedBytesPerSM       = 81 // CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR

	funcMaxDynamicSharedSizeBytes = 8 // CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
	funcSharedMemoryCarveout      = 9 // CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT
	eventDisableTiming            = 2 // CU_EVENT_DISABLE_TIMING
	streamNonBlocking             = 1 // CU_STREAM_NON_BLOCKING
	launchEarly                   = 6 // CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION

	mapAlignment    = 64 // alignof(CUtensorMap)
	mapSwizzle128   = 3  // CU_TENSOR_MAP_SWIZZLE_128B
	mapPromoteTo256 = 3  // CU_TENSOR_MAP_L2_PROMOTION_L2_256B
)
