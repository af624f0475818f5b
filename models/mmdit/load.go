package mmdit

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/models"
	"github.com/reel/reel/nn"
	"github.com/reel/reel/weights"
)

// Config is what the shapes of the weights do not tell. A diffusers config.json overrides the first two.
type Config struct {
	// Axes has a head's RoPE channels for each coordinate of a Position. Without a config.json they are scaled to the
	// size of the heads.
	Axes   []int   `json:"axes_dims_rope"`
	Theta  float64 `json:"rope_theta"`
	SwiGLU bool    `json:"-"` // in place of GELU
	Biases bool    `json:"-"` // every linear layer must have one
}

// Prefixes are those that files have before a transformer's names.
var Prefixes = []string{"", "transformer.", "model.diffusion_model.", "diffusion_model."}

// Load binds the transformer under a prefix, in any naming, and removes its tensors from the set. It also lists the
// layers that a LoRA can change, in every naming. Fused weights are cut into layers of their own, which copies nothing.
func Load(set *weights.Set, prefix string, config Config) (*Transformer, []models.Layer, error) {
	table := ownNames(config.SwiGLU)
	own, err := takeTensors(set.Tensors, prefix, table, config.Biases)
	if err != nil {
		return nil, nil, err
	}
	layers := layersOf(own, table)
	t := &Transformer{config: config}
	if err := nn.Bind(own, "", t); err != nil {
		return nil, nil, err
	}
	if len(own) > 0 {
		return nil, nil, fmt.Errorf("the block before that of %s is missing", own[slices.Min(slices.Collect(maps.Keys(own)))].Name)
	}
	if err := t.checkBlocks(); err != nil {
		return nil, nil, err
	}
	return t, layers, t.readConfig(set.Config(prefix))
}

// takeTensors moves the tensors that the table knows to a map of their own, under the Transformer's names.
func takeTensors(tensors nn.Tensors, prefix string, table map[string][]string, needsBiases bool) (nn.Tensors, error) {
	first := cmp.Or(tensors[prefix+"img_in.weight"], tensors[prefix+"x_embedder.weight"])
	if first == nil || len(first.Shape) != 2 {
		return nil, fmt.Errorf("the matrix %simg_in.weight is missing", prefix)
	}
	own := nn.Tensors{}
	for _, full := range slices.Backward(slices.Sorted(maps.Keys(tensors))) { // a weight before its bias
		name, inside := strings.CutPrefix(full, prefix)
		dot := strings.LastIndexByte(name, '.')
		if !inside || dot < 0 {
			continue
		}
		pattern, number := cutNumber(name[:dot])
		parts, t, kind := table[pattern], tensors[full], name[dot:]
		isNorm := len(parts) == 1 && strings.HasSuffix(parts[0], "norm")
		if isNorm && kind == ".scale" {
			kind = ".weight"
		}
		if parts == nil || kind != ".weight" && (kind != ".bias" || isNorm) {
			continue
		}
		rank := 1
		if kind == ".weight" && !isNorm {
			rank = 2
		}
		if bias := prefix + name[:dot] + ".bias"; rank == 2 && needsBiases && tensors[bias] == nil {
			return nil, fmt.Errorf("the tensor %s is missing", bias)
		}
		bounds, ok := rowBounds(t, rank, parts, first.Dim(0))
		if !ok {
			return nil, fmt.Errorf("%s has the shape %v, in a model of width %d", full, t.Shape, first.Dim(0))
		}
		for i, part := range parts {
			key := withNumber(part, number) + kind
			if own[key] != nil {
				return nil, fmt.Errorf("%s and %s are the same layer", full, own[key].Name)
			}
			own[key] = weights.RowRange(t, bounds[i], bounds[i+1])
		}
		delete(tensors, full)
	}
	return own, nil
}

// rowBounds says where each layer of a fused tensor starts, and the last ends. The queries, the keys and the values
// have the model's width, and the other layers share the rest.
func rowBounds(t *ggml.Tensor, rank int, parts []string, width int) (bounds []int, ok bool) {
	if len(t.Shape) != rank {
		return nil, false
	}
	others := len(slices.DeleteFunc(slices.Clone(parts), isAttention))
	rest := t.Dim(0) - (len(parts)-others)*width
	bounds = []int{0}
	for i, part := range parts {
		rows := width
		if !isAttention(part) {
			rows = max(rest/others, 1)
		}
		bounds = append(bounds, bounds[i]+rows)
	}
	return bounds, bounds[len(parts)] == t.Dim(0)
}

// layersOf lists each layer once for each name that stands for it, alone or fused with others.
func layersOf(own nn.Tensors, table map[string][]string) (layers []models.Layer) {
	numbers := map[string][]string{} // of the blocks that have a layer
	for name := range own {
		if layer, ok := strings.CutSuffix(name, ".weight"); ok {
			pattern, number := cutNumber(layer)
			numbers[pattern] = append(numbers[pattern], number)
		}
	}
	for _, pattern := range slices.Sorted(maps.Keys(table)) {
		for _, number := range numbers[table[pattern][0]] {
			layers = append(layers, fusedLayers(own, withNumber(pattern, number), table[pattern], number)...)
		}
	}
	return layers
}

// fusedLayers lists the parts that one name stands for, or nothing if the model lacks one of them.
func fusedLayers(own nn.Tensors, name string, parts []string, number string) (layers []models.Layer) {
	rows := make([]int, len(parts))
	for i, part := range parts {
		part = withNumber(part, number)
		layer := models.Layer{Part: models.Diffusion, Names: []string{name}, Weight: own[part+".weight"], Bias: own[part+".bias"]}
		if layer.Weight == nil {
			return nil
		}
		rows[i] = layer.Weight.Dim(0)
		if len(parts) > 1 {
			layer.Piece, layer.Pieces, layer.PieceRows = i, len(parts), rows
		}
		if strings.HasSuffix(name, "y_norm") { // the original names call this weight "scale"
			layer.Names = append(layer.Names, name+".scale")
		}
		layers = append(layers, layer)
	}
	return layers
}

// checkBlocks looks for the layers that only some models have, and which nn.Bind therefore does not miss.
func (t *Transformer) checkBlocks() error {
	size := t.headSize()
	check := func(s *stream, double bool) error {
		switch {
		case (s.Modulation != nil) != (t.Shared == nil), (s.Gate != nil) != t.config.SwiGLU, (s.Down != nil) != double:
			return fmt.Errorf("the block of %s lacks a modulation or a feed-forward layer, or has one of another model", s.Value.Weight.Name)
		case s.Query.Norm.Len() != size || s.Key.Norm.Len() != size || size%2 != 0 || t.width()%size != 0:
			return fmt.Errorf("the norms beside %s do not make heads of %d in a width of %d", s.Value.Weight.Name, size, t.width())
		}
		return nil
	}
	var err error
	for _, b := range t.DoubleBlocks {
		err = cmp.Or(err, check(&b.Image, true), check(&b.Text, true))
	}
	for _, b := range t.SingleBlocks {
		err = cmp.Or(err, check(&b, false))
	}
	return err
}

func (t *Transformer) headSize() int { return t.DoubleBlocks[0].Image.Query.Norm.Len() }

func (t *Transformer) readConfig(text string) error {
	usual, size := t.config.Axes, t.headSize()
	t.config.Axes = nil
	for _, channels := range usual {
		t.config.Axes = append(t.config.Axes, channels*size/sum(usual))
	}
	stated := struct {
		*Config
		Double int `json:"num_layers"`
		Single int `json:"num_single_layers"`
	}{&t.config, len(t.DoubleBlocks), len(t.SingleBlocks)}
	if err := nn.ReadConfig(text, &stated); err != nil {
		return errors.New("its transformer's config.json cannot be read")
	}
	axes := t.config.Axes
	switch {
	case stated.Double != len(t.DoubleBlocks) || stated.Single != len(t.SingleBlocks):
		return fmt.Errorf("it has %d of its %d blocks", len(t.DoubleBlocks)+len(t.SingleBlocks), stated.Double+stated.Single)
	case len(axes) != len(usual):
		return fmt.Errorf("its axes_dims_rope of %v are not %d", axes, len(usual))
	}
	return cmp.Or(CheckAxes(axes, size), nn.CheckRoPETheta(t.config.Theta))
}

// CheckAxes refuses RoPE axes that do not make up a head of that size.
func CheckAxes(axes []int, size int) error {
	if sum(axes) != size || slices.ContainsFunc(axes, func(channels int) bool { return channels < 0 || channels > size || channels%2 != 0 }) {
		return fmt.Errorf("its axes_dims_rope of %v do not fit heads of %d", axes, size)
	}
	return nil
}

func sum(values []int) (total int) {
	for _, value := range values {
		total += value
	}
	return total
}
