package simd

import (
	"math"
	"math/rand/v2"
	"testing"
)

// The conformance suite covers the other loops, and this one for the order 256.
func TestRotateMultipliesByTheHadamardMatrix(t *testing.T) {
	entry := func(row, col, order int) float64 { // of a Kronecker power of the matrix with -1/2 on its antidiagonal
		value := 1.0
		for digit := 1; digit < order; digit *= 4 {
			value /= 2
			if row/digit%4+col/digit%4 == 3 {
				value = -value
			}
		}
		return value
	}
	random := rand.New(rand.NewPCG(1, 2))
	for _, set := range Sets() {
		for order := 4; order <= 1024; order *= 4 {
			if !set.CanRotate(order) {
				continue
			}
			values := make([]float32, 3*order) // the last run must stay as it is
			for i := range values {
				values[i] = random.Float32() - 0.5
			}
			rotated := append([]float32(nil), values...)
			set.Rotate(rotated[:2*order], order)
			for i, got := range rotated {
				want := float64(values[i])
				if i < 2*order {
					want = 0
					for k, v := range values[i/order*order:][:order] {
						want += float64(v) * entry(k, i%order, order)
					}
				}
				if !(math.Abs(float64(got)-want) < 1e-6) {
					t.Fatalf("%s, order %d: value %d is %v, not %v", set.Name, order, i, got, want)
				}
			}
		}
	}
}
