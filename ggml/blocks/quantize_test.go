package blocks_test

import (
	"encoding/json"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"testing"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/ggml/blocks"
	"github.com/reel/reel/internal/seeded"
	"github.com/reel/reel/internal/testenv"
)

// sample gives the values of tools/quantizer_errors.py.
func sample(kind string) []float32 {
	values := ggml.Reinterpret[float32](seeded.Tensor(kind, 1<<16).Data)
	for i, v := range values {
		uniform := 4 * float64(v)
		x := math.Sqrt2 * math.Erfinv(uniform)
		switch kind {
		case "heavy-tailed":
			x = math.Sinh(1.5 * x)
		case "outliers":
			if i%331 == 0 {
				x *= 50
			}
		case "uneven":
			x *= math.Exp2(float64(i / 32 % 7))
		case "uniform":
			x = uniform
		case "positive":
			x += 5
		case "tiny":
			x /= 1000
		}
		values[i] = float32(0.02 * x)
	}
	return values
}

func roundTrip(t *testing.T, kind ggml.Type, values []float32) []float32 {
	t.Helper()
	stored, back := slices.Repeat([]byte{0xff}, kind.Bytes(len(values))), make([]float32, len(values))
	if !blocks.Quantize(kind, stored, values) {
		t.Fatalf("%s refuses %v", kind, values)
	}
	blocks.Dequantize(kind, back, stored)
	return back
}

func rmsError(a, b []float32) (sum float64) {
	for i := range a {
		sum += math.Pow(float64(a[i])-float64(b[i]), 2)
	}
	return math.Sqrt(sum / float64(len(a)))
}

func TestErrorIsNoWorseThanGgmls(t *testing.T) {
	var theirs map[string]map[string]float64
	if err := json.Unmarshal(testenv.Must(os.ReadFile("testdata/quantizer_errors.json"))(t), &theirs); err != nil || len(theirs) == 0 {
		t.Fatal(err)
	}
	for data, errors := range theirs {
		values := sample(data)
		for _, kind := range slices.DeleteFunc(blocks.Quantizable(), ggml.Type.Float) {
			ratio := rmsError(values, roundTrip(t, kind, values)) / errors[kind.String()]
			t.Logf("%s %s %.3f", data, kind, ratio)
			if !(ratio <= 1) {
				t.Errorf("%s of %s values has %.4f times ggml's error", kind, data, ratio)
			}
		}
	}
}

// Blocks of few distinct values, at every magnitude, are where a fit could divide by zero or run away.
func TestOddBlocksComeBackClose(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 400 {
		size, values := float32(math.Exp2(float64(random.IntN(60)-42))), make([]float32, 256)
		choices := []float32{0, size, -size, 1.99 * size, -1.99 * size, size / 1000, size * 1.001}
		random.Shuffle(len(choices), func(i, j int) { choices[i], choices[j] = choices[j], choices[i] })
		choices = choices[:1+random.IntN(3)]
		for i := range values {
			values[i] = choices[random.IntN(len(choices))]
		}
		for _, kind := range slices.DeleteFunc(blocks.Quantizable(), ggml.Type.Float) {
			got := rmsError(values, roundTrip(t, kind, values))
			if !(got <= 0.2*float64(max(slices.Max(values), -slices.Min(values)))+0x1p-24) {
				t.Fatalf("%s of %v is off by %v", kind, choices, got)
			}
		}
	}
}

func TestWeightsTrainedForQ40StayExact(t *testing.T) {
	values := make([]float32, 64)
	for i := range values {
		values[i] = float32(i*7%16-8) * 0x1.8p-9
	}
	if back := roundTrip(t, ggml.Q4_0, values); !slices.Equal(back, values) {
		t.Errorf("got %v, want %v", back, values)
	}
}

func TestQuantizeRefusesWhatWouldNotBeFinite(t *testing.T) {
	for _, kind := range blocks.Quantizable()[1:] {
		for _, v := range []float64{math.NaN(), math.Inf(-1), math.MaxFloat32, -1e9, 65520, 65519} {
			values := make([]float32, 256)
			values[100] = float32(v)
			fits := v == 65519 || v == 65520 && kind != ggml.F16 || v == -1e9 && kind == ggml.BF16
			if blocks.Quantize(kind, make([]byte, 1024), values) != fits {
				t.Errorf("%s storing %v: want %v", kind, v, fits)
			}
		}
	}
}

func BenchmarkQuantize(b *testing.B) {
	values := sample("normal")
	for _, kind := range blocks.Quantizable() {
		b.Run(kind.String(), func(b *testing.B) {
			stored := make([]byte, kind.Bytes(len(values)))
			for b.Loop() {
				blocks.Quantize(kind, stored, values)
			}
			b.ReportMetric(float64(b.Elapsed())/float64(b.N*len(values)), "ns/value")
		})
	}
}
