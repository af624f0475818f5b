package weights

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/reel/reel/ggml"
)

// roles holds one layer's tensors by their roles in the update. Parsing the update removes them.
type roles map[string]*ggml.Tensor

func (r roles) take(role string) *ggml.Tensor {
	t := r[role]
	delete(r, role)
	return t
}

func (r roles) has(prefix string) bool {
	return slices.ContainsFunc(slices.Collect(maps.Keys(r)), func(role string) bool { return strings.HasPrefix(role, prefix) })
}

// update parses the layer's update, except for its scales.
func (r roles) update(layer string) (u Update, err error) {
	kind := "LoRA"
	firstOK, secondOK := true, true
	switch {
	case r.has("lokr_"):
		kind = "LoKr"
		u.Kind = Kronecker
		u.Matrix, firstOK = r.lycoris("lokr_w1", "")
		u.Second, secondOK = r.lycoris("lokr_w2", "lokr_t2")
	case r.has("hada_"):
		kind = "LoHa"
		u.Kind = Hadamard
		u.Matrix, firstOK = r.lycoris("hada_w1", "hada_t1")
		u.Second, secondOK = r.lycoris("hada_w2", "hada_t2")
		secondOK = firstOK && secondOK && sameSize(u.Matrix, u.Second)
	case r["diff"] != nil:
		u.Kind = OneMatrix
		u.Full = r.take("diff")
	case len(r) > 1 || r["diff_b"] == nil:
		u.Kind = OneMatrix
		u.Matrix, firstOK = factored(Matrix{Down: r.take("down"), Up: r.take("up"), Core: r.take("mid")})
	}
	if !firstOK || !secondOK {
		return u, damaged("the %s factors of %s are not both there, or differ in rank", kind, layer)
	}
	u.Bias = r.take("diff_b")
	if u.Bias == nil {
		u.Bias = r.take("up.bias")
	}
	if !r.takeMagnitude(&u) {
		return u, damaged("the DoRA scale %v of %s fits neither the rows nor the columns of its update", u.Magnitude.Shape, layer)
	}
	if len(r) > 0 {
		return u, fmt.Errorf("it holds several adapters for %s; save the one that you want alone", layer)
	}
	return u, nil
}

func sameSize(a, b Matrix) bool {
	rows, columns := a.Size()
	otherRows, otherColumns := b.Size()
	return rows == otherRows && columns == otherColumns
}

// lycoris takes a matrix that is stored as NAME, or as NAME_a and NAME_b with perhaps a Tucker core.
func (r roles) lycoris(name, core string) (Matrix, bool) {
	if full := r.take(name); full != nil {
		return Matrix{Full: atLeast2D(full)}, true
	}
	m := Matrix{Up: r.take(name + "_a"), Down: r.take(name + "_b"), Core: r.take(core)}
	m.Transposed = m.Core != nil
	return factored(m)
}

// atLeast2D restores the outer axis of 1 that GGUFs drop.
func atLeast2D(t *ggml.Tensor) *ggml.Tensor {
	if len(t.Shape) == 1 {
		return Reshaped(t, 1, t.Len())
	}
	return t
}

// factored reports whether the factors are all there and fit each other.
func factored(m Matrix) (Matrix, bool) {
	if m.Down == nil || m.Up == nil {
		return m, false
	}
	m.Down, m.Up = atLeast2D(m.Down), atLeast2D(m.Up)
	rank := m.Rank()
	if m.Core != nil {
		coreFits := len(m.Core.Shape) >= 2 && m.Core.Dim(0) == rank && m.Core.Dim(1) == rank
		if !coreFits || m.Down.Len() != rank*m.Down.Dim(1) {
			return m, false
		}
	}
	if m.Transposed {
		return m, m.Up.Dim(0) == rank
	}
	return m, m.Up.Len() == m.Up.Dim(0)*rank
}

// takeMagnitude sets DoRA's magnitude, if there is one, and reports whether its length fits. PEFT's is always per row,
// though it stores a convolution's as [1, out, 1, 1]. LyCORIS's dora_scale is [out, 1...] or [1, in, 1...].
func (r roles) takeMagnitude(u *Update) bool {
	u.Magnitude = r.take("lora_magnitude_vector")
	ofPEFT := u.Magnitude != nil
	if !ofPEFT {
		u.Magnitude = r.take("dora_scale")
	}
	if u.Magnitude == nil {
		return true
	}
	rows, columns := u.Size()
	u.ByColumns = !ofPEFT && u.Magnitude.Dim(0) != rows
	if u.ByColumns {
		return columns%u.Magnitude.Len() == 0
	}
	return u.Magnitude.Len() == rows
}
