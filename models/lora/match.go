// Package lora applies LoRAs and the other kinds of adapter to the graphs of any model.
//
// This package is part of the engine. It is not offered as an API and may change in any release.
package lora

import (
	"fmt"
	"maps"
	"slices"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/models"
	"github.com/reel/reel/weights"
)

// Change is an update matched to the tensor that it changes, layer.Weight. A bias is changed as a layer of its own.
type Change struct {
	layer    models.Layer
	update   weights.Update
	strength float32
	// pieces are the layer.Pieces weights that the update sees as one. DoRA's norms of columns span them all.
	pieces []*ggml.Tensor
}

// Match pairs a file's updates with layers. It also returns the file's unused names, such as those of layers that a
// slimmed model lacks.
func Match(file *weights.LoRA, strength float32, layers []models.Layer) (changes []Change, unmatched []string, err error) {
	names := newIndex(file)
	left := maps.Clone(file.Updates)
	changed := map[*ggml.Tensor][]models.Layer{}
	pieces := map[string][]*ggml.Tensor{}
	add := func(c Change) {
		// A file may hold the same update under a second name, which must not apply twice.
		done := changed[c.layer.Weight]
		if !slices.ContainsFunc(done, func(other models.Layer) bool { return overlap(c.layer, other) }) {
			changes = append(changes, c)
			changed[c.layer.Weight] = append(done, c.layer)
		}
	}
	for _, layer := range layers {
		for _, name := range names.of(layer) {
			update := file.Updates[name]
			delete(left, name)
			if err := check(update, layer); err != nil {
				return nil, nil, fmt.Errorf("its update of %s %w", name, err)
			}
			if layer.Pieces > 0 {
				if pieces[name] == nil {
					pieces[name] = make([]*ggml.Tensor, layer.Pieces)
				}
				pieces[name][layer.Piece] = layer.Weight
			}
			if update.Kind != 0 {
				add(Change{layer, update, strength, pieces[name]})
			}
			if update.Bias != nil {
				add(biasChange(layer, update, strength))
			}
		}
	}
	unmatched = slices.Sorted(maps.Keys(left))
	if name := underUnknownPrefix(unmatched, layers); name != "" {
		return nil, nil, fmt.Errorf("its update of %s names a layer of the model under a prefix that reel does not know", name)
	}
	return changes, append(unmatched, file.Others...), nil
}

func biasChange(layer models.Layer, update weights.Update, strength float32) Change {
	layer.Weight = layer.Bias
	layer.Transposed = false
	difference := weights.Update{Kind: weights.OneMatrix, Matrix: weights.Matrix{Full: update.Bias}, Scale: update.BiasScale}
	return Change{layer: layer, update: difference, strength: strength}
}

// check returns an error if an update does not fit its layer. Its text continues "its update of NAME".
func check(u weights.Update, layer models.Layer) error {
	rows := updatedRows(layer)
	columns := layer.Weight.Len() / allRows(layer)
	switch {
	case u.Bias != nil && layer.Bias == nil:
		return fmt.Errorf("changes a bias of %v, where the model has none", u.Bias.Shape)
	case u.Bias != nil && u.Bias.Len() != rows:
		return fmt.Errorf("changes a bias of %v, where the model's is [%d]", u.Bias.Shape, rows)
	case u.Kind == 0:
		return nil
	}
	itsRows, itsColumns := u.Size()
	switch {
	case itsRows == rows && itsColumns == columns:
	case u.Kind == weights.OneMatrix && u.Full == nil:
		return fmt.Errorf("has the factors %v and %v, where the model's weight is [%d %d]", u.Up.Shape, u.Down.Shape, rows, columns)
	case u.Kind == weights.OneMatrix && rows == 1 && u.Full.Len() == columns: // GGUFs drop an outer axis of 1
	default:
		return fmt.Errorf("is [%d %d], where the model's weight is [%d %d]", itsRows, itsColumns, rows, columns)
	}
	if channels := columns / kernelSize(layer.Weight); u.ByColumns && u.Magnitude.Len() != channels {
		return fmt.Errorf("has a DoRA scale of %v, where the model's weight has %d input channels", u.Magnitude.Shape, channels)
	}
	return nil
}

// kernelSize is the number of a convolution's taps, or 1.
func kernelSize(weight *ggml.Tensor) int {
	if len(weight.Shape) <= 2 {
		return 1
	}
	return weight.Len() / (weight.Dim(0) * weight.Dim(1))
}

// allRows is the number of the weight's outputs.
func allRows(layer models.Layer) int {
	if layer.Transposed {
		return layer.Weight.Dim(-1)
	}
	return layer.Weight.Dim(0)
}

// rowsOf is the number of outputs that the layer's names refer to, which is fewer for a part of a fused weight.
func rowsOf(layer models.Layer) int {
	if layer.Rows == 0 {
		return allRows(layer)
	}
	return layer.Rows
}

// updatedRows is the number of outputs of an update under the layer's names, which is more for fused weights.
func updatedRows(layer models.Layer) int { return rowsOfPieces(layer, max(layer.Pieces, 1)) }

// rowsOfPieces counts the outputs of the first of the weights that the layer's names stand for.
func rowsOfPieces(layer models.Layer, pieces int) (rows int) {
	if layer.PieceRows == nil {
		return pieces * rowsOf(layer)
	}
	for _, n := range layer.PieceRows[:pieces] {
		rows += n
	}
	return rows
}

func overlap(a, b models.Layer) bool {
	return a.First < b.First+rowsOf(b) && b.First < a.First+rowsOf(a)
}
