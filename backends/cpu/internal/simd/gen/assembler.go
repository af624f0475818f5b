package main

import (
	"fmt"
	"math"
	"slices"
	"strings"
)

type instructionSet struct {
	arch, prefix string
	lanes        int   // float32 values in a vector
	tileVectors  []int // widths of the matmul tiles
}

// assembler collects one instruction set's functions. Instructions are written in Go's operand order, sources
// first, with V0 to V31 for the set's vector registers. Loops that all sets share use x86's mnemonics and general
// registers, which neonOp translates.
type assembler struct {
	instructionSet
	name, imports              string
	code, declarations, wiring strings.Builder

	constants []uint32       // of the file on x86, and of the current function on NEON
	offsets   map[string]int // of the current function's arguments
	labels    int
}

func (a *assembler) x86() bool { return a.arch == "amd64" }

func (a *assembler) wide() bool { return a.lanes == 16 }

func (a *assembler) vectorBytes() int { return 4 * a.lanes }

func (a *assembler) op(format string, args ...any) {
	name, operands, _ := strings.Cut(fmt.Sprintf(format, args...), " ")
	line := name + " " + strings.ReplaceAll(operands, "V", a.prefix)
	if !a.x86() {
		line = neonOp(name, operands)
	}
	a.code.WriteString("\t" + strings.TrimSpace(line) + "\n")
}

// function emits a function and the statement that puts it in the Set; %s in wiring stands for its name.
func (a *assembler) function(name, params, wiring string, body func()) {
	name += a.name
	a.offsets, a.labels = map[string]int{}, 0
	size := 0
	for param := range strings.SplitSeq(params, ", ") {
		id, kind, _ := strings.Cut(param, " ")
		switch {
		case strings.HasPrefix(kind, "[]"):
			a.offsets[id+"_base"], a.offsets[id+"_len"] = size, size+8
			size += 24
		case kind == "bool":
			a.offsets[id] = size
			size++
		default:
			a.offsets[id] = size
			size += 8
		}
	}
	fmt.Fprintf(&a.declarations, "\n//go:noescape\nfunc %s(%s)\n", name, params)
	fmt.Fprintf(&a.wiring, wiring+"\n", name)
	fmt.Fprintf(&a.code, "\nTEXT ·%s(SB), NOSPLIT, $0-%d\n", name, size)
	if a.x86() {
		body()
		a.op("VZEROUPPER")
	} else {
		a.withConstants(body)
	}
	a.op("RET")
}

func (a *assembler) argument(name string) string {
	return fmt.Sprintf("%s+%d(FP)", name, a.offsets[name])
}

// arguments loads pairs of an argument's name and a register.
func (a *assembler) arguments(pairs ...string) {
	for pair := range slices.Chunk(pairs, 2) {
		a.op("MOVQ %s, %s", a.argument(pair[0]), pair[1])
	}
}

func (a *assembler) newLabel() string {
	a.labels++
	return fmt.Sprintf("l%d", a.labels)
}

func (a *assembler) label(name string) { a.code.WriteString(name + ":\n") }

// repeat runs body until the register, at least 1 at the start, has been counted down by step to zero.
func (a *assembler) repeat(counter string, step int, body func()) {
	top := a.newLabel()
	a.label(top)
	body()
	a.op("SUBQ $%d, %s", step, counter)
	a.op("JG %s", top)
}

// jumpIf jumps if the register x is L, G or GE than the register y.
func (a *assembler) jumpIf(x, condition, y, label string) {
	if a.x86() {
		a.op("CMPQ %s, %s", x, y)
	} else {
		a.op("CMP %s, %s", y, x)
	}
	a.op("J%s %s", condition, label)
}

// advance moves a pointer on by a number of float32 values held in a register.
func (a *assembler) advance(pointer, values string) { a.address(pointer, values, pointer) }

// address is advance with the result in another register.
func (a *assembler) address(pointer, values, to string) {
	if a.x86() {
		a.op("LEAQ (%s)(%s*4), %s", pointer, values, to)
	} else {
		a.op("ADD %s<<2, %s, %s", values, pointer, to)
	}
}

// broadcast reads one value into every lane.
func (a *assembler) broadcast(pointer, to string) {
	if a.x86() {
		a.op("VBROADCASTSS (%s), %s", pointer, to)
	} else {
		a.op("VLD1R (%s), [%s.S4]", pointer, to)
	}
}

// prepareRow readies eachVector for rows whose length is in CX. It takes DX, AX and K1 or V15.
func (a *assembler) prepareRow() {
	if a.x86() {
		a.prepareMask()
	}
	a.op("MOVQ CX, DX")
	a.op("ANDQ $%d, DX", -a.lanes)
}

func (a *assembler) prepareMask() {
	a.op("MOVQ CX, DX")
	a.op("ANDQ $%d, DX", a.lanes-1)
	if a.wide() {
		a.op("XORL AX, AX")
		a.op("BTSL DX, AX")
		a.op("DECL AX")
		a.op("KMOVW AX, K1")
	} else {
		a.op("VMOVQ DX, X15")
		a.op("VPBROADCASTD X15, V15")
		a.op("VPCMPGTD lanes<>(SB), V15, V15")
	}
}

// eachVector emits body for the whole vectors of a row and again, masked, for the rest. AX is the column.
// NEON has no masks, and takes the rest one value at a time.
func (a *assembler) eachVector(body func(masked bool)) {
	a.firstColumn()
	a.remainingVectors(body)
}

func (a *assembler) firstColumn() {
	if a.x86() {
		a.op("XORL AX, AX")
	} else {
		a.op("MOVD ZR, AX")
	}
}

func (a *assembler) remainingVectors(body func(masked bool)) {
	top, rest, done := a.newLabel(), a.newLabel(), a.newLabel()
	a.jumpIf("AX", "GE", "DX", rest)
	a.label(top)
	body(false)
	a.op("ADDQ $%d, AX", a.lanes)
	a.jumpIf("AX", "L", "DX", top)
	a.label(rest)
	a.jumpIf("AX", "GE", "CX", done)
	body(true)
	if !a.x86() {
		a.op("ADD $1, AX")
		a.op("JMP %s", rest)
	}
	a.label(done)
}

// load reads the vector at column AX of a row. Masked lanes become zero.
func (a *assembler) load(row, to string, masked bool) {
	switch {
	case !a.x86():
		a.address(row, "AX", "R14")
		a.op("%s (R14), F%s", neonMove(masked), to[1:])
	case !masked:
		a.op("VMOVUPS (%s)(AX*4), %s", row, to)
	case a.wide():
		a.op("VMOVUPS.Z (%s)(AX*4), K1, %s", row, to)
	default:
		a.op("VMASKMOVPS (%s)(AX*4), V15, %s", row, to)
	}
}

func (a *assembler) store(from, row string, masked bool) {
	switch {
	case !a.x86():
		a.address(row, "AX", "R14")
		a.op("%s F%s, (R14)", neonMove(masked), from[1:])
	case !masked:
		a.op("VMOVUPS %s, (%s)(AX*4)", from, row)
	case a.wide():
		a.op("VMOVUPS %s, K1, (%s)(AX*4)", from, row)
	default:
		a.op("VMASKMOVPS %s, V15, (%s)(AX*4)", from, row)
	}
}

func (a *assembler) xor(x, y, to string) {
	if a.wide() {
		a.op("VPXORD %s, %s, %s", x, y, to)
	} else {
		a.op("VPXOR %s, %s, %s", x, y, to)
	}
}

func (a *assembler) zero(register string) { a.xor(register, register, register) }

// float is an operand with the value in every lane: memory on x86, and a register on NEON.
func (a *assembler) float(value float64) string { return a.bits(math.Float32bits(float32(value))) }

func (a *assembler) bits(value uint32) string {
	if !slices.Contains(a.constants, value) {
		a.constants = append(a.constants, value)
	}
	number := slices.Index(a.constants, value)
	if !a.x86() {
		return neonConstant(number)
	}
	return fmt.Sprintf("constants<>+%d(SB)", number*a.vectorBytes())
}

func (a *assembler) data() string {
	var text strings.Builder
	table := func(name string, size int, word func(lane int) uint32) {
		text.WriteString("\n")
		for at := 0; at < size; at += 8 {
			fmt.Fprintf(&text, "DATA %s<>+%d(SB)/8, $0x%08x%08x\n", name, at, word(at/4+1), word(at/4))
		}
		fmt.Fprintf(&text, "GLOBL %s<>(SB), RODATA|NOPTR, $%d\n", name, size)
	}
	if len(a.constants) > 0 {
		table("constants", len(a.constants)*a.vectorBytes(), func(lane int) uint32 { return a.constants[lane/a.lanes] })
	}
	if strings.Contains(a.code.String(), "lanes<>") {
		table("lanes", a.vectorBytes(), func(lane int) uint32 { return uint32(lane) })
	}
	return text.String()
}
