package pipeline

import "testing"

func TestAnImageInBandsMatchesDiffusers(t *testing.T) {
	p := open(t, Config{Model: sdMiniature(t, "sd2"), Backend: "cpu", Precision: PrecisionF32})
	r := sdRequest()
	r.Image, r.Strength = readPNG(t, sdData+"source.png"), new(0.5)
	whole, err := p.Plan(t.Context(), r)
	if err != nil {
		t.Fatal(err)
	}
	defer func(largest, smallest int) { largestChunk, smallestChunk = largest, smallest }(largestChunk, smallestChunk)
	largestChunk, smallestChunk = 1<<9, 1<<9
	inBands, err := p.Plan(t.Context(), r)
	if err != nil {
		t.Fatal(err)
	}
	for _, stage := range []int{0, len(whole) - 1} {
		if inBands[stage].FLOPs <= whole[stage].FLOPs {
			t.Errorf("the %s stage computes nothing twice", whole[stage].Stage)
		}
	}
	checkImage(t, p, r, sdData+"sd2-image")
}
