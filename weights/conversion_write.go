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
	batchValues = 1 << 22 // values in memory at a time
	taskValues  = 1 << 14 // values in one goroutine's task
)

var errDoesNotFit = errors.New("a value does not fit the type")

// Write fills an empty file, and reports the fraction of the values that is done. It returns the names of the tensors
// that were stored exactly after all, because a value of theirs is too large for the wanted type or is not finite.
func (c *Conversion) Write(ctx context.Context, file *os.File, progress func(fraction float64)) (unfit []string, err error) {
	var done, total float64
	for _, e := range c.entries {
		total += float64(e.values())
	}
	at := int64(len(ggufHeader(c.keys, c.listing())))
	buffer := make([]byte, 4*batchValues)
	for i := range c.entries {
		e := &c.entries[i]
		for first, n := 0, 0; first < e.values(); first += n {
			if err := ctx.Err(); err != nil {
				return nil, err
			}
			if len(unfit) == 0 || unfit[len(unfit)-1] != e.name { // progress never goes back when a tensor starts again
				progress((done + float64(first)) / total)
			}
			n = min(batchValues, e.values()-first)
			data, offset, err := e.convert(buffer, first, n)
			if errors.Is(err, errDoesNotFit) {
				// Start this tensor again, in its lossless type.
				e.to = e.exact
				first, n = 0, 0
				unfit = append(unfit, e.name)
				err = file.Truncate(at)
			} else if err == nil {
				_, err = file.WriteAt(data, at+int64(offset))
			}
			if err != nil {
				return nil, err
			}
			if e.files != nil {
				e.files.Forget(e.data[:e.sourceBytes(first+n)])
			}
		}
		done += float64(e.values())
		at += e.size() + padding(e.size())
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

// convert returns n values in their new type, possibly in the buffer, and their byte offset in the new tensor.
func (e *entry) convert(buffer []byte, first, n int) (data []byte, offset int, err error) {
	if e.rawKind != 0 || e.to == e.from && !e.f64 && e.scaled == nil {
		return e.data[e.sourceBytes(first):e.sourceBytes(first+n)], e.sourceBytes(first), nil
	}
	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0))
	for at := 0; at < n; at += taskValues {
		group.Go(func() error {
			values := make([]float32, min(taskValues, n-at))
			if err := ggml.ReadMapped(func() { e.dequantize(values, first+at) }); err != nil {
				return err
			}
			dst := buffer[e.to.Bytes(at):]
			if e.to == e.exact {
				e.to.Encode(dst, values)
			} else if !blocks.Quantize(e.to, dst, values) {
				return errDoesNotFit
			}
			return nil
		})
	}
	return buffer[:e.to.Bytes(n)], e.to.Bytes(first), group.Wait()
}

// dequantize fills values, starting at the index first, which must start a block.
func (e *entry) dequantize(values []float32, first int) {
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
