package vulkan

import (
	"slices"

	"github.com/reel/reel/backends/gpu"
	"github.com/reel/reel/shaders"
)

// kernelSet is a gpu.KernelSet with what the driver needs to build its kernels.
type kernelSet struct {
	gpu.KernelSet
	tiling     shaders.VulkanTiling
	extensions []string
	features   []words // one of each kind
}

// KernelSets lists the sets that the device can run, best first.
func (d *Device) KernelSets() (sets []gpu.KernelSet) {
	for _, s := range d.kernelSets() {
		sets = append(sets, s.KernelSet)
	}
	return sets
}

// Using is the device with one of its KernelSets in place of the first.
func (d Device) Using(set int) *Device {
	d.set = set
	return &d
}

func (d *Device) kernelSets() []kernelSet {
	sets := d.wholeSets()
	for i := range sets {
		sets[i].KernelSet, _ = sets[i].Without(d.tooLarge()...)
	}
	return sets
}

func (d *Device) wholeSets() []kernelSet {
	portable := kernelSet{KernelSet: gpu.PortableSet, tiling: d.tiling()}
	base, ok := d.requiring(portable, "", newWords(featuresMaintenance4, 1)) // maintenance4, for group sizes that vary
	if !ok {
		return []kernelSet{portable}
	}
	var plain []kernelSet
	dot, ok := d.requiring(base, "", newWords(featuresDotProduct, 1)) // shaderIntegerDotProduct
	if ok {
		dot.Name, dot.Int8, dot.PrefersInt8 = "f32-dot", shaders.DotInt8, d.fastDotProducts().signed
		plain = append(plain, dot)
		base = dot
	}
	packed, ok := d.requiring(base, "", newWords(featuresF16, 1)) // shaderFloat16
	if ok {
		packed.Name, packed.Matrix = "f16", shaders.PackedF16
		plain = slices.Insert(plain, 0, packed)
	}
	return slices.Concat(d.matrixSets(base), plain, []kernelSet{portable})
}

// requiring is s with an extension and more features, if the device has them and Vulkan 1.3.
func (d *Device) requiring(s kernelSet, extension string, features ...*words) (kernelSet, bool) {
	if d.properties.apiVersion < version13 || (extension != "" && !d.has(extension)) {
		return s, false
	}
	if extension != "" {
		s.extensions = append(slices.Clone(s.extensions), extension)
	}
	s.features = slices.Clone(s.features)
	for _, f := range features {
		if !d.supports(f) {
			return s, false
		}
		same := slices.IndexFunc(s.features, func(other words) bool { return other.kind == f.kind })
		if same < 0 {
			s.features = append(s.features, *f)
			continue
		}
		for i, wanted := range f.at {
			s.features[same].at[i] |= wanted
		}
	}
	return s, true
}

// dotProducts says which dot products of four packed bytes the hardware has an instruction for.
type dotProducts struct{ signed, mixed bool }

func (d *Device) fastDotProducts() dotProducts {
	accelerated := d.queryWords(propertiesDotProduct)
	return dotProducts{signed: accelerated[4] != 0, mixed: accelerated[5] != 0}
}

// fastPaths names the hardware that the device has, without asking for the shapes of its matrices.
func (d *Device) fastPaths() (names []string) {
	if d.properties.apiVersion >= version13 {
		if d.hasMatrices() {
			names = append(names, "cooperative matrices")
		}
		if d.supports(newWords(featuresF16, 1)) {
			names = append(names, "F16")
		}
		if d.fastDotProducts().signed {
			names = append(names, "int8 dot products")
		}
	}
	if names == nil {
		return []string{"F32 only"}
	}
	return names
}
