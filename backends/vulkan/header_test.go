package vulkan

import (
	"strings"
	"testing"
	"unsafe"

	"github.com/reel/reel/backends/internal/cheader"
)

func TestBindingAgreesWithTheHeader(t *testing.T) {
	const prelude = "#include <vulkan/vulkan_core.h>\nstatic_assert(VK_KHR_shader_bfloat16);"
	cheader.Verify(t, prelude, func(c *cheader.Claims) {
		c.Functions(&functions{}, "vk")
		claimStructs(c)
		claimWords(c)
	})
}

func claimStructs(c *cheader.Claims) {
	c.Struct(applicationInfo{}, "VkApplicationInfo", "pApplicationName apiVersion")
	c.Struct(extensionProperties{}, "VkExtensionProperties", "extensionName")
	c.Struct(queueFamilyProperties{}, "VkQueueFamilyProperties", "queueFlags queueCount")
	c.Struct(memoryRequirements{}, "VkMemoryRequirements", "size memoryTypeBits")
	c.Struct(memoryProperties2{}.types[0], "VkMemoryType", "propertyFlags heapIndex")
	c.Struct(memoryProperties2{}.heaps[0], "VkMemoryHeap", "size flags")
	c.Struct(specializationMapEntry{}, "VkSpecializationMapEntry", "constantID offset size")
	c.Struct(specializationInfo{}, "VkSpecializationInfo", "mapEntryCount pMapEntries dataSize pData")
	c.Struct(descriptorSetLayoutBinding{}, "VkDescriptorSetLayoutBinding", "descriptorType descriptorCount stageFlags")
	c.Struct(descriptorBufferInfo{}, "VkDescriptorBufferInfo", "buffer range")
	c.Struct(bufferCopy{}, "VkBufferCopy", "srcOffset dstOffset size")
	c.That("sizeof(VkDescriptorPoolSize) == 8 && offsetof(VkDescriptorPoolSize, descriptorCount) == 4")

	headed := func(value any, name, members string) { c.Struct(value, name, "sType pNext "+members) }
	within := func(member, members string) string { return strings.ReplaceAll(" "+members, " ", " "+member+".") }
	headed(instanceCreateInfo{}, "VkInstanceCreateInfo",
		"flags pApplicationInfo enabledLayerCount ppEnabledLayerNames enabledExtensionCount ppEnabledExtensionNames")
	headed(physicalDeviceProperties2{}, "VkPhysicalDeviceProperties2",
		within("properties", "apiVersion driverVersion vendorID deviceID deviceType deviceName pipelineCacheUUID")+
			within("properties.limits", "maxMemoryAllocationCount maxComputeSharedMemorySize maxComputeWorkGroupCount maxComputeWorkGroupInvocations maxComputeWorkGroupSize"))
	headed(maintenance3Properties{}, "VkPhysicalDeviceMaintenance3Properties", "maxMemoryAllocationSize")
	headed(maintenance4Properties{}, "VkPhysicalDeviceMaintenance4Properties", "maxBufferSize")
	headed(memoryProperties2{}, "VkPhysicalDeviceMemoryProperties2",
		within("memoryProperties", "memoryTypeCount memoryTypes memoryHeapCount memoryHeaps"))
	headed(memoryBudgetProperties{}, "VkPhysicalDeviceMemoryBudgetPropertiesEXT", "heapBudget heapUsage")
	headed(cooperativeMatrixProperties{}, "VkCooperativeMatrixPropertiesKHR", "MSize NSize KSize AType BType CType ResultType saturatingAccumulation scope")
	headed(flexibleDimensionsProperties{}, "VkCooperativeMatrixFlexibleDimensionsPropertiesNV",
		"MGranularity NGranularity KGranularity AType BType CType ResultType saturatingAccumulation scope workgroupInvocations")
	headed(deviceQueueCreateInfo{}, "VkDeviceQueueCreateInfo", "queueFamilyIndex queueCount pQueuePriorities")
	headed(deviceCreateInfo{}, "VkDeviceCreateInfo", "queueCreateInfoCount pQueueCreateInfos enabledExtensionCount ppEnabledExtensionNames")
	headed(bufferCreateInfo{}, "VkBufferCreateInfo", "size usage sharingMode queueFamilyIndexCount pQueueFamilyIndices")
	headed(memoryAllocateInfo{}, "VkMemoryAllocateInfo", "allocationSize memoryTypeIndex")
	headed(bufferDeviceAddressInfo{}, "VkBufferDeviceAddressInfo", "buffer")
	headed(dataCreateInfo{}, "VkShaderModuleCreateInfo", "codeSize pCode")
	headed(dataCreateInfo{}, "VkPipelineCacheCreateInfo", "initialDataSize pInitialData")
	headed(computePipelineCreateInfo{}, "VkComputePipelineCreateInfo",
		within("stage", "sType pNext flags stage module pName pSpecializationInfo")+" layout")
	headed(descriptorSetLayoutCreateInfo{}, "VkDescriptorSetLayoutCreateInfo", "bindingCount pBindings")
	headed(pipelineLayoutCreateInfo{}, "VkPipelineLayoutCreateInfo", "setLayoutCount pSetLayouts")
	headed(descriptorPoolCreateInfo{}, "VkDescriptorPoolCreateInfo", "maxSets poolSizeCount pPoolSizes")
	headed(descriptorSetAllocateInfo{}, "VkDescriptorSetAllocateInfo", "descriptorPool descriptorSetCount pSetLayouts")
	headed(writeDescriptorSet{}, "VkWriteDescriptorSet", "dstSet descriptorCount descriptorType pBufferInfo")
	headed(commandBufferAllocateInfo{}, "VkCommandBufferAllocateInfo", "commandPool commandBufferCount")
	headed(submitInfo{}, "VkSubmitInfo", "commandBufferCount pCommandBuffers")
}

// claimWords lists the members of each structure that words stands for, up to the last one that reel uses.
func claimWords(c *cheader.Claims) {
	const device, matrix = "VkPhysicalDevice", " cooperativeMatrix"
	for name, members := range map[string]string{
		"VkMemoryAllocateFlagsInfo": "flags",
		"VkCommandPoolCreateInfo":   "flags queueFamilyIndex",
		"VkFenceCreateInfo":         "",
		"VkCommandBufferBeginInfo":  "",
		"VkMemoryBarrier":           "srcAccessMask dstAccessMask",

		"VkPipelineShaderStageRequiredSubgroupSizeCreateInfo": "requiredSubgroupSize",

		device + "Features2":                    "",
		device + "16BitStorageFeatures":         "storageBuffer16BitAccess",
		device + "BufferDeviceAddressFeatures":  "bufferDeviceAddress",
		device + "CooperativeMatrixFeaturesKHR": matrix,
		device + "VulkanMemoryModelFeatures":    "vulkanMemoryModel vulkanMemoryModelDeviceScope",
		device + "Maintenance4Features":         "maintenance4",
		device + "SubgroupSizeControlFeatures":  "subgroupSizeControl computeFullSubgroups",
		device + "ShaderBfloat16FeaturesKHR":    "shaderBFloat16Type shaderBFloat16DotProduct shaderBFloat16CooperativeMatrix",
		device + "ShaderFloat16Int8Features":    "shaderFloat16 shaderInt8",
		device + "CooperativeMatrix2FeaturesNV": strings.ReplaceAll(
			" WorkgroupScope FlexibleDimensions Reductions Conversions PerElementOperations TensorAddressing", " ", matrix),

		device + "ShaderIntegerDotProductFeatures": "shaderIntegerDotProduct",
		device + "ShaderIntegerDotProductProperties": strings.ReplaceAll(strings.ReplaceAll(
			" 8BitUnsigned, 8BitSigned, 8BitMixedSignedness, 4x8BitPackedUnsigned, 4x8BitPackedSigned, 4x8BitPackedMixedSignedness,",
			" ", " integerDotProduct"), ",", "Accelerated"),

		device + "DriverProperties":               "driverID",
		device + "ShaderCorePropertiesAMD":        "shaderEngineCount shaderArraysPerEngineCount computeUnitsPerShaderArray",
		device + "ShaderSMBuiltinsPropertiesNV":   "shaderSMCount",
		device + "SubgroupProperties":             "subgroupSize supportedStages supportedOperations",
		device + "SubgroupSizeControlProperties":  "minSubgroupSize maxSubgroupSize maxComputeWorkgroupSubgroups requiredSubgroupSizeStages",
		device + "CooperativeMatrix2PropertiesNV": matrix + "WorkgroupScopeMaxWorkgroupSize" + matrix + "FlexibleDimensionsMaxDimension",
	} {
		c.That("sizeof(%s) <= %d", name, unsafe.Sizeof(words{}))
		for i, member := range strings.Fields(members) {
			c.That("offsetof(%s, %s) == %d", name, member, int(unsafe.Offsetof(words{}.at))+4*i)
		}
	}
}
