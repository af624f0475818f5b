package pipeline

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/ggml/blocks"
	"github.com/reel/reel/internal/atomicfile"
	"github.com/reel/reel/internal/fault"
	"github.com/reel/reel/weights"
)

// StageConvert is the one stage of Convert.
const StageConvert Stage = "convert"

// Conversion describes a GGUF file to make from a model.
type Conversion struct {
	Input  string // a safetensors or GGUF file, or a Hugging Face or diffusers folder
	Output string // ends in .gguf
	// Type is f32, f16, bf16, q8_0, q6_K, q5_K, q4_K or q4_0, in any letter case. It applies to the matrices inside the
	// network's blocks. All other tensors keep their values.
	Type string

	Progress func(Progress) // may be nil
	Notice   func(string)   // may be nil; is told what the user may not expect
}

// Convert writes a model as GGUF, on all cores and in little memory. The output appears only when it is whole.
func Convert(ctx context.Context, c Conversion) (err error) {
	if err := ended(ctx); err != nil {
		return err
	}
	to, err := storedType(c.Type)
	if err != nil {
		return err
	}
	if err := c.checkPaths(); err != nil {
		return err
	}
	if c.Progress == nil {
		c.Progress = func(Progress) {}
	}
	set, err := weights.Peek(c.Input)
	if err != nil {
		return fault.Errorf(ErrModel, "%w", err)
	}
	defer func() { err = errors.Join(err, set.Close()) }()
	if err := newInputFiles(set.Files()...).refuse(c.Output); err != nil { // such as its second shard
		return err
	}
	plan, err := weights.NewConversion(set, to)
	if err != nil {
		return fault.Errorf(ErrModel, "%w", err)
	}
	if err := checkRoom(c.Output, plan.Size()); err != nil {
		return err
	}
	c.explain(plan, to)

	var files atomicfile.Batch
	defer files.Abandon()
	var unfit []string
	c.Progress(Progress{Stage: StageConvert, Loading: true})
	err = files.Fill(c.Output, func(file *os.File) (err error) {
		unread := ggml.ReadMapped(func() {
			unfit, err = plan.Write(ctx, file, func(share float64) { c.Progress(Progress{Stage: StageConvert, Fraction: share}) })
		})
		return cmp.Or(unread, err)
	})
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if unread := set.Resized(); unread != nil || errors.Is(err, ggml.ErrUnreadable) {
		return fault.Errorf(ErrModel, "%w", cmp.Or(unread, err))
	}
	if err == nil {
		err = files.Commit()
	}
	if err != nil {
		return fault.Errorf(ErrOutput, "cannot write %s: %w", c.Output, err)
	}
	c.Progress(Progress{Stage: StageConvert, Fraction: 1})
	if len(unfit) > 0 {
		c.noticef("%d tensors, such as %q, have values that are too large for %s or not finite, and keep them exactly", len(unfit), unfit[0], to)
	}
	return nil
}

func storedType(name string) (ggml.Type, error) {
	var names []string
	for _, t := range blocks.Quantizable() {
		if strings.EqualFold(strings.NewReplacer("-", "_", "fp", "f").Replace(strings.ToLower(strings.TrimSpace(name))), t.String()) {
			return t, nil
		}
		names = append(names, strings.Replace(strings.ToLower(t.String()), "_k", "_K", 1))
	}
	return 0, fault.Errorf(ErrRequest, "reel does not convert to the type %q; use one of %s", name, strings.Join(names, ", "))
}

func (c Conversion) checkPaths() error {
	if c.Input == "" {
		return fault.Errorf(ErrRequest, "no model to convert was given")
	}
	if output, err := os.Stat(c.Output); err == nil {
		// The files of a cached folder are links. The separator has the walk enter a folder that is a link itself.
		same := func(path string) bool { info, err := os.Stat(path); return err == nil && os.SameFile(info, output) }
		found := same(c.Input)
		_ = filepath.WalkDir(c.Input+string(filepath.Separator), func(path string, _ fs.DirEntry, _ error) error {
			found = found || !strings.EqualFold(filepath.Ext(path), ".gguf") && same(path) // a folder's GGUFs are not read
			return nil
		})
		if found {
			return fault.Errorf(ErrRequest, "the output %s is the input; give it another name", c.Output)
		}
	}
	if !strings.EqualFold(filepath.Ext(c.Output), ".gguf") {
		return fault.Errorf(ErrRequest, "the output %q does not end in .gguf, which is the only format that reel converts to", c.Output)
	}
	if err := atomicfile.Check(c.Output); err != nil {
		return fault.Errorf(ErrOutput, "cannot write %s: %w", c.Output, err)
	}
	return nil
}

// checkRoom asks the nearest folder that exists. Some network file systems cannot tell.
func checkRoom(path string, size int64) error {
	folder := filepath.Dir(path)
	free, err := weights.FreeSpace(folder)
	if errors.Is(err, fs.ErrNotExist) && folder != path {
		return checkRoom(folder, size)
	}
	if err == nil && uint64(size) > free {
		return fault.Errorf(ErrOutput, "the output needs %d MiB, and %s has %d MiB free; make room, or write to another disk", size>>20+1, folder, free>>20)
	}
	return nil
}

func (c Conversion) explain(plan *weights.Conversion, to ggml.Type) {
	if plan.Requantized > 0 {
		c.noticef("%d matrices are quantised already, and the errors add up; a BF16 or F16 file would give a better result", plan.Requantized)
	}
	if plan.Ragged > 0 {
		c.noticef("%d matrices keep their values, because %s needs rows that are a multiple of %d", plan.Ragged, to, to.BlockValues())
	} else if plan.Converted == 0 {
		c.noticef("no tensor changes to %s: each has that type already, or is one that must stay exact", to)
	}
}

func (c Conversion) noticef(format string, args ...any) {
	if c.Notice != nil {
		c.Notice(fmt.Sprintf(format, args...))
	}
}
