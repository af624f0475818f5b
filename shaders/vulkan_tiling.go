package shaders

import "strings"

// MatrixShape is that of one cooperative matmul: [M, K] times [K, N].
type MatrixShape struct{ M, N, K int }

// VulkanTiling fits the Vulkan kernels to a device, through their specialization constants.
type VulkanTiling struct {
	// Software marks a driver that runs on the CPU.
	Software bool
	// ThreadRows is the most rows of sums that a thread holds in a matmul without matrices: 4 or 8.
	ThreadRows int

	// The rest is for cooperative matrices.
	Subgroup    int
	Float, Int8 MatrixShape
	// SmallTile and LargeTile are how many subgroups share a matmul's tile of 64 and of 128: so many down and across.
	SmallTile, LargeTile [2]int
	// Stages is the slabs of its operands that a matmul keeps in shared memory: 1, or 2 for 40 KiB.
	Stages int
	// Keys is how many attention takes at a time: 32, or 64 for 34 KiB of shared memory.
	Keys int
	// Split is the subgroups that share attention's sums for Float.M queries. More than 1 needs 32 keys and 36 KiB.
	Split int
	// Transposes says that a matrix loads as fast from rows as from columns.
	Transposes bool
}

// UsesSubgroups reports whether a Vulkan kernel needs full subgroups of the size in its VulkanTiling.
func (k *Kernel) UsesSubgroups() bool {
	return k.file == "vulkan/matmul.comp" || k.file == "vulkan/attention.comp" || strings.HasPrefix(k.file, "vulkan/workgroup_")
}

// Constants are a kernel's specialization constants, by their ids. The first is the threads in a group.
func (t VulkanTiling) Constants(k *Kernel) []uint32 {
	threads := k.Threads
	var own []int
	switch k.file {
	case "vulkan/dot_matmul.comp", "vulkan/packed_matmul.comp":
		threads = max(256, 16*k.TileRows/t.ThreadRows)
	case "vulkan/matmul.comp":
		shape := t.Float
		if strings.Contains(k.defines, "INT8=1") {
			shape = t.Int8
		}
		grid := t.LargeTile
		if k.TileRows == 64 {
			grid = t.SmallTile
		}
		threads = grid[0] * grid[1] * t.Subgroup
		own = []int{t.Subgroup, shape.M, shape.N, shape.K, t.Stages, k.TileRows / grid[0], k.TileRows / grid[1]}
	case "vulkan/attention.comp":
		threads = k.TileRows / t.Float.M * t.Split * t.Subgroup
		own = []int{t.Subgroup, t.Float.M, t.Float.N, t.Float.K, t.Keys, t.Split, flag(t.Transposes)}
	}
	constants := []uint32{uint32(threads), uint32(threads), uint32(flag(t.Software))}
	for _, value := range own {
		constants = append(constants, uint32(value))
	}
	return constants
}
