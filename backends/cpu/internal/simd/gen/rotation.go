package main

import "fmt"

// The Hadamard matrix of a rotation is a Kronecker power of one of order 4. That one turns each of four values into
// half their sum, less the value in the mirrored place.

// butterfly applies the matrix of order 4 to V0 to V3, lane by lane, and leaves the results in V8 to V11. It takes V4 and V5.
func (a *assembler) butterfly() {
	a.op("VADDPS V1, V0, V4")
	a.op("VADDPS V3, V2, V5")
	a.op("VADDPS V5, V4, V4")
	a.op("VMULPS %s, V4, V4", a.float(0.5))
	for i := range 4 {
		a.op("VSUBPS V%d, V4, V%d", 3-i, 8+i)
	}
}

func (a *assembler) rotation() {
	a.function("rotate16", "values []float32", "s.rotate16 = %s", func() {
		a.arguments("values_base", "DI", "values_len", "CX")
		if a.x86() {
			a.repeat("CX", 16, a.avx2Rotate16)
		} else {
			a.repeat("CX", 16, a.neonRotate16)
		}
	})

	a.function("butterflies", "values []float32, step int", "s.butterflies = %s", func() {
		quarters := []string{"DI", "R8", "R9", "R10"}
		a.arguments("values_base", "DI", "values_len", "CX", "step", "DX")
		a.address("DI", "CX", "SI") // the end
		nextRun, nextVector := a.newLabel(), a.newLabel()
		a.label(nextRun)
		for i := range 3 {
			a.address(quarters[i], "DX", quarters[i+1])
		}
		a.firstColumn()
		a.label(nextVector)
		for i, quarter := range quarters {
			a.load(quarter, fmt.Sprintf("V%d", i), false)
		}
		a.butterfly()
		for i, quarter := range quarters {
			a.store(fmt.Sprintf("V%d", 8+i), quarter, false)
		}
		a.op("ADDQ $%d, AX", a.lanes)
		a.jumpIf("AX", "L", "DX", nextVector)
		a.address("R10", "DX", "DI")
		a.jumpIf("DI", "L", "SI", nextRun)
	})
}

// avx2Rotate16 works first inside each half of two registers, and then across the four halves.
func (a *assembler) avx2Rotate16() {
	for v := range 2 {
		a.op("VPSHUFD $0x1b, %d(DI), V2", 32*v) // mirrored
		a.op("VADDPS %d(DI), V2, V3", 32*v)
		a.op("VPSHUFD $0xb1, V3, V%d", v)
		a.op("VADDPS V3, V%d, V%[1]d", v)
		a.op("VFMSUB132PS %s, V2, V%d", a.float(0.5), v)
	}
	a.op("VPERM2F128 $1, V1, V1, V2")
	a.op("VPERM2F128 $1, V0, V0, V3")
	a.op("VADDPS V1, V0, V0")
	a.op("VADDPS V3, V2, V1")
	a.op("VADDPS V1, V0, V0")
	for v := range 2 {
		a.op("VFMSUB231PS %s, V0, V%d", a.float(0.5), 2+v)
		a.op("VMOVUPS V%d, %d(DI)", 2+v, 32*v)
	}
	a.op("ADDQ $64, DI")
}

// neonRotate16 transposes between its two steps, and back as it stores.
func (a *assembler) neonRotate16() {
	a.op("VLD1 (DI), %s", registerList(0, 4, "S4"))
	a.butterfly()
	a.transpose4(8, [4]int{0, 1, 2, 3})
	a.butterfly()
	a.op("VST4.P %s, 64(DI)", registerList(8, 4, "S4"))
}
