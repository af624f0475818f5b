package weights

import (
	"context"
	"errors"
	"math"
	"os"
	"runtime"

	"golang.org/x/sync/errgroup"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/ggml/blocks"
)

const (
	batchValues = 1 << 22 // are in memory at a time
	taskValues  = 1 << 14 // go to a core at a time
)

var errDoesNotFit = errors.New("a value does not fit the type")

// Write fills an empty file, and reports the share of the values that is done. It returns the names of the tensors
// that were stored exactly after all, because a value of theirs is too large for the wanted type or is not finite.
func (c *Conversion) Write(ctx context.Context, file *os.File, progress func(share float64)) (unfit []string, err error) {
	var done, total float64
	for _, e := range c.entries {
		total += float64(e.values())
	}
	at, buffer := int64(len(ggufHeader(c.keys, c.listing()))), make([]byte, 4*batchValues)
	for i := range c.entries {
		e := &c.entries[i]
		for first, n := 0, 0; first < e.values(); first += n {
			if err := ctx.Err(); err != nil {
				return nil, err
			}
			if len(unfit) == 0 || unfit[len(unfit)-1] != e.name { // the share never falls
				progress((done + float64(first)) / total)
			}
			n = min(batchValues, e.values()-first)
			data, offset, err := e.convert(buffer, first, n)
			if errors.Is(err, errDoesNotFit) {
				e.to, first, n, unfit = e.exact, 0, 0, append(unfit, e.name)
				err = file.Truncate(at)
			} else if err == nil {
				_, err = file.WriteAt(data, at+int64(offset))
			}
			if err != nil {
				return nil, err
			}
			if e.forget != nil {
				e.forget(e.data[:e.sourceBytes(first+n)])
			}
		}
		done, at = done+float64(e.values()), at+e.size()+padding(e.size())
	}
	// The header comes last, when the types are known. Lengthening the file pads the last tensor.
	if _, err := file.WriteAt(ggufHeader(c.keys, c.listing()), 0); err != nil {
		return nil, err
	}
	return unfit, file.Truncate(at)
}

// sourceBytes is the size of the first n values as they are stored now.
func (e *entry) sourceBytes(n int) int {
	if e.rawKind != 0 || e.f64 {
		return len(e.data) / e.values() * n
	}
	return e.from.Bytes(n)
}

// convert gives n values in their new form, which may lie in the buffer, and their offset in the new tensor.
func (e *entry) convert(buffer []byte, first, n int) (data []byte, offset int, err error) {
	if e.rawKind != 0 || e.to == e.from && !e.f64 && e.scaled == nil {
		return e.data[e.sourceBytes(first):e.sourceBytes(first+n)], e.sourceBytes(first), nil
	}
	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0))
	for at := 0; at < n; at += taskValues {
		group.Go(func() error {
			values := make([]float32, min(taskValues, n-at))
			if err := ggml.ReadMapped(func() { e.decode(values, first+at) }); err != nil {
				return err
			}
			if dst := buffer[e.to.Bytes(at):]; e.to == e.exact {
				e.to.Encode(dst, values)
			} else if !blocks.Quantize(e.to, dst, values) {
				return errDoesNotFit
			}
			return nil
		})
	}
	return buffer[:e.to.Bytes(n)], e.to.Bytes(first), group.Wait()
}

// decode gives the true values from the first on, which starts a block.
func (e *entry) decode(values []float32, first int) {
	data := e.data[e.sourceBytes(first):]
	if e.f64 {
		for i := range values {
			values[i] = float32(math.Float64frombits(little.Uint64(data[8*i:])))
		}
		return
	}
	if e.scaled != nil {
		blocks.DequantizeWeight(e.scaled, values, first)
		return
	}
	blocks.Dequantize(e.from, values, data)
}
