package selfcheck

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/reel/reel/backends/gpu"
	"github.com/reel/reel/ggml/compiler"
	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/shaders"
)

func TestOnlyTheFirstUseTouchesTheDevice(t *testing.T) {
	onCard(t, func(t *testing.T, c *card) {
		c.want(t, "new")
		if c.opens != 1 || slices.ContainsFunc(c.triedKernels(), func(name string) bool { return strings.HasPrefix(name, "old") }) {
			t.Errorf("a sound card was opened %d times, for %q", c.opens, c.triedKernels())
		}
		c.endProcess()
		c.want(t, "new")
		if known, err := c.device().Known(); c.opens != 0 || err != nil || known.Set != 0 || !known.Speed.Measured() {
			t.Errorf("opened %d times more; %+v, %v", c.opens, known, err)
		}

		updated := c.device()
		updated.Identity.Driver = "newer"
		if known, _ := updated.Known(); known.Set != AnySet {
			t.Error("the verdict holds for another driver")
		}
	})
}

func TestAFaultyKernelGivesWayToTheNext(t *testing.T) {
	for name, test := range map[string]struct {
		defect defect
		faulty []string
		set    string
	}{
		"a wrong tile":               {wrong, []string{"new_matmul_128"}, "new"},
		"a tile that does not build": {unbuildable, []string{"new_conv_64"}, "new"},
		"all tiles":                  {wrong, []string{"new_matmul_128", "new_matmul_64"}, "old"},
		"all sets but f32":           {unbuildable, []string{"new_conv_128", "new_conv_64", "old_conv_128", "old_conv_64"}, "f32"},
		"attention, which makes the next set faster": {wrong, []string{"new_attention"}, "old"},
		"a portable tile": {unbuildable, []string{"matmul_128"}, "new"},
		"the rare types":  {wrong, []string{"dequantize_rare"}, "new"},
	} {
		t.Run(name, func(t *testing.T) {
			onCard(t, func(t *testing.T, c *card) {
				c.rates["old"] = 35e9
				for _, kernel := range test.faulty {
					c.defects[kernel] = test.defect
				}
				for _, kernel := range c.want(t, test.set, test.faulty...).Kernels() {
					if c.defects[kernel.Name] != sound {
						t.Errorf("jobs may launch %s", kernel.Name)
					}
				}
			})
		})
	}
}

func TestAWrongHelperDoesNotTakeTheMatMulsWithIt(t *testing.T) {
	onCard(t, func(t *testing.T, c *card) {
		c.sets[0].Int8 = tiles("int8")
		c.sets[0].Matrix.FusedQuantize = shaders.TensorCores.FusedQuantize
		c.rates["int8"] = 160e9
		helper := shaders.TensorCores.FusedQuantize[0].Name
		c.defects[helper] = wrong
		if traits := c.want(t, "new", helper); len(traits.Int8) != 2 || !traits.PrefersInt8 {
			t.Errorf("int8 was lost: %+v", traits.KernelSet)
		}
	})
}

func TestAJobThatNeedsAFaultyKernelIsRefused(t *testing.T) {
	onCard(t, func(t *testing.T, c *card) {
		c.defects["dequantize_rare"] = wrong
		backend := gpu.New(&mockDriver{c, c.sets[0]}, gpu.Limits{}).With(c.want(t, "new", "dequantize_rare"))
		var refused []string
		for _, probe := range probes() {
			if backend.Prepare(probe.Plan(backend.Target(compiler.Fast))) != nil {
				refused = append(refused, probe.Name)
			}
		}
		if !slices.Contains(refused, "dequantize IQ1_S") || slices.Contains(refused, "dequantize Q4_K") {
			t.Errorf("refused %q", refused)
		}
	})
}

func TestADeviceFailsWithAKernelThatNoOtherReplaces(t *testing.T) {
	onCard(t, func(t *testing.T, c *card) {
		c.defects["norm_rows"] = wrong
		c.wantFailure(t, `the kernel norm_rows fails the case "layer norm"`)
		c.endProcess()
		c.wantFailure(t, "run reel check to try again")
		if c.opens != 0 {
			t.Error("it was tried again")
		}
		clear(c.defects)
		if verdict, err := c.check(t.Context(), Options{Set: AnySet, Again: true}); err != nil || len(verdict.Faults) > 0 {
			t.Errorf("a new check gave %+v, %v", verdict, err)
		}
	})
}

func TestANamedSetIsUsedOrRefused(t *testing.T) {
	onCard(t, func(t *testing.T, c *card) {
		if verdict, err := c.check(t.Context(), Options{Set: 1}); err != nil || verdict.Set != 1 || c.tried["new_attention"] > 0 {
			t.Errorf("%+v, %v, after %q", verdict, err, c.triedKernels())
		}
		c.defects["new_conv_64"] = unbuildable
		c.defects["new_conv_128"] = unbuildable
		if _, err := c.check(t.Context(), Options{Set: 0}); err == nil || !strings.Contains(err.Error(), "does not build: no such instruction;") {
			t.Errorf("got %v", err)
		}
	})
}

func TestTheNextRunAvoidsAKernelThatStoppedTheDevice(t *testing.T) {
	for name, defect := range map[string]defect{"poisons": poisons, "hangs": hangs, "crashes": crashesRun} {
		t.Run(name, func(t *testing.T) {
			onCard(t, func(t *testing.T, c *card) {
				c.defects["new_conv_128"] = defect
				c.wantFailure(t, "the kernel new_conv_128 stopped it")
				c.wantFailure(t, "") // the same process blames no other kernel
				c.endProcess()
				c.want(t, "new", "new_conv_128")
				if c.tried["new_conv_128"] > 0 {
					t.Error("it was tried again")
				}
			})
		})
	}
}

func TestAKernelThatCrashesTheCompilerIsFound(t *testing.T) {
	onCard(t, func(t *testing.T, c *card) {
		c.defects["new_conv_128"] = crashesBuild
		for range 2 { // among all kernels, and then alone
			c.wantFailure(t, "")
			c.endProcess()
		}
		c.want(t, "new", "new_conv_128")
	})
}

func TestOneKilledProcessDoesNotCostTheDevice(t *testing.T) {
	onCard(t, func(t *testing.T, c *card) {
		c.defects["copy"] = crashesRun
		c.wantFailure(t, "")
		c.endProcess()
		forgiving := records.Load(c.device().Key())

		c.wantFailure(t, "")
		c.endProcess()
		c.wantFailure(t, "the kernel copy was being tried when the process ended")

		clear(c.defects)
		if err := records.Store(c.device().Key(), forgiving); err != nil {
			t.Fatal(err)
		}
		c.want(t, "new")
	})
}

func TestCancelingBlamesNoKernel(t *testing.T) {
	onCard(t, func(t *testing.T, c *card) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		if _, err := c.check(ctx, Options{Set: AnySet}); !errors.Is(err, context.DeadlineExceeded) {
			t.Fatalf("got %v", err)
		}
		time.Sleep(time.Second) // for the launch to end
		c.want(t, "new")
	})
}

func TestABadCacheCostsOnlyTime(t *testing.T) {
	onCard(t, func(t *testing.T, c *card) {
		c.want(t, "new")
		folder := os.Getenv("REEL_CACHE_DIR")
		path := testenv.Must(filepath.Glob(filepath.Join(folder, "devices-v1", "*", "*.json")))(t)[0]
		for _, damage := range []string{`{"passed":["new"],"spe`, `{"passed":["new"],"timings":{"new":{"f32":-1}}}`} {
			if err := os.WriteFile(path, []byte(damage), 0o644); err != nil {
				t.Fatal(err)
			}
			c.want(t, "new")
			if known, _ := c.device().Known(); !known.Speed.Measured() {
				t.Errorf("%s was not replaced", damage)
			}
		}
		t.Setenv("REEL_CACHE_DIR", filepath.Join(path, "below a file"))
		c.defects["new_matmul_128"] = wrong
		c.want(t, "new", "new_matmul_128")
	})
}

func TestProcessesThatStartTogetherCheckOnce(t *testing.T) {
	onCard(t, func(t *testing.T, c *card) {
		var processes sync.WaitGroup
		for range 4 {
			processes.Go(func() {
				if verdict, err := c.check(t.Context(), Options{Set: AnySet}); err != nil || verdict.Set != 0 || len(verdict.Faults) > 0 {
					t.Errorf("%+v, %v", verdict, err)
				}
			})
		}
		processes.Wait()
		if c.opens != 1 {
			t.Errorf("the card was opened %d times", c.opens)
		}
	})
}
