package weights

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/ggml/blocks"
)

// LoRA holds the updates of an adapter file: LoRA, LoCon, LoHa, LoKr, DoRA or full differences.
type LoRA struct {
	Updates map[string]Update // by their layers' names, as the file spells them
	Others  []string          // the tensors that belong to no update
}

// UpdateKind says how an update's matrices make the difference to a weight.
type UpdateKind int

// The kinds. The zero value leaves the weight alone, and so only the bias changes.
const (
	OneMatrix UpdateKind = iota + 1 // LoRA, LoCon and full differences
	Hadamard                        // LoHa: the element-wise product of both matrices
	Kronecker                       // LoKr
)

// Update adds Scale times a difference to a layer's weight, and BiasScale·Bias to its bias.
type Update struct {
	Kind UpdateKind
	Matrix
	Second Matrix
	Scale  float32

	// Magnitude, unless nil, is DoRA's: the norms that the changed weight's rows get, or with ByColumns its input channels.
	Magnitude *ggml.Tensor
	ByColumns bool

	Bias      *ggml.Tensor // may be nil
	BiasScale float32
}

// Matrix is stored either in full or as Up·Down. A kernel's axes are folded into its columns.
type Matrix struct {
	Full     *ggml.Tensor
	Down, Up *ggml.Tensor // [rank, in, kernel...] and [out, rank, ones...]
	// Core, unless nil, is the [rank, rank, kernel...] of a Tucker decomposition. Down then has no kernel.
	Core       *ggml.Tensor
	Transposed bool // Up is stored as [rank, out]
}

// Size gives the rows and columns of the matrix.
func (m Matrix) Size() (rows, columns int) {
	if m.Full != nil {
		return m.Full.Dim(0), m.Full.Len() / m.Full.Dim(0)
	}
	rank := m.Rank()
	rows, columns = m.Up.Len()/rank, m.Down.Len()/rank
	if m.Core != nil {
		columns *= m.Core.Len() / (rank * rank)
	}
	return rows, columns
}

// Rank is that of the factors, or the most that a full matrix can have.
func (m Matrix) Rank() int {
	if m.Full != nil {
		return min(m.Size())
	}
	return m.Down.Dim(0)
}

// Size gives the rows and columns of the difference to the weight.
func (u Update) Size() (rows, columns int) {
	rows, columns = u.Matrix.Size()
	if u.Kind == Kronecker {
		innerRows, innerColumns := u.Second.Size()
		return rows * innerRows, columns * innerColumns
	}
	return rows, columns
}

// Rank is the one that the update was trained with: that of its factors, if it has any.
func (u Update) Rank() int {
	switch {
	case u.Kind == 0:
		return 1
	case u.Second.Down != nil:
		return u.Second.Rank()
	}
	return u.Matrix.Rank()
}

// A tensor's name is its layer's, then its role, and perhaps the name of a PEFT adapter.
var (
	factorName = regexp.MustCompile(`^(.+?)[._]lora(?:_linear_layer)?[._](A|B|down|up|mid)(?:\.[\w-]+)??(?:\.(weight|bias))?$`)
	roleName   = regexp.MustCompile(`^(.+?)\.(?:(lokr_(?:w[12](?:_[ab])?|t2)|hada_(?:w[12]_[ab]|t[12])|lora_magnitude_vector)(?:\.[\w-]+)??` +
		`|(dora_scale|magnitude|diff|diff_b|w_norm|b_norm))(?:\.weight)?$`)
	// XLabs numbers the image's and the text's layers after "lora".
	xlabsName = regexp.MustCompile(`^(.+\.processor\.(?:qkv|proj))_lora([12])\.(down|up)\.weight$`)

	sameRole = map[string]string{
		"A": "down", "B": "up", "w_norm": "diff", "b_norm": "diff_b", "magnitude": "lora_magnitude_vector",
	}
)

// roleOf splits a tensor's name. Both results are "" if it is no part of an update that reel knows.
func roleOf(name string) (layer, role string) {
	if block, ok := strings.CutSuffix(name, ".diff_m"); ok { // as LightX2V spells the difference of a table
		return block + ".modulation", "diff"
	}
	if match := xlabsName.FindStringSubmatch(name); match != nil {
		return match[1] + match[2], match[3]
	}
	if match := factorName.FindStringSubmatch(name); match != nil {
		role = cmp.Or(sameRole[match[2]], match[2])
		switch {
		case match[3] != "bias":
			return match[1], role
		case role == "up":
			return match[1], "up.bias"
		}
		return "", ""
	}
	if match := roleName.FindStringSubmatch(name); match != nil {
		role = match[2] + match[3]
		return match[1], cmp.Or(sameRole[role], role)
	}
	return "", ""
}

// LoRA parses the set as an adapter. The result has no Updates if the set is something else.
func (s *Set) LoRA() (*LoRA, error) {
	layers := map[string]roles{}
	others := map[string]bool{}
	for name := range s.Raw {
		others[name] = true
	}
	for name, t := range s.Tensors {
		layer, role := roleOf(name)
		switch {
		case role == "" || len(t.Shape) == 0 || t.Type == ggml.I32:
			others[name] = true
		case layers[layer] == nil:
			layers[layer] = roles{role: t}
		case layers[layer][role] != nil:
			return nil, fmt.Errorf("%s: it holds several adapters for %s; save the one that you want alone", s.Path, layer)
		default:
			layers[layer][role] = t
		}
	}
	l := &LoRA{Updates: map[string]Update{}}
	config := s.adapterConfig()
	for _, layer := range slices.Sorted(maps.Keys(layers)) {
		_, scalesBias := layers[layer]["up.bias"]
		u, err := layers[layer].update(layer)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", s.Path, err)
		}
		u.Scale = float32(s.scaleOf(layer, u, config))
		u.BiasScale = 1
		if scalesBias {
			u.BiasScale = u.Scale
		}
		delete(others, layer+".alpha")
		if _, ok := s.scalar(layer + ".scale"); ok {
			delete(others, layer+".scale")
		}
		l.Updates[layer] = u
	}
	l.Others = slices.Sorted(maps.Keys(others))
	return l, nil
}

// scaleOf follows the trainers: alpha counts only where there are factors, except in PEFT's LoKr.
func (s *Set) scaleOf(layer string, u Update, config adapterConfig) float64 {
	if u.Down == nil && u.Second.Down == nil {
		if u.Kind == Kronecker {
			return config.fullLoKrScale(layer)
		}
		return 1
	}
	rank := float64(u.Rank())
	if scale, ok := s.scalar(layer + ".scale"); ok {
		return scale
	}
	if alpha, ok := s.scalar(layer + ".alpha"); ok {
		return alpha / rank
	}
	return config.scale(layer, rank)
}

func (s *Set) scalar(name string) (float64, bool) {
	if raw := s.Raw[name]; raw.Type == "I64" && len(raw.Data) == 8 {
		return float64(int64(binary.LittleEndian.Uint64(raw.Data))), true
	}
	t := s.Tensors[name]
	if t == nil || t.Len() != 1 {
		return 0, false
	}
	if t.Type == ggml.I32 {
		return float64(int32(binary.LittleEndian.Uint32(t.Data))), true
	}
	var value [1]float32
	blocks.Dequantize(t.Type, value[:], t.Data)
	return float64(value[0]), true
}
