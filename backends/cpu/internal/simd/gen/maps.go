package main

import (
	"math"
	"strings"
)

func (a *assembler) binaries() {
	for _, name := range []string{"Add", "Sub", "Mul", "Div", "Min", "Max"} {
		for _, kind := range []string{"ByValue", "ByRow"} {
			a.function(strings.ToLower(name)+kind, "dst []float32, with []float32, rows int, cols int, stride int",
				"s."+kind+"[ggml.Func"+name+"] = %s", func() { a.binary(name, kind == "ByRow") })
		}
	}
}

func (a *assembler) binary(name string, byRow bool) {
	operands := "V1, V0, V0"
	if name == "Min" || name == "Max" {
		operands = "V0, V1, V0" // with a NaN these give the operand written first
	}
	a.arguments("dst_base", "DI", "with_base", "SI", "rows", "BX", "cols", "CX", "stride", "R8")
	a.prepareRow()
	a.repeat("BX", 1, func() {
		if byRow {
			a.broadcast("SI", "V1")
		}
		a.eachVector(func(masked bool) {
			a.load("DI", "V0", masked)
			if !byRow {
				a.load("SI", "V1", masked)
			}
			a.op("V%sPS %s", strings.ToUpper(name), operands)
			a.store("V0", "DI", masked)
		})
		a.advance("DI", "CX")
		a.advance("SI", "R8")
	})
}

// unaries emits functions whose bodies map V0 to V0. The logarithm, used on a few values only, stays in Go.
func (a *assembler) unaries() {
	unary := func(name string, body func()) {
		a.function(strings.ToLower(name), "values []float32", "s.Unary[ggml.Func"+name+"] = %s", func() {
			a.arguments("values_base", "DI", "values_len", "CX")
			a.prepareRow()
			a.eachVector(func(masked bool) {
				a.load("DI", "V0", masked)
				body()
				a.store("V0", "DI", masked)
			})
		})
	}
	// logistic gives V4 / (1 + exp(V0)).
	logistic := func() {
		a.exp()
		a.op("VADDPS %s, V0, V0", a.float(1))
		a.op("VDIVPS V0, V4, V0")
	}
	unary("GELU", func() { // 1 + tanh(y) = 2·sigmoid(2y)
		factor := -math.Sqrt(8 / math.Pi)
		a.op("VMOVAPS V0, V4")
		a.op("VMULPS V0, V0, V1")
		a.polynomial("V1", "V0", factor, factor*0.044715)
		a.op("VMULPS V4, V0, V0")
		logistic()
	})
	unary("ExactGELU", func() { // see exact_gelu in shaders/portable/finish.h
		a.zero("V4")
		a.op("VSUBPS V0, V4, V1")
		a.op("VMAXPS V0, V4, V4")
		a.op("VMAXPS V0, V1, V1")
		a.op("VMINPS %s, V1, V5", a.float(6))
		a.polynomial("V5", "V0", -0.693146731, -0.797907154, -0.318133661, -0.0368415212, 5.48718151e-3, -4.99408403e-4, 1.91753334e-5)
		a.exp()
		a.op("VFNMADD231PS V0, V5, V4")
		a.op("VMOVAPS V4, V0")
	})
	unary("SiLU", func() {
		a.op("VMOVAPS V0, V4")
		a.op("VMULPS %s, V0, V0", a.float(-1))
		logistic()
	})
	unary("Sigmoid", func() {
		a.op("VMOVUPS %s, V4", a.float(1))
		a.op("VMULPS %s, V0, V0", a.float(-1))
		logistic()
	})
	unary("Exp", a.exp)
	unary("Sin", func() { a.sine(false) })
	unary("Cos", func() { a.sine(true) })
	unary("Sqrt", func() { a.op("VSQRTPS V0, V0") })
	unary("Square", func() { a.op("VMULPS V0, V0, V0") })
}

// polynomial evaluates coefficients, constant term first, at x.
func (a *assembler) polynomial(x, to string, coefficients ...float64) {
	if !a.x86() {
		a.neonPolynomial(x, to, coefficients)
		return
	}
	last := len(coefficients) - 1
	a.op("VMOVUPS %s, %s", a.float(coefficients[last]), to)
	for i := last - 1; i >= 0; i-- {
		a.op("VFMADD213PS %s, %s, %s", a.float(coefficients[i]), x, to)
	}
}

// reduceRange subtracts V1 times a period from V0. The period is split in two, so that no digits are lost.
func (a *assembler) reduceRange(period float64) {
	head := float64(float32(period))
	a.op("VFNMADD231PS %s, V1, V0", a.float(head))
	a.op("VFNMADD231PS %s, V1, V0", a.float(period-head))
}

// exp is 2^n · exp(r) with |r| at most ln(2)/2. At the limits, n gives the bits of zero and of infinity.
func (a *assembler) exp() {
	a.op("VMOVUPS %s, V1", a.float(-88))
	a.op("VMAXPS V0, V1, V0")
	a.op("VMOVUPS %s, V1", a.float(89))
	a.op("VMINPS V0, V1, V0")
	a.op("VMULPS %s, V0, V1", a.float(math.Log2E))
	a.op("VCVTPS2DQ V1, V2")
	a.op("VCVTDQ2PS V2, V1")
	a.reduceRange(math.Ln2)
	a.polynomial("V0", "V3", 1, 1, 1./2, 1./6, 1./24, 1./120, 1./720, 1./5040)
	a.op("VPADDD %s, V2, V2", a.bits(127))
	a.op("VPSLLD $23, V2, V2")
	a.op("VMULPS V2, V3, V0")
}

// sine uses sin(r + nπ) = (-1)^n · sin(r), and cos(r + (n - 1/2)π) = (-1)^n · sin(r).
func (a *assembler) sine(cosine bool) {
	a.op("VMULPS %s, V0, V1", a.float(1/math.Pi))
	if cosine {
		a.op("VADDPS %s, V1, V1", a.float(0.5))
	}
	a.op("VCVTPS2DQ V1, V2")
	a.op("VCVTDQ2PS V2, V1")
	if cosine {
		a.op("VSUBPS %s, V1, V1", a.float(0.5))
	}
	a.reduceRange(math.Pi)
	a.op("VMULPS V0, V0, V1")
	a.polynomial("V1", "V3", 1, -1./6, 1./120, -1./5040, 1./362880, -1./39916800, 1./6227020800)
	a.op("VMULPS V3, V0, V0")
	a.op("VPSLLD $31, V2, V2")
	a.xor("V2", "V0", "V0")
}
