package selfcheck

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/reel/reel/backends/conformance"
	"github.com/reel/reel/backends/gpu"
	"github.com/reel/reel/ggml/compiler"
	"github.com/reel/reel/shaders"
)

// defect is what a mock card does with a kernel.
type defect int

const (
	sound defect = iota
	unbuildable
	wrong
	poisons // every later call of the process fails, as on CUDA
	hangs
	crashesRun // the process ends
	crashesBuild
)

// card is a mock device. It computes nothing: a launch takes the time that the card's rates give it, on the clock of a
// synctest bubble, and one of a wrong kernel fails.
type card struct {
	kind     gpu.Kind
	units    int
	free     int
	sets     []gpu.KernelSet
	rates    map[string]float64 // operations a second, by kernel or by set; "f32" is for all portable kernels, and "int8" for all of Int8
	defects  map[string]defect
	overhead time.Duration // of each run
	waking   int           // the runs of each recording that start late
	stalls   int           // the next recordings, all of whose runs do
	cold     time.Duration // of work, during which the clock is still at a fifth
	shared   bool          // another program takes turns on it

	sync.Mutex
	opens, open int
	runs        int            // of the last recording
	tried       map[string]int // how often each kernel was built or launched
	stalled     bool
	poisoned    bool
	atCrash     *record // what the cache held
	release     chan struct{}
	echoed      []byte
}

var (
	errPoisoned = errors.New("an illegal address was used")
	errWrong    = errors.New("the values differ")
	probes      = sync.OnceValue(conformance.Probes)
)

// fewProbes reach the kernels that the tests plant defects in.
func fewProbes() []conformance.Probe {
	needed := []string{"copy", "round to BF16", "dequantize Q8_0", "dequantize IQ1_S", "layer norm", "matmul", "matmul of a norm", "conv", "attention 128"}
	return slices.DeleteFunc(slices.Clone(probes()), func(p conformance.Probe) bool { return !slices.Contains(needed, p.Name) })
}

func init() { // on Windows too, the timings read the bubble's clock
	startClock = func() func() time.Duration {
		start := time.Now()
		return func() time.Duration { return time.Since(start) }
	}
}

// tiles are matmul kernels that exist only by name.
func tiles(name string) []*shaders.Kernel {
	return []*shaders.Kernel{{Name: name + "_64", TileRows: 64, TileCols: 64}, {Name: name + "_128", TileRows: 128, TileCols: 128}}
}

func mockSet(name string) gpu.KernelSet {
	attention := []*shaders.Kernel{{Name: name + "_attention", TileRows: 64, TileCols: 128}}
	return gpu.KernelSet{Name: name, Matrix: &shaders.MatrixKernels{MatMul: tiles(name + "_matmul"), Conv: tiles(name + "_conv"), Attention: attention}}
}

// onCard runs a test with an empty cache and a card that has the sets new, old and f32. It is slow, to keep the timed
// matrices small.
func onCard(t *testing.T, test func(*testing.T, *card)) {
	t.Setenv("REEL_CACHE_DIR", t.TempDir())
	synctest.Test(t, func(t *testing.T) {
		c := &card{
			units: 32, free: 8 << 30, sets: []gpu.KernelSet{mockSet("new"), mockSet("old"), gpu.PortableSet},
			rates: map[string]float64{"new": 40e9, "old": 20e9, "f32": 5e9}, defects: map[string]defect{},
			tried: map[string]int{}, release: make(chan struct{}),
		}
		test(t, c)
		c.endProcess()
		if c.open != 0 {
			t.Errorf("%d drivers were left open", c.open)
		}
	})
}

// endProcess leaves the card and the cache as the next process finds them.
func (c *card) endProcess() {
	close(c.release)
	synctest.Wait()
	if c.atCrash != nil {
		_ = records.Store(c.device().Key(), *c.atCrash)
	}
	c.release = make(chan struct{})
	c.atCrash = nil
	c.poisoned = false
	c.opens = 0
	clear(c.tried)
}

func (c *card) device() Device {
	return Device{API: "mock", Sets: func() []gpu.KernelSet { return c.sets }, Open: func(set int) (gpu.Driver, error) {
		c.Lock()
		defer c.Unlock()
		c.opens++
		c.open++
		return &mockDriver{c, c.sets[set]}, nil
	}}
}

func (c *card) check(ctx context.Context, options Options) (Verdict, error) {
	launchOnly := func(ctx context.Context, t trial) error {
		program, err := compiler.Load(ctx, t.backend, t.plan)
		if err != nil {
			return err
		}
		return errors.Join(program.Run(ctx, func(int, []byte) error { return nil }, nil), program.Close())
	}
	return (&checker{Device: c.device(), Options: options, key: c.device().Key(), probes: fewProbes, compare: launchOnly}).check(ctx)
}

// want runs a process that must end with a set and some faulty kernels, and gives the traits that its jobs get.
func (c *card) want(t *testing.T, set string, faulty ...string) gpu.Traits {
	t.Helper()
	verdict, err := c.check(t.Context(), Options{Set: AnySet})
	if err != nil {
		t.Fatal(err)
	}
	got := record{Faults: verdict.Faults}.faulty()
	slices.Sort(got)
	if c.sets[verdict.Set].Name != set || !slices.Equal(got, faulty) {
		t.Fatalf("got %s with %v; want %s without %q", c.sets[verdict.Set].Name, verdict.Faults, set, faulty)
	}
	return verdict.Apply((&mockDriver{c, c.sets[verdict.Set]}).Traits())
}

// wantFailure runs a process that must give the card up.
func (c *card) wantFailure(t *testing.T, text string) {
	t.Helper()
	if _, err := c.check(t.Context(), Options{Set: AnySet}); err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("got %v, not %q", err, text)
	}
}

// try notes that a kernel is built or launched.
func (c *card) try(kernel *shaders.Kernel, crash defect) (defect, error) {
	c.Lock()
	defer c.Unlock()
	c.tried[kernel.Name]++
	if c.defects[kernel.Name] == crash && c.atCrash == nil {
		c.atCrash = new(records.Load(c.device().Key()))
		c.poisoned = true
	}
	return c.defects[kernel.Name], c.state()
}

func (c *card) state() error {
	if c.poisoned {
		return errPoisoned
	}
	return nil
}

func (c *card) triedKernels() []string { return slices.Sorted(maps.Keys(c.tried)) }

type mockDriver struct {
	*card
	set gpu.KernelSet
}

func (d *mockDriver) Traits() gpu.Traits {
	traits := d.kind.Traits(d.units)
	traits.KernelSet = d.set
	return traits
}

func (d *mockDriver) FreeMemory() (int, error)           { return d.free, nil }
func (d *mockDriver) Alloc(int) (shaders.Address, error) { return 1 << 40, d.state() }
func (*mockDriver) Free(shaders.Address) error           { return nil }

func (d *mockDriver) Upload(_ shaders.Address, size int, fill func([]byte)) error {
	d.Lock()
	defer d.Unlock()
	if size <= 256 {
		d.echoed = make([]byte, size)
		fill(d.echoed)
	}
	return nil
}

func (d *mockDriver) Download(_ shaders.Address, size int, drain func([]byte)) error {
	d.Lock()
	defer d.Unlock()
	if size == len(d.echoed) {
		drain(d.echoed)
	}
	return nil
}

func (d *mockDriver) Compile(kernel *shaders.Kernel) (uintptr, error) {
	defect, err := d.try(kernel, crashesBuild)
	if defect == unbuildable {
		err = errors.New("no such instruction\nand a long log")
	}
	return 1, err
}

func (d *mockDriver) Record(batches [][]gpu.Launch) (gpu.Recording, error) {
	d.runs = 0
	d.stalled = d.stalls > 0
	d.stalls--
	return mockRecording{d, batches}, nil
}

func (d *mockDriver) Close() error {
	d.Lock()
	defer d.Unlock()
	d.open--
	return nil
}

// seconds counts the arithmetic of a matmul or an attention. Other kernels take no time.
func (d *mockDriver) seconds(launch gpu.Launch) float64 {
	kernel, args := launch.Kernel, launch.Args
	rate := d.rates[d.set.Name]
	switch {
	case kernel.TileRows == 0:
		return 0
	case slices.Contains(shaders.Portable, kernel):
		rate = d.rates["f32"]
	case slices.Contains(d.set.Int8, kernel):
		rate = d.rates["int8"]
	}
	rate = cmp.Or(d.rates[kernel.Name], rate)
	if args.Heads > 0 {
		rate /= 2
	}
	return 2 * float64(args.Rows) * float64(args.Cols) * float64(args.Depth) / rate
}

type mockRecording struct {
	*mockDriver
	batches [][]gpu.Launch
}

func (r mockRecording) Run(batch int) error {
	r.runs++
	time.Sleep(r.overhead)
	if r.stalled || r.runs <= r.waking || (r.shared && r.runs%3 != 0) {
		time.Sleep(5 * time.Millisecond)
	}
	for _, launch := range r.batches[batch] {
		defect, err := r.try(launch.Kernel, crashesRun)
		switch {
		case err != nil:
			return err
		case defect == wrong:
			return errWrong
		case defect == poisons:
			r.poisoned = true
			return errPoisoned
		case defect == hangs:
			<-r.release
			return errPoisoned
		}
		took := time.Duration(r.seconds(launch) * float64(time.Second))
		if r.cold > 0 {
			took *= 5
			r.cold -= took
		}
		time.Sleep(took)
	}
	return nil
}

func (mockRecording) Close() error { return nil }
