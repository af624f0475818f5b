package vulkan

import (
	"errors"
	"fmt"
	"runtime"
	"slices"
	"unsafe"

	"github.com/reel/reel/backends/internal/dynlib"
	"github.com/reel/reel/ggml/compiler"
)

// api is an instance, and the part of Vulkan that reel calls.
type api struct {
	functions
	instance uintptr
	lookup   func(name string) uintptr
}

type functions struct {
	EnumeratePhysicalDevices, EnumerateDeviceExtensionProperties                           dynlib.Func
	GetPhysicalDeviceProperties2, GetPhysicalDeviceFeatures2                               dynlib.Func
	GetPhysicalDeviceMemoryProperties2, GetPhysicalDeviceQueueFamilyProperties             dynlib.Func
	CreateDevice, DestroyDevice, GetDeviceQueue, QueueSubmit                               dynlib.Func
	CreateBuffer, DestroyBuffer, GetBufferMemoryRequirements, BindBufferMemory             dynlib.Func
	AllocateMemory, FreeMemory, MapMemory                                                  dynlib.Func
	CreateFence, DestroyFence, WaitForFences, ResetFences                                  dynlib.Func
	CreateShaderModule, DestroyShaderModule, CreateComputePipelines, DestroyPipeline       dynlib.Func
	CreatePipelineCache, DestroyPipelineCache, GetPipelineCacheData                        dynlib.Func
	CreatePipelineLayout, DestroyPipelineLayout                                            dynlib.Func
	CreateDescriptorSetLayout, DestroyDescriptorSetLayout                                  dynlib.Func
	CreateDescriptorPool, DestroyDescriptorPool                                            dynlib.Func
	AllocateDescriptorSets, UpdateDescriptorSets                                           dynlib.Func
	CreateCommandPool, DestroyCommandPool, ResetCommandPool, AllocateCommandBuffers        dynlib.Func
	BeginCommandBuffer, EndCommandBuffer                                                   dynlib.Func
	CmdBindPipeline, CmdBindDescriptorSets, CmdDispatch, CmdPipelineBarrier, CmdCopyBuffer dynlib.Func

	GetBufferDeviceAddress dynlib.Func `optional:"true"` // every usable device has it
	CooperativeShapes      dynlib.Func `optional:"true" c:"vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR"`
	WorkgroupShapes        dynlib.Func `optional:"true" c:"vkGetPhysicalDeviceCooperativeMatrixFlexibleDimensionsPropertiesNV"`
}

func libraryNames() []string {
	switch runtime.GOOS {
	case "windows":
		return []string{"vulkan-1.dll"}
	case "android":
		return []string{"libvulkan.so"}
	case "darwin": // MoltenVK, behind the loader or alone; Homebrew's folders are not searched by default
		var names []string
		for _, folder := range []string{"", "/opt/homebrew/lib/", "/usr/local/lib/"} {
			names = append(names, folder+"libvulkan.1.dylib", folder+"libMoltenVK.dylib")
		}
		return names
	}
	return []string{"libvulkan.so.1"}
}

// openAPI makes an instance, which lasts as long as the process.
func openAPI(layers, extensions []string) (*api, error) {
	library, err := dynlib.Open(libraryNames()...)
	if err != nil {
		return nil, fmt.Errorf("no Vulkan loader: %w", err)
	}
	var entry struct{ GetInstanceProcAddr dynlib.Func }
	if err := dynlib.Bind(&entry, "vk", library.Lookup); err != nil {
		return nil, err
	}
	vk := &api{}
	vk.lookup = func(name string) uintptr {
		return entry.GetInstanceProcAddr.Call(vk.instance, uintptr(unsafe.Pointer(dynlib.CString(name))))
	}
	var global struct{ CreateInstance, EnumerateInstanceExtensionProperties dynlib.Func }
	if err := dynlib.Bind(&global, "vk", vk.lookup); err != nil {
		return nil, err
	}
	info := &instanceCreateInfo{
		header:      header{kind: kindInstance},
		application: &applicationInfo{name: dynlib.CString("reel"), apiVersion: version13},
	}
	const portability = "VK_KHR_portability_enumeration" // without which the loader hides MoltenVK
	if slices.Contains(extensionNames(global.EnumerateInstanceExtensionProperties, 0), portability) {
		info.flags, extensions = enumeratePortability, append(extensions, portability)
	}
	info.layers, info.extensions = cStrings(layers), cStrings(extensions)
	if err := call(global.CreateInstance, uintptr(unsafe.Pointer(info)), 0, uintptr(unsafe.Pointer(&vk.instance))); err != nil {
		return nil, fmt.Errorf("no Vulkan driver: %w", err)
	}
	return vk, dynlib.Bind(&vk.functions, "vk", vk.lookup)
}

var (
	errLost    = errors.New("the device was lost: its driver reset it, or it overheated or was removed")
	errTimeout = errors.New("the device does not answer")
)

//go:uintptrescapes
func call(f dynlib.Func, args ...uintptr) error {
	switch result := int32(f.Call(args...)); result {
	case 0:
		return nil
	case resultTimeout:
		return errTimeout
	case resultNoHostMemory, resultNoDeviceMemory, resultTooManyObjects:
		return fmt.Errorf("%s: %w", f.Name, compiler.ErrOutOfMemory)
	case resultLost:
		return errLost
	case resultIncompatible:
		return fmt.Errorf("%s: no driver is compatible", f.Name)
	default:
		return fmt.Errorf("%s: Vulkan error %d", f.Name, result)
	}
}

// list calls a function that ends with a count and an array, once for each. Every item starts out as blank.
// A failure gives an empty list, which the callers report as something that is missing.
func list[T any](f dynlib.Func, blank T, args ...uintptr) []T {
	var count uint32
	get := func(items *T) {
		if len(args) == 1 {
			f.Call(args[0], uintptr(unsafe.Pointer(&count)), uintptr(unsafe.Pointer(items)))
		} else {
			f.Call(args[0], args[1], uintptr(unsafe.Pointer(&count)), uintptr(unsafe.Pointer(items)))
		}
	}
	if f.Address != 0 {
		get(nil)
	}
	items := slices.Repeat([]T{blank}, int(count))
	if count > 0 {
		get(&items[0])
	}
	return items[:count]
}

func extensionNames(enumerate dynlib.Func, args ...uintptr) (names []string) {
	for _, extension := range list(enumerate, extensionProperties{}, args...) {
		names = append(names, dynlib.Text(extension.name[:]))
	}
	return names
}

func cStrings(texts []string) stringList {
	var pointers []*byte
	for _, text := range texts {
		pointers = append(pointers, dynlib.CString(text))
	}
	return stringList{uint32(len(texts)), unsafe.SliceData(pointers)}
}
