package tools

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/ggml/blocks"
	"github.com/reel/reel/internal/atomicfile"
	"github.com/reel/reel/internal/fault"
	"github.com/reel/reel/internal/suggest"
	"github.com/reel/reel/pipeline/internal/modelfiles"
	"github.com/reel/reel/pipeline/internal/output"
	"github.com/reel/reel/weights"
)

// Conversion describes a GGUF file to make. pipeline.Conversion describes Input, Output and Type.
type Conversion struct {
	Input, Output, Type string

	Started  func()                 // is called when all checks have passed
	Progress func(fraction float64) // gets 1 last, when the output is in place
	Notice   modelfiles.Notice
}

// Run checks all that it can before it writes, and the output appears only when it is whole.
func (c Conversion) Run(ctx context.Context) (err error) {
	to, err := parseType(c.Type)
	if err != nil {
		return err
	}
	if err := c.checkPaths(); err != nil {
		return err
	}
	set, err := weights.Peek(c.Input)
	if err != nil {
		return fault.Errorf(fault.ErrModel, "%w", err)
	}
	defer func() { err = errors.Join(err, set.Close()) }()
	protected := output.Protect(set.Files()...) // a sharded input has more files than the one that was named
	if err := protected.Check(c.Output); err != nil {
		return err
	}
	plan, err := weights.NewConversion(set, to)
	if err != nil {
		return fault.Errorf(fault.ErrModel, "%w", err)
	}
	if err := checkDiskSpace(c.Output, plan.Size()); err != nil {
		return err
	}
	c.explain(plan, to)
	c.Started()
	unconverted, err := c.write(ctx, set, plan)
	if err != nil {
		return err
	}
	c.Progress(1)
	if len(unconverted) > 0 {
		c.Notice.Printf("%d tensors, such as %q, have values that are too large for %s or not finite, and keep them exactly",
			len(unconverted), unconverted[0], to)
	}
	return nil
}

// write returns the names of the tensors whose values the type cannot hold.
func (c Conversion) write(ctx context.Context, set *weights.Set, plan *weights.Conversion) (unconverted []string, err error) {
	var files atomicfile.Batch
	defer files.Abandon()
	err = files.Fill(c.Output, func(file *os.File) (writeErr error) {
		readErr := ggml.ReadMapped(func() { unconverted, writeErr = plan.Write(ctx, file, c.Progress) })
		return cmp.Or(readErr, writeErr)
	})
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	resized := set.Resized()
	if resized != nil || errors.Is(err, ggml.ErrUnreadable) {
		return nil, fault.Errorf(fault.ErrModel, "%w", cmp.Or(resized, err))
	}
	if err == nil {
		err = files.Commit()
	}
	if err != nil {
		return nil, fault.Errorf(fault.ErrOutput, "cannot write %s: %w", c.Output, err)
	}
	return unconverted, nil
}

// parseType also accepts spellings such as "FP16" and "q4-k".
func parseType(name string) (ggml.Type, error) {
	normalized := strings.ToLower(strings.TrimSpace(name))
	normalized = strings.NewReplacer("-", "_", "fp", "f").Replace(normalized)
	var known []string
	for _, t := range blocks.Quantizable() {
		if strings.EqualFold(normalized, t.String()) {
			return t, nil
		}
		known = append(known, strings.Replace(strings.ToLower(t.String()), "_k", "_K", 1))
	}
	return 0, fault.Errorf(fault.ErrRequest, "reel does not convert to the type %q%s; use one of %s",
		name, suggest.Hint(normalized, known), strings.Join(known, ", "))
}

func (c Conversion) checkPaths() error {
	switch {
	case c.Input == "":
		return fault.Errorf(fault.ErrRequest, "no model to convert was given")
	case c.outputIsInput():
		return fault.Errorf(fault.ErrRequest, "the output %s is the input; give it another name", c.Output)
	case !isGGUF(c.Output):
		return fault.Errorf(fault.ErrRequest, "the output %q does not end in .gguf, which is the only format that reel converts to", c.Output)
	}
	if err := atomicfile.Check(c.Output); err != nil {
		return fault.Errorf(fault.ErrOutput, "cannot write %s: %w", c.Output, err)
	}
	return nil
}

func isGGUF(path string) bool { return strings.EqualFold(filepath.Ext(path), ".gguf") }

// outputIsInput also compares the output with the files in an input folder, which in a Hugging Face cache are links.
func (c Conversion) outputIsInput() bool {
	existing, err := os.Stat(c.Output)
	if err != nil {
		return false
	}
	isOutput := func(path string) bool {
		info, err := os.Stat(path)
		return err == nil && os.SameFile(info, existing)
	}
	found := isOutput(c.Input)
	// The trailing separator makes WalkDir enter a folder that is itself a link.
	_ = filepath.WalkDir(c.Input+string(filepath.Separator), func(path string, _ fs.DirEntry, _ error) error {
		if !isGGUF(path) && isOutput(path) { // a folder's GGUF files are not read
			found = true
		}
		return nil
	})
	return found
}

// checkDiskSpace asks the nearest folder that exists. It passes on a file system that cannot tell, as some on a network.
func checkDiskSpace(path string, size int64) error {
	folder := filepath.Dir(path)
	free, err := weights.FreeSpace(folder)
	if errors.Is(err, fs.ErrNotExist) && folder != path {
		return checkDiskSpace(folder, size)
	}
	if err == nil && uint64(size) > free {
		return fault.Errorf(fault.ErrOutput, "the output needs %d MiB, and %s has %d MiB free; make room, or write to another disk",
			size>>20+1, folder, free>>20)
	}
	return nil
}

// explain sends a notice for each way in which the output will differ from what the user may expect.
func (c Conversion) explain(plan *weights.Conversion, to ggml.Type) {
	if plan.Requantized > 0 {
		c.Notice.Printf("%d matrices are quantized already, and the errors add up; a BF16 or F16 file would give a better result", plan.Requantized)
	}
	switch {
	case plan.Ragged > 0:
		c.Notice.Printf("%d matrices keep their values, because %s needs rows that are a multiple of %d", plan.Ragged, to, to.BlockValues())
	case plan.Converted == 0:
		c.Notice.Printf("no tensor changes to %s: each has that type already, or is one that must stay exact", to)
	}
}
