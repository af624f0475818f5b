package vulkan

import (
	"slices"

	"github.com/reel/reel/shaders"
)

const matricesExtension = "VK_KHR_cooperative_matrix"

// onAMDsDriver tells AMD's own drivers from Mesa's.
func (d *Device) onAMDsDriver() bool {
	driver := d.queryWords(propertiesDriver)[0]
	return driver == driverAMD || driver == driverAMDVLK
}

// hasMatrices reports whether the device has matrix hardware that is worth using.
func (d *Device) hasMatrices() bool {
	switch {
	case !d.has(matricesExtension):
		return false
	case d.onAMDsDriver():
		// It has claimed matrices for GPUs without the hardware, which came with RDNA 3, as did dot products of mixed signs.
		return d.fastDotProducts().mixed
	case d.properties.vendor == vendorIntel:
		// Before Xe2, whose subgroups have at least 16 lanes, the registers hold too few sums to keep the hardware busy.
		least, _ := d.subgroupSizes()
		return least >= 16
	}
	return true
}

// matrixShapes lists the device's cooperative matmuls. Asking has crashed AMD's own driver on an integrated GPU, so
// such a device gets the two that all of AMD's matrix hardware has.
func (d *Device) matrixShapes() []cooperativeMatrixProperties {
	if d.properties.deviceType != deviceDiscrete && d.onAMDsDriver() {
		return []cooperativeMatrixProperties{
			{m: 16, n: 16, k: 16, a: componentF16, b: componentF16, c: componentF32, result: componentF32, scope: scopeSubgroup},
			{m: 16, n: 16, k: 16, a: componentI8, b: componentI8, c: componentI32, result: componentI32, scope: scopeSubgroup},
		}
	}
	return list(d.vk.CooperativeShapes, cooperativeMatrixProperties{header: header{kind: kindMatrixShape}}, d.handle)
}

// matrixSets adds each way of using the device's matrix hardware to a set that uses none. The fastest comes first.
func (d *Device) matrixSets(base kernelSet) (sets []kernelSet) {
	if !d.hasMatrices() || d.properties.sharedMemory < 32<<10 || !d.canRequireSubgroups(base.tiling.Subgroup) {
		return nil
	}
	base, ok := d.requiring(base, matricesExtension,
		newWords(featuresMatrices, 1),         // cooperativeMatrix
		newWords(featuresMemoryModel, 1, 1),   // vulkanMemoryModel, and its device scope, which atomics have
		newWords(featuresF16, 1),              // shaderFloat16, which glslang declares for BF16 too
		newWords(featuresSubgroupSizes, 1, 1), // subgroupSizeControl, computeFullSubgroups
	)
	if !ok {
		return nil
	}
	shapes := d.matrixShapes()
	base.PrefersInt8 = false // dot products are no faster than matrices of 16 bits

	integers, ok := d.requiring(base, "", newWords(featuresF16, 0, 1)) // shaderInt8
	integers.tiling.Int8 = largestShape(shapes, componentI8, componentI32, 64, base.tiling.Subgroup)
	if ok && integers.tiling.Int8.M != 0 {
		base = integers
		base.Int8, base.PrefersInt8 = shaders.CooperativeInt8, true
	}

	bf16, ok := d.requiring(base, "VK_KHR_shader_bfloat16", newWords(featuresBF16, 1, 0, 1))
	bf16.tiling.Float = largestShape(shapes, componentBF16, componentF32, 16, base.tiling.Subgroup)
	if ok && bf16.tiling.Float.M != 0 {
		// Workgroup scope, flexible dimensions, reductions, conversions, per-element operations, tensor addressing.
		nv, ok := d.requiring(bf16, "VK_NV_cooperative_matrix2", newWords(featuresMatrices2, 1, 1, 1, 1, 1, 1))
		if ok && d.hasWorkgroupShapes(componentBF16, componentF32) {
			nv.Name, nv.Matrix = "coopmat2", shaders.CooperativeNV
			if nv.PrefersInt8 && d.hasWorkgroupShapes(componentI8, componentI32) {
				nv.Int8 = shaders.WorkgroupInt8
			}
			sets = append(sets, nv)
		}
		bf16.Name, bf16.Matrix = "coopmat-bf16", shaders.CooperativeBF16
		sets = append(sets, bf16)
	}

	f16 := base
	f16.tiling.Float = largestShape(shapes, componentF16, componentF32, 16, base.tiling.Subgroup)
	if f16.tiling.Float.M != 0 {
		f16.Name, f16.Matrix = "coopmat-f16", shaders.CooperativeF16
		sets = append(sets, f16)
	}
	return sets
}

// canRequireSubgroups reports whether the kernels can have subgroups of a size, with the operations that they use.
func (d *Device) canRequireSubgroups(size int) bool {
	least, most := d.subgroupSizes()
	stages, operations := d.queryWords(propertiesSubgroupSizes)[3], d.queryWords(propertiesSubgroups)[2]
	return size >= 8 && size <= 64 && (least == most || stages&stageCompute != 0) && operations&subgroupOperations == subgroupOperations
}

// largestShape is the largest that the kernels can be specialized to, or zero if there is none.
func largestShape(shapes []cooperativeMatrixProperties, element, sum uint32, deepest, subgroup int) (best shaders.MatrixShape) {
	for _, s := range shapes {
		m, n, k := int(s.m), int(s.n), int(s.k)
		typed := s.a == element && s.b == element && s.c == sum && s.result == sum && s.saturating == 0 && s.scope == scopeSubgroup
		sized := slices.Contains([]int{8, 16}, m) && slices.Contains([]int{8, 16}, n) && k >= 8 && deepest%k == 0 && m <= subgroup
		if typed && sized && m*n*k > best.M*best.N*best.K {
			best = shaders.MatrixShape{M: m, N: n, K: k}
		}
	}
	return best
}

func (d *Device) hasWorkgroupShapes(element, sum uint32) bool {
	threads := map[uint32]bool{}
	for _, s := range list(d.vk.WorkgroupShapes, flexibleDimensionsProperties{header: header{kind: kindFlexibleShape}}, d.handle) {
		typed := s.a == element && s.b == element && s.c == sum && s.result == sum && s.saturating == 0
		if typed && s.scope == scopeWorkgroup && max(s.m, s.n, s.k) <= 64 {
			threads[s.invocations] = true
		}
	}
	return threads[128] && threads[256] && d.queryWords(propertiesMatrices2)[1] >= 256 // the largest dimension
}
