package main

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// neonOpcodes has the vector instructions that Go's assembler lacks, or that stand for x86's in shared loops.
// They work on four 32-bit lanes, or make those of narrower ones.
var neonOpcodes = map[string]struct {
	name   string
	opcode uint32
}{
	"VADDPS": {"fadd", 0x4e20d400}, "VSUBPS": {"fsub", 0x4ea0d400}, "VMULPS": {"fmul", 0x6e20dc00}, "VDIVPS": {"fdiv", 0x6e20fc00},
	"VMINPS": {"fmin", 0x4ea0f400}, "VMAXPS": {"fmax", 0x4e20f400}, "VSQRTPS": {"fsqrt", 0x6ea1f800}, "FABS": {"fabs", 0x4ea0f800},
	"VFMADD231PS": {"fmla", 0x4e20cc00}, "VFNMADD231PS": {"fmls", 0x4ea0cc00},
	"VCVTPS2DQ": {"fcvtns", 0x4e21a800}, "VCVTDQ2PS": {"scvtf", 0x4e21d800}, "VPMAXSD": {"smax", 0x4ea06400},

	// These widen the lower half of a register, and with a 2 the upper: F16, BF16, bytes and 16-bit integers.
	"FCVTL": {"fcvtl", 0x0e217800}, "FCVTL2": {"fcvtl2", 0x4e217800}, "SHLL": {"shll", 0x2e613800}, "SHLL2": {"shll2", 0x6e613800},
	"SXTLB": {"sxtl", 0x0f08a400}, "SXTLB2": {"sxtl2", 0x4f08a400}, "SXTLH": {"sxtl", 0x0f10a400}, "SXTLH2": {"sxtl2", 0x4f10a400},

	// With an index, one word of the first operand meets every word of the second.
	"SDOT":    {"sdot", 0x4e809400},
	"SDOT[0]": {"sdot", 0x4f80e000}, "SDOT[1]": {"sdot", 0x4fa0e000}, "SDOT[2]": {"sdot", 0x4f80e800}, "SDOT[3]": {"sdot", 0x4fa0e800},
}

// neonSpellings has x86's other instructions that shared loops use, and the arrangement that their vectors then need.
var neonSpellings = map[string]struct{ name, arrangement string }{
	"MOVQ": {name: "MOVD"}, "ADDQ": {name: "ADD"}, "SUBQ": {name: "SUBS"}, "ANDQ": {name: "AND"},
	"JL": {name: "BLT"}, "JG": {name: "BGT"}, "JGE": {name: "BGE"},
	"VMOVAPS": {"VMOV", "B16"}, "VMOVUPS": {"VMOV", "B16"}, "VPXOR": {"VEOR", "B16"}, "VPADDD": {"VADD", "S4"}, "VPSLLD": {"VSHL", "S4"},
}

var (
	x86Registers   = strings.NewReplacer("AX", "R0", "BX", "R1", "CX", "R2", "DX", "R3", "SI", "R4", "DI", "R5")
	vectorRegister = regexp.MustCompile(`V\d+`)
)

// neonOp spells an instruction for arm64.
func neonOp(name, operands string) string {
	operands = x86Registers.Replace(operands)
	if spelling, ok := neonSpellings[name]; ok {
		return spelling.name + " " + vectorRegister.ReplaceAllString(operands, "$0."+spelling.arrangement)
	}
	instruction, ok := neonOpcodes[name]
	if !ok {
		return name + " " + operands
	}
	registers := strings.Split(operands, ", ")
	slices.Reverse(registers) // into Arm's order, the result first
	for i, register := range registers {
		number, err := strconv.Atoi(strings.TrimPrefix(register, "V"))
		if err != nil {
			panic(name + " takes only registers on NEON, and not " + register)
		}
		instruction.opcode |= uint32(number) << []int{0, 5, 16}[i]
	}
	return fmt.Sprintf("WORD $%#08x // %s %s", instruction.opcode, instruction.name, strings.Join(registers, ", "))
}

// neonMove loads or stores a vector, or if masked its first lane.
func neonMove(masked bool) string {
	if masked {
		return "FMOVS"
	}
	return "FMOVQ"
}

// neonConstant is the register of a function's constant. They are taken from V31 down, to V8 at most.
func neonConstant(number int) string {
	if number >= 24 {
		panic("a function has too many constants")
	}
	return fmt.Sprintf("V%d", 31-number)
}

// withConstants emits the code that puts a body's constants in their registers, and then the body.
func (a *assembler) withConstants(body func()) {
	start := a.code.Len()
	body()
	code := a.code.String()
	a.code.Reset()
	a.code.WriteString(code[:start])
	for number, value := range a.constants {
		a.op("MOVW $%#08x, R14", value)
		a.op("VDUP R14, %s.S4", neonConstant(number))
	}
	a.code.WriteString(code[start:])
	a.constants = nil
}

// neonPolynomial takes V7. A multiply-add overwrites its addend, so the sums alternate between that and to.
func (a *assembler) neonPolynomial(x, to string, coefficients []float64) {
	last := len(coefficients) - 1
	higher := a.float(coefficients[last])
	for i := last - 1; i >= 0; i-- {
		sum := []string{to, "V7"}[i%2]
		a.op("VMOVUPS %s, %s", a.float(coefficients[i]), sum)
		a.op("VFMADD231PS %s, %s, %s", higher, x, sum)
		higher = sum
	}
}

// registerList names n consecutive registers for a load or a store.
func registerList(first, n int, arrangement string) string {
	var names []string
	for v := range n {
		names = append(names, fmt.Sprintf("V%d.%s", first+v, arrangement))
	}
	return "[" + strings.Join(names, ", ") + "]"
}
