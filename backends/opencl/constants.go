package opencl

// Each comment is the value in the words of cl.h, with which a test compares it.

const (
	errorNoDeviceMemory = -4  // CL_MEM_OBJECT_ALLOCATION_FAILURE
	errorNoResources    = -5  // CL_OUT_OF_RESOURCES
	errorNoHostMemory   = -6  // CL_OUT_OF_HOST_MEMORY
	errorBufferSize     = -61 // CL_INVALID_BUFFER_SIZE

	platformVersion     = 0x0901 // CL_PLATFORM_VERSION
	deviceType          = 0x1000 // CL_DEVICE_TYPE
	deviceVendor        = 0x1001 // CL_DEVICE_VENDOR_ID
	deviceComputeUnits  = 0x1002 // CL_DEVICE_MAX_COMPUTE_UNITS
	deviceMaxGroupSize  = 0x1004 // CL_DEVICE_MAX_WORK_GROUP_SIZE
	deviceMaxAllocation = 0x1010 // CL_DEVICE_MAX_MEM_ALLOC_SIZE
	deviceMemory        = 0x101f // CL_DEVICE_GLOBAL_MEM_SIZE
	deviceLocalMemory   = 0x1023 // CL_DEVICE_LOCAL_MEM_SIZE
	deviceName          = 0x102b // CL_DEVICE_NAME
	driverVersion       = 0x102d // CL_DRIVER_VERSION
	deviceVersion       = 0x102f // CL_DEVICE_VERSION
	deviceExtensions    = 0x1030 // CL_DEVICE_EXTENSIONS
	deviceUnifiedMemory = 0x1035 // CL_DEVICE_HOST_UNIFIED_MEMORY
	contextPlatform     = 0x1084 // CL_CONTEXT_PLATFORM
	programBinarySizes  = 0x1165 // CL_PROGRAM_BINARY_SIZES
	programBinaries     = 0x1166 // CL_PROGRAM_BINARIES
	programBuildLog     = 0x1183 // CL_PROGRAM_BUILD_LOG
	kernelGroupSize     = 0x11b0 // CL_KERNEL_WORK_GROUP_SIZE

	deviceTypeGPU           = 4          // CL_DEVICE_TYPE_GPU
	deviceTypeAll           = 0xffffffff // CL_DEVICE_TYPE_ALL
	memReadWrite            = 1          // CL_MEM_READ_WRITE
	memReadOnly             = 4          // CL_MEM_READ_ONLY
	memOnHost               = 16         // CL_MEM_ALLOC_HOST_PTR
	memCopyFromHost         = 32         // CL_MEM_COPY_HOST_PTR
	mapReadWrite            = 3          // CL_MAP_READ | CL_MAP_WRITE
	migrateContentUndefined = 2          // CL_MIGRATE_MEM_OBJECT_CONTENT_UNDEFINED
)
