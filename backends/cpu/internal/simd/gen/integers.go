package main

import "fmt"

// The functions in this file multiply runs of integers. See simd.Integers for the layout.

const (
	quantizeParameters  = "dst []float32, src []float32, flip int"
	fromCodesParameters = "dst []float32, codes []byte, energy *int32"
	runTileParameters   = "rows []*float32, panel []float32, c []float32, stride int"

	runValues             = 256
	int8Words, int16Words = runValues / 4, runValues / 2
	leastPeak             = 1e-30 // keeps the inverse of a scale finite
)

func (a *assembler) wireIntegers(name string, bits, vectors int) {
	words := int8Words
	if bits > 8 {
		words = int16Words
	}
	fmt.Fprintf(&a.wiring, "s.Integers.Name, s.Integers.Bits = %q, %d\n", name, bits)
	fmt.Fprintf(&a.wiring, "s.Integers.Words, s.Integers.Width = %d, %d\n", words+2, vectors*a.lanes)
}

// across leaves in every lane of V0 what an instruction makes of all of them. It takes V1.
func (a *assembler) across(instruction string) {
	if !a.x86() {
		for _, bytes := range []int{8, 4} {
			a.op("VEXT $%d, V0.B16, V0.B16, V1.B16", bytes)
			a.op("%s V1, V0, V0", instruction)
		}
		return
	}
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
	if a.x86() {
		a.op("VMOVSS X0, %d(DI)", 4*runWords)
	} else {
		a.op("FMOVS F0, %d(DI)", 4*runWords)
	}
	a.op("VMOVUPS %s, V2", a.float(1))
	a.op("VDIVPS V0, V2, V2")
}

// scaleOfRun is storeScale for the run at SI, with 256-bit registers.
func (a *assembler) scaleOfRun(highest float64, runWords int) {
	a.op("VMOVUPS %s, V0", a.float(leastPeak))
	a.op("VMOVUPS %s, V2", a.bits(0x7fffffff))
	for v := range runValues / a.lanes { // magnitudes are ordered as integers are, with a NaN highest
		a.op("VPAND %d(SI), V2, V1", 32*v)
		a.op("VPMAXSD V1, V0, V0")
	}
	a.storeScale(highest, runWords)
}

// roundTo16Bits multiplies 16 values of the run at SI by V2, and rounds them into a register. It takes V1.
func (a *assembler) roundTo16Bits(first int, to string) {
	for half, register := range []string{to, "V1"} {
		a.op("VMULPS %d(SI), V2, %s", 4*first+32*half, register)
		a.op("VCVTPS2DQ %s, %[1]s", register)
	}
	a.pack("VPACKSSDW", to, "V1")
}

// pack narrows two registers into the first, and keeps their values in order.
func (a *assembler) pack(instruction, low, high string) {
	a.op("%s %s, %s, %[3]s", instruction, high, low)
	a.op("VPERMQ $0xd8, %s, %[1]s", low)
}

// storeCorrection takes the negated sums of a run's codes in V0, and stores 128 times their total after its scale.
func (a *assembler) storeCorrection() {
	a.across("VPADDD")
	a.op("VPSLLD $7, V0, V0")
	a.op("VMOVSS X0, %d(DI)", 4*int8Words+4)
}

// fromCodes emits a function that calls store for each 16 codes at SI, with them widened in V1.
func (a *assembler) fromCodes(store func(first int)) {
	a.function("fromCodes", fromCodesParameters, "s.Integers.fromCodes = %s", func() {
		a.arguments("dst_base", "DI", "codes_base", "SI", "energy", "DX")
		a.zero("V0")
		for first := 0; first < runValues; first += 16 {
			a.op("VPMOVSXBW %d(SI), V1", first)
			store(first)
			a.op("VPMADDWD V1, V1, V1")
			a.op("VPADDD V1, V0, V0")
		}
		a.across("VPADDD")
		a.op("VMOVSS X0, (DX)")
	})
}

// vnniTile starts each sum from its row's correction, since step takes the weights unsigned.
func (a *assembler) vnniTile(step multiplyAdd) {
	vectors := a.tileVectors[0]
	a.function("tileInt8", runTileParameters, "s.Integers.Tile = %s", func() {
		a.arguments("rows_base", "SI", "panel_base", "DI")
		for r, row := range tileRowRegisters {
			a.op("MOVQ %d(SI), %s", 8*r, row)
			for v := range vectors {
				a.op("VPBROADCASTD %d(%s), V%d", 4*int8Words+4, row, r*vectors+v)
			}
			a.op("ADDQ $%d, %s", 4*int8Words, row)
		}
		a.op("MOVQ $%d, AX", -int8Words)
		a.tileLoop(vectors, step)
		a.addScaled(vectors)
	})
}

func (a *assembler) avx512VNNI() {
	const runVectors = 16
	a.wireIntegers("vnni", 8, a.tileVectors[0])
	a.function("quantize", quantizeParameters, "s.Integers.Quantize = %s", func() {
		a.arguments("dst_base", "DI", "src_base", "SI", "flip", "AX")
		a.op("VPBROADCASTB AX, V3")
		a.op("VMOVUPS %s, V0", a.float(leastPeak))
		for v := range runVectors {
			a.op("VMOVUPS %d(SI), V%d", 64*v, 16+v)
			a.op("VPANDD %s, V%d, V1", a.bits(0x7fffffff), 16+v)
			a.op("VPMAXSD V1, V0, V0")
		}
		a.storeScale(127, int8Words)
		a.zero("V0")
		for v := range runVectors {
			a.op("VMULPS V%d, V2, V1", 16+v)
			a.op("VCVTPS2DQ V1, V1")
			a.op("VPSUBD V1, V0, V0")
			a.op("VPMOVDB V1, X1")
			a.op("VPXOR X3, X1, X1")
			a.op("VMOVUPS X1, %d(DI)", 16*v)
		}
		a.storeCorrection()
	})
	a.vnniTile(func(weights, input, sum int) { a.op("VPDPBUSD V%d, V%d, V%d", input, weights, sum) })
}

// avxVNNI is for CPUs that have VPDPBUSD without AVX-512. All else in it is AVX2.
func (a *assembler) avxVNNI() {
	a.wireIntegers("vnni", 8, a.tileVectors[0])
	a.function("quantize", quantizeParameters, "s.Integers.Quantize = %s", func() {
		a.arguments("dst_base", "DI", "src_base", "SI", "flip", "AX")
		a.op("VMOVQ AX, X3")
		a.op("VPBROADCASTB X3, V3")
		a.scaleOfRun(127, int8Words)
		a.zero("V0")
		for first := 0; first < runValues; first += 32 {
			for half, register := range []string{"V4", "V5"} {
				a.roundTo16Bits(first+16*half, register)
				a.op("VPSUBW %s, V0, V0", register)
			}
			a.pack("VPACKSSWB", "V4", "V5")
			a.op("VPXOR V3, V4, V4")
			a.op("VMOVUPS V4, %d(DI)", first)
		}
		a.op("VPMADDWD %s, V0, V0", a.bits(0x00010001))
		a.storeCorrection()
	})
	a.fromCodes(func(first int) {
		a.op("VMOVUPS %d(SI), X2", first)
		a.op("VPXOR %s, X2, X2", a.bits(0x80808080))
		a.op("VMOVUPS X2, %d(DI)", first)
	})
	a.vnniTile(func(weights, input, sum int) { // Go's assembler knows only AVX-512's form of VEX.256.66.0F38.W0 50
		a.op("LONG $%#08x", 0xc4|(^sum>>3&1<<7|1<<6|^input>>3&1<<5|2)<<8|(^weights&15<<3|5)<<16|0x50<<24)
		a.op("BYTE $%#02x", 0xc0|sum&7<<3|input&7)
	})
}

// emulatedVNNI is avxVNNI's tile with VPDPBUSD spelled out in AVX2. Even and odd bytes go apart, so that no sum saturates.
func (a *assembler) emulatedVNNI() {
	fmt.Fprintln(&a.wiring, `s.Integers.Name = "emulated-vnni"`)
	a.vnniTile(func(weights, input, sum int) {
		spare := input ^ 1 // the register for the next row's input
		for _, mask := range []uint32{0x00ff00ff, 0xff00ff00} {
			a.op("VPAND %s, V%d, V%d", a.bits(mask), weights, spare)
			a.op("VPMADDUBSW V%d, V%d, V%[2]d", input, spare)
			a.op("VPMADDWD %s, V%d, V%[2]d", a.bits(0x00010001), spare)
			a.op("VPADDD V%d, V%d, V%[2]d", spare, sum)
		}
	})
}

// int16 is for AVX2, which multiplies twice as many of them at once as F32 values.
func (a *assembler) int16() {
	const runWords, vectors, sums = int16Words, 2, 12
	const bits = 12 // the sum of a run's products fits 31 bits
	a.wireIntegers("int16", bits, vectors)
	a.function("quantize", quantizeParameters, "s.Integers.Quantize = %s", func() {
		a.arguments("dst_base", "DI", "src_base", "SI")
		a.scaleOfRun(1<<(bits-1)-1, runWords)
		for first := 0; first < runValues; first += 16 {
			a.roundTo16Bits(first, "V0")
			a.op("VMOVUPS V0, %d(DI)", 2*first)
		}
	})
	a.fromCodes(func(first int) { a.op("VMOVUPS V1, %d(DI)", 2*first) })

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
