package pipeline

import (
	"context"
	"errors"
	"fmt"
	"image"
	"os"
	"path/filepath"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/reel/reel/ggml/compiler"
	"github.com/reel/reel/internal/testenv"
)

// metered is a device that counts the bytes of the plans that it holds.
type metered struct {
	compiler.Backend
	held int
}

type meteredPlan struct {
	compiler.Executable
	device *metered
	bytes  int
}

func (m *metered) Load(ctx context.Context, plan *compiler.Plan) (compiler.Executable, error) {
	loaded, err := m.Backend.Load(ctx, plan)
	if err != nil {
		return nil, err
	}
	m.held += m.Memory(plan)
	return meteredPlan{loaded, m, m.Memory(plan)}, nil
}

func (p meteredPlan) Close() error {
	p.device.held -= p.bytes
	return p.Executable.Close()
}

// hostUse has mappings and descriptors only on Linux.
func hostUse() map[string]int {
	runtime.GC()
	runtime.GC() // which empties pools
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	use := map[string]int{"heap": int(stats.HeapAlloc), "goroutines": runtime.NumGoroutine()}
	if runtime.GOOS == "linux" {
		mappings, _ := os.ReadFile("/proc/self/maps")
		descriptors, _ := os.ReadDir("/proc/self/fd")
		use["mapped files"], use["descriptors"] = strings.Count(string(mappings), ".safetensors"), len(descriptors)
	}
	return use
}

// wantNoMore gives goroutines that have done their work the time to end.
func wantNoMore(t *testing.T, when string, limits map[string]int, measure func() map[string]int) {
	t.Helper()
	const heapSlack = 256 << 10 // for the runtime's own records. A kept plan or result is larger
	for try := 0; ; try++ {
		now, over := measure(), false
		for name, limit := range limits {
			over = over || now[name] > limit+map[string]int{"heap": heapSlack}[name]
		}
		if !over {
			t.Logf("%s: %v, within %v", when, now, limits)
			return
		} else if try == 20 {
			t.Fatalf("%s: %v, over %v", when, now, limits)
		}
		time.Sleep(50 * time.Millisecond)
	}
}

// varied is a request no larger than the full one.
func varied(r Request, call int, otherLoRA string) Request {
	r.Prompt, r.Seed, r.Width = fmt.Sprint("a ball ", call%10), int64(call), r.Width/(1+call%2)
	if r.LoRAs[0].Weight = new(float64(call) / 100); call%5 == 0 {
		r.LoRAs[0].Path = otherLoRA
	} else if call%5 == 1 {
		r.LoRAs = nil
	}
	if call%3 != 2 && call%10 != 0 {
		r.Hires, r.Sigmas, r.OnPreview, r.NoSound = nil, r.Sigmas[:1], nil, call%4 != 0
	}
	if call%9 == 4 {
		r.Image, r.EndImage, r.Keyframes, r.Continue, r.Frames = nil, nil, nil, nil, 1
	} else if r.Image != nil {
		r.Image = gradient(10+call, 20)
	} else {
		r.EndImage = gradient(10+call, 20)
	}
	return r
}

func TestManyCallsLeaveMemoryAsTheFirstDid(t *testing.T) {
	onQuickDevices(t, func(t *testing.T, device Device) {
		forVideosAndImages(t, device.Name, func(t *testing.T, config Config, full func() Request) {
			calls, light := 50, false
			if strings.Contains(device.Description, "software") { // which takes minutes to compile the kernels of every stage
				calls, light = 6, !testenv.Slow()
			} else if device.Name == "cpu" && !testenv.All() {
				calls = 6
			} else if device.Name == "cpu" && config.Model != "" {
				calls = 18
			}
			if light && config.Model != "" {
				t.Skip("set REEL_TEST_SLOW")
			}
			config.MaxVRAM = 3 << 29 // under a cap, free memory shows every buffer of ours and no other program's
			otherLoRA, folder := filepath.Join(t.TempDir(), "other.safetensors"), t.TempDir()
			if err := os.WriteFile(otherLoRA, testenv.Must(os.ReadFile(full().LoRAs[0].Path))(t), 0o644); err != nil {
				t.Fatal(err)
			}
			largest := func() Request {
				r := full()
				r.Width, r.OnPreview = 2*r.Width, func(image.Image) error { return nil }
				if light {
					r.Hires, r.OnPreview, r.Continue, r.Keyframes, r.EndImage, r.Frames = nil, nil, nil, nil, nil, 1
					r.Image = gradient(20, 20)
				}
				return r
			}
			last := varied(largest(), 2, otherLoRA)
			fresh := testenv.Must(Open(t.Context(), config))(t)
			want := testenv.Must(fresh.Generate(t.Context(), last))(t)
			if err := fresh.Close(); err != nil {
				t.Fatal(err)
			}

			before, p := hostUse(), testenv.Must(Open(t.Context(), config))(t) // the driver has now started
			meter := &metered{Backend: p.executor.Backend}
			p.executor.Backend = meter
			use := func() map[string]int {
				now := hostUse()
				now["loaded"], now["under the cap"] = meter.held, int(config.MaxVRAM)-testenv.Must(meter.FreeMemory())(t)
				return now
			}
			first, stages := largest(), []Stage{}
			first.Progress = func(at Progress) { stages = slices.Compact(append(stages, at.Stage)) }
			testenv.Must(p.Generate(t.Context(), first))(t)
			afterFirst := use()
			for call := range calls {
				ctx, cancel := context.WithCancel(t.Context())
				r := varied(largest(), call, otherLoRA)
				if call%3 == 2 { // which has every stage
					r.Progress = func(at Progress) {
						turn := call / 3
						due := []bool{at.Fraction > 0, !at.Loading, true}[min(turn/len(stages), 2)]
						if due && at.Stage == stages[(turn+2)%len(stages)] {
							cancel()
						}
					}
				}
				err := p.GenerateFile(ctx, r, filepath.Join(folder, "clip.avi"))
				if cancel(); errors.Is(err, context.Canceled) != (call%3 == 2) || (err != nil && call%3 != 2) {
					t.Fatalf("call %d: %v", call, err)
				}
			}
			wantNoMore(t, "after the calls", afterFirst, use)
			testenv.Must(p.Generate(t.Context(), first))(t) // the same graphs, but for the LoRA's weight
			if !reflect.DeepEqual(testenv.Must(p.Generate(t.Context(), last))(t), want) {
				t.Error("the last result is not a fresh pipeline's")
			}
			wantNoMore(t, "after the last call", afterFirst, use)
			if err := p.Close(); err != nil || meter.held != 0 {
				t.Errorf("Close leaves %d bytes on the device: %v", meter.held, err)
			}
			p, meter = nil, nil
			wantNoMore(t, "after Close", before, hostUse)
			runtime.KeepAlive(want)
		})
	})
}

func tiny() Request { return Request{Width: 32, Height: 32, Frames: 9, FPS: 200, Steps: 2} }

// eachCallback sets all of a request's callbacks to one, which is told where the call is.
func eachCallback(r Request, callback func(at string)) Request {
	r.Progress = func(at Progress) { callback(fmt.Sprint(at.Stage, at.Loading, at.Step, at.Fraction == 1)) }
	r.OnPreview = func(image.Image) error { callback("preview"); return nil }
	r.OnFrame = func(i int, _ image.Image) error { callback(fmt.Sprint("frame ", min(i, 1))); return nil }
	return r
}

// callbackPlaces runs a request.
func callbackPlaces(t *testing.T, p *Pipeline, r Request) (places []string, clip *Clip) {
	clip = testenv.Must(p.Generate(t.Context(), eachCallback(r, func(at string) {
		if !slices.Contains(places, at) {
			places = append(places, at)
		}
	})))(t)
	return places, clip
}

func TestNoCallbackFollowsACancellation(t *testing.T) {
	p, request, folder := open(t, Config{Backend: "cpu"}), tiny(), t.TempDir()
	places, _ := callbackPlaces(t, p, request)
	for _, place := range places {
		ctx, cancel := context.WithCancel(t.Context())
		err := p.GenerateFile(ctx, eachCallback(request, func(at string) {
			if ctx.Err() != nil {
				t.Errorf("%q follows the cancellation at %q", at, place)
			} else if at == place {
				cancel()
			}
		}), filepath.Join(folder, "clip.avi"))
		if cancel(); !errors.Is(err, context.Canceled) {
			t.Errorf("cancelling at %q gives %v", place, err)
		}
	}
	if left := testenv.Must(os.ReadDir(folder))(t); len(left) > 0 || len(places) < 15 {
		t.Errorf("cancelling at %d places left %v", len(places), left)
	}
}

func TestAPanicInACallbackLeavesThePipelineUsable(t *testing.T) {
	p, folder := open(t, Config{Backend: "cpu"}), t.TempDir()
	meter := &metered{Backend: p.executor.Backend}
	p.executor.Backend = meter
	places, want := callbackPlaces(t, p, tiny())
	for _, place := range places {
		func() {
			defer func() {
				cause := recover()
				if left, _ := os.ReadDir(folder); cause != place || len(left) > 0 || meter.held != 0 || len(p.turn) > 0 {
					t.Fatalf("a panic at %q gives %v, and leaves %v and %d bytes", place, cause, left, meter.held)
				}
			}()
			_ = p.GenerateFile(t.Context(), eachCallback(tiny(), func(at string) {
				if at == place {
					panic(place)
				}
			}), filepath.Join(folder, "clip.avi"))
		}()
	}
	if !reflect.DeepEqual(testenv.Must(p.Generate(t.Context(), tiny()))(t), want) {
		t.Error("the result differs afterwards")
	}
}

func TestPipelinesAndCallsAtOnceAndCloseAmongThem(t *testing.T) {
	onQuickDevices(t, func(t *testing.T, device Device) {
		config := Config{Backend: device.Name}
		request := Request{Prompt: "a red ball", Width: 32, Height: 32, Frames: 1, Steps: 1, Guidance: Guidance{CFG: new(1.0)}}
		shared := open(t, config)
		want := testenv.Must(shared.Generate(t.Context(), request))(t)
		check := func(clip *Clip, err error) {
			if err != nil || !reflect.DeepEqual(clip, want) {
				t.Errorf("calls disturb each other: %v", err)
			}
		}
		var all sync.WaitGroup
		for range 2 {
			all.Go(func() { check(shared.Generate(t.Context(), request)) })
			all.Go(func() {
				own, err := Open(t.Context(), config)
				check(own.Generate(t.Context(), request))
				if err := errors.Join(err, own.Close()); err != nil {
					t.Error(err)
				}
			})
		}
		all.Wait()

		running := request
		running.Progress = func(at Progress) {
			if at.Stage != StageDenoise || !at.Loading {
				return
			}
			waiting, cancel := context.WithTimeout(t.Context(), time.Millisecond)
			defer cancel()
			wantError(t, errorOf(shared.Generate(waiting, request)), context.DeadlineExceeded)
			for range 2 {
				all.Go(func() {
					if clip, err := shared.Generate(t.Context(), request); !errors.Is(err, ErrClosed) {
						check(clip, err)
					}
				})
				all.Go(func() {
					if err := shared.Close(); err != nil {
						t.Error(err)
					}
				})
			}
		}
		check(shared.Generate(t.Context(), running))
		all.Wait()
	})
}
