package main

// neonTile uses its registers as tile does.
func (a *assembler) neonTile(vectors int) {
	const rows = 6
	sums := rows * vectors
	list := func(first int) string { return registerList(first, vectors, "S4") }
	for i, name := range []string{"rows_base", "rows_len", "depth", "panel_base", "c_base", "stride"} {
		a.op("MOVD %s, R%d", a.argument(name), i)
	}
	for i := range sums {
		a.op("VEOR V%d.B16, V%[1]d.B16, V%[1]d.B16", i)
	}
	nextTap, nextValue, store := a.newLabel(), a.newLabel(), a.newLabel()
	a.label(nextTap)
	for r := range rows {
		a.op("MOVD.P 8(R0), R%d", 8+r)
	}
	a.op("MOVD R2, R6")
	a.label(nextValue)
	a.op("VLD1.P %d(R3), %s", 16*vectors, list(sums))
	for r := range rows {
		input := sums + vectors + r%2
		a.op("VLD1R.P 4(R%d), [V%d.S4]", 8+r, input)
		for v := range vectors {
			a.op("VFMLA V%d.S4, V%d.S4, V%d.S4", sums+v, input, r*vectors+v)
		}
	}
	a.op("SUBS $1, R6")
	a.op("BNE %s", nextValue)
	a.op("SUBS $%d, R1", rows)
	a.op("BNE %s", nextTap)

	a.op("MOVBU %s, R6", a.argument("add"))
	a.op("CBZ R6, %s", store)
	a.op("MOVD R4, R7")
	for r := range rows {
		a.op("VLD1 (R7), %s", list(sums))
		a.op("ADD R5<<2, R7")
		for v := range vectors {
			a.op("VADDPS V%d, V%d, V%[2]d", sums+v, r*vectors+v)
		}
	}
	a.label(store)
	for r := range rows {
		a.op("VST1 %s, (R4)", list(r*vectors))
		a.op("ADD R5<<2, R4")
	}
}

// transpose4 transposes 4x4 values from the registers that start at first into those named by to. It takes V4 to V7.
func (a *assembler) transpose4(first int, to [4]int) {
	for i := range 4 {
		a.op("VTRN%d V%d.S4, V%d.S4, V%d.S4", 1+i%2, first+i/2*2+1, first+i/2*2, 4+i)
	}
	for i := range 4 {
		a.op("VTRN%d V%d.D2, V%d.D2, V%d.D2", 1+i/2, 6+i%2, 4+i%2, to[i])
	}
}

func (a *assembler) neonTranspose() {
	a.function("transpose8", transposeParameters, "s.transpose8 = %s", func() {
		a.arguments("dst_base", "DI", "src_base", "SI", "cols", "CX", "width", "DX", "stride", "BX")
		a.repeat("CX", 4, func() {
			a.op("MOVD SI, R8")
			for half := range 2 {
				for r := range 4 {
					a.op("FMOVQ (R8), F%d", r)
					a.advance("R8", "BX")
				}
				a.transpose4(0, [4]int{8 + half, 10 + half, 12 + half, 14 + half})
			}
			for k := range 4 {
				a.op("VST1 %s, (DI)", registerList(8+2*k, 2, "S4"))
				a.advance("DI", "DX")
			}
			a.op("ADD $16, SI")
		})
	})
}

// dotProd multiplies runs with SDOT, which takes both operands signed.
func (a *assembler) dotProd() {
	const vectors = 4
	a.wireIntegers("dotprod", 8, vectors)
	a.function("quantize", quantizeParameters, "s.Integers.Quantize = %s", func() {
		a.arguments("dst_base", "DI", "src_base", "SI")
		a.op("MOVD SI, R8")
		a.op("VMOVUPS %s, V0", a.float(leastPeak))
		a.op("MOVD $%d, CX", runValues)
		a.repeat("CX", 16, func() {
			a.op("VLD1.P 64(R8), %s", registerList(4, 4, "S4"))
			for v := 4; v < 8; v++ {
				a.op("FABS V%d, V%[1]d", v)
			}
			a.op("VMAXPS V5, V4, V4")
			a.op("VMAXPS V7, V6, V6")
			a.op("VMAXPS V6, V4, V4")
			a.op("VMAXPS V4, V0, V0")
		})
		a.storeScale(127, int8Words)
		a.op("MOVD $%d, CX", runValues)
		a.repeat("CX", 16, func() {
			a.op("VLD1.P 64(SI), %s", registerList(4, 4, "S4"))
			for v := 4; v < 8; v++ {
				a.op("VMULPS V2, V%d, V%[1]d", v)
				a.op("VCVTPS2DQ V%d, V%[1]d", v)
			}
			a.op("VUZP1 V5.H8, V4.H8, V4.H8")
			a.op("VUZP1 V7.H8, V6.H8, V6.H8")
			a.op("VUZP1 V6.B16, V4.B16, V4.B16")
			a.op("VST1.P [V4.B16], 16(DI)")
		})
	})

	a.function("fromCodes", fromCodesParameters, "s.Integers.fromCodes = %s", func() {
		a.arguments("dst_base", "DI", "codes_base", "SI", "energy", "DX")
		a.zero("V0")
		for range runValues / 64 {
			a.op("VLD1.P 64(SI), %s", registerList(4, 4, "B16"))
			a.op("VST1.P %s, 64(DI)", registerList(4, 4, "B16"))
			for v := 4; v < 8; v++ {
				a.op("SDOT V%d, V%[1]d, V0", v)
			}
		}
		a.across("VPADDD")
		a.op("FMOVS F0, (DX)")
	})

	a.function("tile", runTileParameters, "s.Integers.Tile = %s", func() { a.dotProdTile(vectors) })
}

// dotProdTile keeps its sums in V0 to V23, half a row of the panel in V24 and V25, and four words of each input after those.
func (a *assembler) dotProdTile(vectors int) {
	const weights, inputs = 24, 26
	a.arguments("rows_base", "SI", "panel_base", "DI")
	for r, row := range tileRowRegisters {
		a.op("MOVD %d(SI), %s", 8*r, row)
	}
	for sum := range weights {
		a.op("VMOVI $0, V%d.B16", sum)
	}
	a.op("MOVD $%d, CX", int8Words)
	a.repeat("CX", 4, func() {
		for r, row := range tileRowRegisters {
			a.op("VLD1.P 16(%s), [V%d.B16]", row, inputs+r)
		}
		for word := range 4 {
			for v := range vectors {
				a.op("FMOVQ %d(DI), F%d", 16*(word*vectors+v), weights+v%2)
				for r := range tileRowRegisters {
					a.op("SDOT[%d] V%d, V%d, V%d", word, inputs+r, weights+v%2, r*vectors+v)
				}
			}
		}
		a.op("ADD $%d, DI", 4*16*vectors)
	})

	// The rows' registers now point to their scales, and DI to those of the columns.
	a.op("VLD1 (DI), %s", registerList(24, vectors, "S4"))
	a.arguments("c_base", "DI", "stride", "DX")
	for r, row := range tileRowRegisters {
		a.broadcast(row, "V28")
		for v := range vectors {
			a.op("FMOVQ %d(DI), F29", 16*v)
			a.op("VCVTDQ2PS V%d, V%[1]d", r*vectors+v)
			a.op("VMULPS V%d, V%d, V%[2]d", 24+v, r*vectors+v)
			a.op("VFMADD231PS V28, V%d, V29", r*vectors+v)
			a.op("FMOVQ F29, %d(DI)", 16*v)
		}
		a.advance("DI", "DX")
	}
}
