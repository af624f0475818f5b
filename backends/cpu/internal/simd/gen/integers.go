package main

import "fmt"

// The functions in this file multiply runs of integers. See simd.Integers for the layout.

const (
	quantizeParameters = "dst []float32, src []float32, flip int"
	runTileParameters  = "rows []*float32, panel []float32, c []float32, stride int"
)

func (a *assembler) wireIntegers(name string, runWords, vectors int) {
	fmt.Fprintf(&a.wiring, "s.Integers = Integers{Name: %q, Words: %d, Width: %d}\n", name, runWords+2, vectors*a.lanes)
}

// across leaves in every lane of V0 what an instruction makes of all of them. It takes V1.
func (a *assembler) across(instruction string) {
	shuffles := []string{"VPERMQ $0x4e, V0"}
	if a.wide() {
		shuffles = []string{"VSHUFF32X4 $0x4e, V0, V0", "VSHUFF32X4 $0xb1, V0, V0"}
	}
	for _, shuffle := range append(shuffles, "VPSHUFD $0x4e, V0", "VPSHUFD $0xb1, V0") {
		a.op("%s, V1", shuffle)
		a.op("%s V1, V0, V0", instruction)
	}
}

// storeScale takes a run's largest magnitudes in V0, stores the scale after its words at DI, and leaves the inverse in V2.
func (a *assembler) storeScale(highest float64, runWords int) {
	a.across("VPMAXSD")
	a.op("VMULPS %s, V0, V0", a.float(1/highest))
	a.op("VMOVSS X0, %d(DI)", 4*runWords)
	a.op("VMOVUPS %s, V2", a.float(1))
	a.op("VDIVPS V0, V2, V2")
}

// int8 needs AVX-512 with VNNI.
func (a *assembler) int8() {
	const runWords, runVectors, vectors = 64, 16, 4
	a.wireIntegers("vnni", runWords, vectors)
	a.function("quantize", quantizeParameters, "s.Integers.Quantize = %s", func() {
		a.arguments("dst_base", "DI", "src_base", "SI", "flip", "AX")
		a.op("VPBROADCASTB AX, V3")
		a.op("VMOVUPS %s, V0", a.float(1e-30))
		for v := range runVectors { // magnitudes are ordered as integers are, with a NaN highest
			a.op("VMOVUPS %d(SI), V%d", 64*v, 16+v)
			a.op("VPANDD %s, V%d, V1", a.bits(0x7fffffff), 16+v)
			a.op("VPMAXSD V1, V0, V0")
		}
		a.storeScale(127, runWords)
		a.zero("V0")
		for v := range runVectors {
			a.op("VMULPS V%d, V2, V1", 16+v)
			a.op("VCVTPS2DQ V1, V1")
			a.op("VPSUBD V1, V0, V0")
			a.op("VPMOVDB V1, X1")
			a.op("VPXOR X3, X1, X1")
			a.op("VMOVUPS X1, %d(DI)", 16*v)
		}
		a.across("VPADDD")
		a.op("VPSLLD $7, V0, V0")
		a.op("VMOVSS X0, %d(DI)", 4*runWords+4)
	})

	a.function("tileInt8", runTileParameters, "s.Integers.Tile = %s", func() {
		a.arguments("rows_base", "SI", "panel_base", "DI")
		for r, row := range tileRowRegisters {
			a.op("MOVQ %d(SI), %s", 8*r, row)
			for v := range vectors {
				a.op("VPBROADCASTD %d(%s), V%d", 4*runWords+4, row, r*vectors+v)
			}
			a.op("ADDQ $%d, %s", 4*runWords, row)
		}
		a.op("MOVQ $%d, AX", -runWords)
		a.tileLoop(vectors, func(weights, input, sum int) { a.op("VPDPBUSD V%d, V%d, V%d", input, weights, sum) })
		a.addScaled(vectors)
	})
}

// int16 is for AVX2, which multiplies twice as many of them at once as F32 values.
func (a *assembler) int16() {
	const runWords, runVectors, vectors, sums = 128, 32, 2, 12
	const highest = 2047 // the sum of a run's products fits 31 bits
	a.wireIntegers("int16", runWords, vectors)
	a.function("quantize", quantizeParameters, "s.Integers.Quantize = %s", func() {
		a.arguments("dst_base", "DI", "src_base", "SI")
		a.op("VMOVUPS %s, V0", a.float(1e-30))
		a.op("VMOVUPS %s, V2", a.bits(0x7fffffff))
		for v := range runVectors {
			a.op("VPAND %d(SI), V2, V1", 32*v)
			a.op("VPMAXSD V1, V0, V0")
		}
		a.storeScale(highest, runWords)
		for v := 0; v < runVectors; v += 2 {
			for half := range 2 {
				a.op("VMULPS %d(SI), V2, V%d", 32*(v+half), half)
				a.op("VCVTPS2DQ V%d, V%[1]d", half)
			}
			a.op("VPACKSSDW V1, V0, V0") // shuffles the values, but those of inputs and weights alike
			a.op("VMOVUPS V0, %d(DI)", 16*v)
		}
	})

	a.function("tileInt16", runTileParameters, "s.Integers.Tile = %s", func() {
		const together, input, product = 4, sums + vectors, sums + vectors + 1
		a.arguments("rows_base", "SI", "panel_base", "DI")
		for r, row := range tileRowRegisters {
			a.op("MOVQ %d(SI), %s", 8*r, row)
			a.op("ADDQ $%d, %s", 4*runWords, row)
		}
		for sum := range sums {
			a.zero(fmt.Sprintf("V%d", sum))
		}
		a.op("MOVQ $%d, AX", -runWords)
		top := a.newLabel()
		a.op("PCALIGN $32")
		a.label(top)
		for word := range together { // unrolled, as decoding the instructions is the limit
			for v := range vectors {
				a.op("VMOVUPS %d(DI), V%d", 32*(word*vectors+v), sums+v)
			}
			for r, row := range tileRowRegisters {
				a.op("VBROADCASTSS %d(%s)(AX*4), V%d", 4*word, row, input)
				for v := range vectors {
					a.op("VPMADDWD V%d, V%d, V%d", sums+v, input, product)
					a.op("VPADDD V%d, V%d, V%[2]d", product, r*vectors+v)
				}
			}
		}
		a.op("ADDQ $%d, DI", 32*vectors*together)
		a.op("ADDQ $%d, AX", together)
		a.op("JNZ %s", top)
		a.addScaled(vectors)
	})
}

// addScaled ends a tile of runs, whose rows' registers point to their scales.
func (a *assembler) addScaled(vectors int) {
	sums := len(tileRowRegisters) * vectors
	for v := range vectors { // the panel's next row has the columns' scales
		a.op("VMOVUPS %d(DI), V%d", v*a.vectorBytes(), sums+v)
	}
	a.arguments("c_base", "DI", "stride", "DX")
	for r, row := range tileRowRegisters {
		a.op("VBROADCASTSS (%s), V%d", row, sums+vectors)
		for v := range vectors {
			a.op("VCVTDQ2PS V%d, V%[1]d", r*vectors+v)
			a.op("VMULPS V%d, V%d, V%[2]d", sums+v, r*vectors+v)
			a.op("VFMADD213PS %d(DI), V%d, V%d", v*a.vectorBytes(), sums+vectors, r*vectors+v)
			a.op("VMOVUPS V%d, %d(DI)", r*vectors+v, v*a.vectorBytes())
		}
		a.advance("DI", "DX")
	}
}
