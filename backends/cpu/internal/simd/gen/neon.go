package main

import (
	"fmt"
	"strings"
)

// neon has the matmul tiles for arm64, which do most of the work. The other loops stay in Go there.
func (a *assembler) neon() {
	for _, vectors := range []int{4, 1} {
		width := vectors * a.lanes
		a.function(fmt.Sprintf("tile%d", width), tileParameters, fmt.Sprintf("s.Tiles = append(s.Tiles, Tile{%d, %%s})", width),
			func() { a.neonTile(vectors) })
	}
}

// neonTile uses its registers as tile does.
func (a *assembler) neonTile(vectors int) {
	const rows = 6
	sums := rows * vectors
	list := func(first int) string {
		var names []string
		for v := range vectors {
			names = append(names, fmt.Sprintf("V%d.S4", first+v))
		}
		return "[" + strings.Join(names, ", ") + "]"
	}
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
	a.op("MOVD $0x3f800000, R6") // the assembler has no vector addition of floats, so c is multiplied by 1
	a.op("VDUP R6, V31.S4")
	a.op("MOVD R4, R7")
	for r := range rows {
		a.op("VLD1 (R7), %s", list(sums))
		a.op("ADD R5<<2, R7")
		for v := range vectors {
			a.op("VFMLA V%d.S4, V31.S4, V%d.S4", sums+v, r*vectors+v)
		}
	}
	a.label(store)
	for r := range rows {
		a.op("VST1 %s, (R4)", list(r*vectors))
		a.op("ADD R5<<2, R4")
	}
}
