package batch

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/internal/seeded"
	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/jobs"
	"github.com/reel/reel/weights"
)

func taskWith(in jobs.Input) *task { return &task{inputs: map[string]jobs.Input{in.ID(): in}} }

func TestLargeInputsAreCopiedInTurnAndRemovedAfterTheirLastJob(t *testing.T) {
	var inputs []jobs.Input
	for _, name := range []string{"a", "b"} {
		path := filepath.Join(t.TempDir(), name)
		must(t, os.WriteFile(path, []byte(name), 0o600))
		in := testenv.Must(jobs.HashInput(path))(t)
		in.Bytes = 2 * copyAheadBytes
		inputs = append(inputs, in)
	}
	tasks := []*task{taskWith(inputs[0]), taskWith(inputs[0]), taskWith(inputs[1])}
	if group := (&queue{tasks: tasks, devices: 1, groupSize: maxGroupSize}).take(); len(group) != 2 {
		t.Errorf("the first group has %d tasks", len(group))
	}
	c := newCopies(t.Context(), t.TempDir(), tasks)
	want := func(count int) {
		t.Helper()
		if found, _ := filepath.Glob(filepath.Join(c.folder, "*", "*")); len(found) != count {
			t.Errorf("the copies are %q", found)
		}
	}
	want(0)
	must(t, c.ensure(t.Context(), inputs[0]))
	c.release(tasks[0])
	want(1)
	c.release(tasks[1])
	want(0)
}

func TestAllShardsOfAnInputAreHashedAndCopied(t *testing.T) {
	t.Chdir(t.TempDir())
	const first, second = "x-00001-of-00002.safetensors", "x-00002-of-00002.safetensors"
	seeded.Write(t, first, map[string]*ggml.Tensor{"a": seeded.Tensor("a", 4)}, "")
	seeded.Write(t, second, map[string]*ggml.Tensor{"b": seeded.Tensor("b", 4)}, "")
	in := testenv.Must(jobs.HashInput(first))(t)
	c := newCopies(t.Context(), t.TempDir(), []*task{taskWith(in)})
	set := testenv.Must(weights.Open(c.pathOf(in.ID())))(t)
	if len(set.Tensors) != 2 {
		t.Errorf("the copy has %d tensors", len(set.Tensors))
	}
	must(t, set.Close())
	seeded.Write(t, second, map[string]*ggml.Tensor{"b": seeded.Tensor("other", 4)}, "")
	if testenv.Must(jobs.HashInput(first))(t).Version() == in.Version() {
		t.Error("a change in the second shard goes unnoticed")
	}
}
