package vulkan

import (
	"fmt"
	"slices"

	"github.com/reel/reel/backends/gpu"
	"github.com/reel/reel/shaders"
)

// matrices is how a device's matrix hardware is used. The zero value is not at all.
type matrices struct {
	kernels    *shaders.MatrixKernels
	m, n, k    uint32
	subgroup   uint32
	fixedSize  bool // subgroups have no other size, so none need be asked for
	extensions []string
	features   []words
}

func (m matrices) String() string {
	name, ok := map[*shaders.MatrixKernels]string{
		shaders.CooperativeF16: "F16 cooperative matrices", shaders.CooperativeBF16: "BF16 cooperative matrices",
		shaders.CooperativeNV: "BF16 cooperative matrices, NVIDIA's second version and",
	}[m.kernels]
	if !ok {
		return "F32 only"
	}
	return fmt.Sprintf("%s %dx%dx%d", name, m.m, m.n, m.k)
}

func (m matrices) kernelSet() gpu.KernelSet {
	name, ok := map[*shaders.MatrixKernels]string{
		shaders.CooperativeNV: "coopmat2", shaders.CooperativeBF16: "coopmat-bf16", shaders.CooperativeF16: "coopmat-f16",
	}[m.kernels]
	if !ok {
		return gpu.PortableSet
	}
	return gpu.KernelSet{Name: name, Matrix: m.kernels}
}

// KernelSets lists the sets that the device can run, best first.
func (d *Device) KernelSets() (sets []gpu.KernelSet) {
	for _, m := range append(d.matrixChoices(), matrices{}) {
		sets = append(sets, m.kernelSet())
	}
	return sets
}

// Using is the device with one of its KernelSets in place of the first.
func (d Device) Using(set int) *Device {
	d.matrices = append(d.matrixChoices(), matrices{})[set]
	return &d
}

// findMatrices picks the fastest way that the device offers.
func (d *Device) findMatrices() matrices {
	if all := d.matrixChoices(); len(all) > 0 {
		return all[0]
	}
	return matrices{}
}

// requiring is m with more features and an extension, if the device has them.
func (d *Device) requiring(m matrices, extension string, features ...*words) (matrices, bool) {
	if extension != "" {
		m.extensions = append(slices.Clone(m.extensions), extension)
		if !d.has(extension) {
			return m, false
		}
	}
	m.features = slices.Clone(m.features)
	for _, f := range features {
		m.features = append(m.features, *f)
		if !d.supports(f) {
			return m, false
		}
	}
	return m, true
}

func (d *Device) matrixChoices() (choices []matrices) {
	if d.properties.apiVersion < version13 || d.properties.sharedMemory < 32<<10 {
		return nil
	}
	base, ok := d.requiring(matrices{}, "VK_KHR_cooperative_matrix",
		newWords(featuresMatrices, 1),         // cooperativeMatrix
		newWords(featuresMemoryModel, 1, 1),   // vulkanMemoryModel, and its device scope, which atomics have
		newWords(featuresMaintenance4, 1),     // maintenance4
		newWords(featuresSubgroupSizes, 1, 1), // subgroupSizeControl, computeFullSubgroups
	)
	if !ok || !d.pickSubgroup(&base) {
		return nil
	}
	bf16, ok := d.requiring(base, "VK_KHR_shader_bfloat16", newWords(featuresBF16, 1, 0, 1))
	if ok {
		bf16, ok = d.withShape(bf16, componentBF16)
	}
	if ok {
		// Workgroup scope, flexible dimensions, reductions, conversions, per-element operations, tensor addressing.
		nv, ok := d.requiring(bf16, "VK_NV_cooperative_matrix2", newWords(featuresMatrices2, 1, 1, 1, 1, 1, 1))
		if ok && d.hasWorkgroupShapes() {
			nv.kernels = shaders.CooperativeNV
			choices = append(choices, nv)
		}
		bf16.kernels = shaders.CooperativeBF16
		choices = append(choices, bf16)
	}
	f16, ok := d.requiring(base, "", newWords(featuresF16, 1)) // shaderFloat16
	if ok {
		f16, ok = d.withShape(f16, componentF16)
	}
	if ok {
		f16.kernels = shaders.CooperativeF16
		choices = append(choices, f16)
	}
	return choices
}

// pickSubgroup takes the size nearest to that of the vendor's matrix instructions.
func (d *Device) pickSubgroup(m *matrices) bool {
	const intel = 0x8086
	control, subgroups := d.queryWords(propertiesSubgroupSizes), d.queryWords(propertiesSubgroups)
	least, most, stages := control[0], control[1], control[3]
	m.subgroup = 32
	if d.properties.vendor == intel {
		m.subgroup = 16
	}
	m.subgroup = min(max(m.subgroup, least), most)
	m.fixedSize = least == most
	return m.subgroup >= 8 && m.subgroup <= 64 && (m.fixedSize || stages&stageCompute != 0) &&
		subgroups[2]&subgroupOperations == subgroupOperations
}

// withShape is m with the largest shape that the kernels can be specialized to, if the device has one.
func (d *Device) withShape(m matrices, element uint32) (matrices, bool) {
	for _, s := range list(d.vk.CooperativeShapes, cooperativeMatrixProperties{header: header{kind: kindMatrixShape}}, d.handle) {
		suits := s.a == element && s.b == element && s.c == componentF32 && s.result == componentF32 && s.scope == scopeSubgroup &&
			!slices.ContainsFunc([]uint32{s.m, s.n, s.k}, func(size uint32) bool { return size != 8 && size != 16 })
		if suits && s.m*s.n*s.k > m.m*m.n*m.k {
			m.m, m.n, m.k = s.m, s.n, s.k
		}
	}
	return m, m.m != 0
}

func (d *Device) hasWorkgroupShapes() bool {
	threads := map[uint32]bool{}
	for _, s := range list(d.vk.WorkgroupShapes, flexibleDimensionsProperties{header: header{kind: kindFlexibleShape}}, d.handle) {
		if s.a == componentBF16 && s.b == componentBF16 && s.c == componentF32 && s.result == componentF32 &&
			s.scope == scopeWorkgroup && max(s.m, s.n, s.k) <= 64 {
			threads[s.invocations] = true
		}
	}
	return threads[128] && threads[256] && d.queryWords(propertiesMatrices2)[1] >= 256 // the largest dimension
}

// constants are the kernels' specialization constants, by their ids.
func (d *Device) constants() []uint32 {
	m, room, software := d.matrices, uint32(1), uint32(0)
	if d.properties.sharedMemory >= 48<<10 {
		room = 2
	}
	if d.Kind == gpu.Software {
		software = 1
	}
	return []uint32{4 * m.subgroup, m.subgroup, m.m, m.n, m.k, room, software}
}
