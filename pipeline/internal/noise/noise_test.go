package noise

import (
	"math"
	"testing"
)

// The known answers published with the Random123 library.
func TestPhilox(t *testing.T) {
	if got := philox([4]uint32{}, [2]uint32{}); got != [4]uint32{0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8} {
		t.Errorf("got %x", got)
	}
	got := philox([4]uint32{0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344}, [2]uint32{0xa4093822, 0x299f31d0})
	if got != [4]uint32{0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1} {
		t.Errorf("got %x", got)
	}
}

func TestDrawsAreNormalAndIndependent(t *testing.T) {
	const n = 200000
	a, b, c := Normal(1, 0, n), Normal(1, 1, n), Normal(2, 0, n)
	var moments [5]float64
	for i, v := range a {
		for j, term := range []float32{v, v*v - 1, (v*v*v*v - 3) / 10, v * b[i], v * c[i]} {
			moments[j] += float64(term) / n
		}
	}
	for j, moment := range moments {
		if math.Abs(moment) > 0.015 { // five standard errors
			t.Errorf("moment %d is off by %v", j, moment)
		}
	}
}
