package lora

import (
	"maps"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/ggml/blocks"
	"github.com/reel/reel/internal/seeded"
	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/internal/testgraph"
	"github.com/reel/reel/models"
	"github.com/reel/reel/weights"
)

type tensors = map[string]*ggml.Tensor

// changesOf fails the test unless all of the file is used.
func changesOf(t *testing.T, set *weights.Set, strength float32, layers ...models.Layer) []Change {
	t.Helper()
	file := testenv.Must(set.LoRA())(t)
	changes, unmatched, err := Match(file, strength, layers)
	if err != nil || len(unmatched) > 0 || set.UnsupportedAdapter(file) != nil {
		t.Fatalf("%v; unmatched: %q", err, unmatched)
	}
	return changes
}

func layerNamed(name string, weight *ggml.Tensor) models.Layer {
	return models.Layer{Part: models.Diffusion, Names: []string{name}, Weight: weight}
}

// valuesWith gives a weight as a graph sees it after the changes.
func valuesWith(t *testing.T, changes []Change, weight *ggml.Tensor) []float32 {
	return testgraph.Run(t, Apply(changes, []*ggml.Tensor{weight.Scale(1)})...)
}

// The file comes from tools/adapter_values.py.
func TestEveryKindMatchesItsTrainer(t *testing.T) {
	stored := seeded.Read(t, "testdata/adapters.safetensors")
	cases := map[string]tensors{}
	for key, tensor := range stored.Tensors {
		name, rest, _ := strings.Cut(key, "/")
		if cases[name] == nil {
			cases[name] = tensors{}
		}
		cases[name][rest] = tensor
	}
	for key, raw := range stored.Raw { // integer alphas
		name, rest, _ := strings.Cut(key, "/")
		cases[name][rest] = ggml.Const([]float32{float32(raw.Data[0])})
	}
	if len(cases) != 25 {
		t.Fatalf("there are %d cases", len(cases))
	}
	for name, file := range cases {
		t.Run(name, func(t *testing.T) {
			kind, _, _ := strings.Cut(name, "-")
			shape := map[string][]int{"linear": {30, 42}, "square": {10, 10}, "conv": {12, 12, 3, 2}, "norm": {10}}[kind]
			layer := layerNamed("layer", seeded.Tensor("layer.weight", shape...))
			layer.Bias = seeded.Tensor("layer.bias", shape[0])
			want := testgraph.Values(file["y"])
			delete(file, "y")
			changes := changesOf(t, &weights.Set{Tensors: file, Meta: map[string]any{"lora_adapter_metadata": stored.Text(name)}}, 1, layer)

			check := func(path string, y *ggml.Tensor) {
				testgraph.Near(t, path, testgraph.Run(t, Apply(changes, []*ggml.Tensor{y.Add(layer.Bias)})...), want, 1e-5)
			}
			if kind == "norm" {
				check("norm", seeded.Tensor("x", 2, shape[0]).LayerNorm(1e-5).Mul(layer.Weight))
				return
			}
			x := seeded.Tensor("x", 2, layer.Weight.Len()/shape[0])
			check("merged", x.MatMul(layer.Weight.Reshape(shape[0], -1)))
			if len(shape) == 2 {
				check("few rows", x.MatMul(layer.Weight))
			}
		})
	}
}

// matrix is for the expected values, in float64.
type matrix [][]float64

func matrixOf(t *ggml.Tensor) (m matrix) {
	for values := range slices.Chunk(testgraph.Values(t), t.Len()/t.Dim(0)) {
		row := make([]float64, len(values))
		for i, value := range values {
			row[i] = float64(value)
		}
		m = append(m, row)
	}
	return m
}

func (m matrix) mapped(f func(row, column int, value float64) float64) (result matrix) {
	for i, row := range m {
		result = append(result, make([]float64, len(row)))
		for j, value := range row {
			result[i][j] = f(i, j, value)
		}
	}
	return result
}

func (m matrix) values() (values []float32) {
	for _, value := range slices.Concat(m...) {
		values = append(values, float32(value))
	}
	return values
}

// plus adds strength·(to - from).
func (m matrix) plus(strength float64, to, from matrix) matrix {
	return m.mapped(func(i, j int, value float64) float64 { return value + strength*(to[i][j]-from[i][j]) })
}

// adapter makes a LoRA of rank 2 for w, and w as its trainer had it in the end. dora is "", "rows" or "columns".
func adapter(name string, w matrix, dora string) (*weights.Set, matrix) {
	file := tensors{
		name + ".lora_down.weight": seeded.Tensor(name+dora+"down", 2, len(w[0])),
		name + ".lora_up.weight":   seeded.Tensor(name+dora+"up", len(w), 2),
	}
	down, up := matrixOf(file[name+".lora_down.weight"]), matrixOf(file[name+".lora_up.weight"])
	trained := w.mapped(func(i, j int, value float64) float64 { return value + up[i][0]*down[0][j] + up[i][1]*down[1][j] })
	if dora == "" {
		return &weights.Set{Tensors: file}, trained
	}
	shape := []int{len(w), 1}
	along := func(i, _ int) int { return i }
	if dora == "columns" {
		shape = []int{1, len(w[0])}
		along = func(_, j int) int { return j }
	}
	file[name+".dora_scale"] = seeded.Tensor(name+"magnitude", shape...)
	magnitudes := testgraph.Values(file[name+".dora_scale"])
	squares := map[int]float64{}
	for i, row := range trained {
		for j, value := range row {
			squares[along(i, j)] += value * value
		}
	}
	return &weights.Set{Tensors: file}, trained.mapped(func(i, j int, value float64) float64 {
		return value * float64(magnitudes[along(i, j)]) / math.Sqrt(squares[along(i, j)])
	})
}

func TestStrengthsScaleEachAdaptersWholeStepAndAddUp(t *testing.T) {
	plain := seeded.Tensor("w", 6, 32)
	stored := make([]byte, ggml.Q8_0.Bytes(plain.Len()))
	blocks.Quantize(ggml.Q8_0, stored, testgraph.Values(plain))
	codes := make([]byte, plain.Len())
	for i := range codes {
		codes[i] = byte(i*37) &^ 0x40 // below 2 in magnitude, and never NaN
	}
	scaled := ggml.Weight("w", ggml.F8E4M3, codes, 6, 32)
	scaled.Quant = &ggml.Quant{Scales: ggml.Const([]float32{3}, 1, 1), BlockRows: 6, BlockCols: 32}
	quantized := ggml.Weight("w", ggml.Q8_0, stored, 6, 32)
	for weight, w := range map[*ggml.Tensor]matrix{
		plain: matrixOf(plain), quantized: matrixOf(quantized),
		scaled: matrixOf(ggml.Weight("", ggml.F8E4M3, codes, 6, 32)).mapped(func(_, _ int, code float64) float64 { return 3 * code }),
	} {
		want := w
		var changes []Change
		for _, c := range []struct {
			dora     string
			strength float64
		}{{"rows", 0.5}, {"", 0.25}, {"columns", -1.5}} {
			file, trained := adapter("layer", w, c.dora)
			want = want.plus(c.strength, trained, w)
			changes = append(changes, changesOf(t, file, float32(c.strength), layerNamed("layer", weight))...)
			testgraph.Near(t, weight.Type.String()+" "+c.dora, valuesWith(t, changes, weight), want.values(), 1e-5)
		}
		slices.Reverse(changes)
		testgraph.Near(t, "in reverse order", valuesWith(t, changes, weight), want.values(), 1e-5)
	}
}

func TestFusedAndSplitWeights(t *testing.T) {
	for _, dora := range []string{"", "rows", "columns"} {
		fused := seeded.Tensor("qkv", 12, 5)
		w := matrixOf(fused)
		keys := layerNamed("k", fused)
		keys.First, keys.Rows = 4, 4
		file, trained := adapter("k", w[4:8], dora)
		want := slices.Concat(w[:4], trained, w[8:])
		testgraph.Near(t, "keys of a fused weight "+dora, valuesWith(t, changesOf(t, file, 1, keys), fused), want.values(), 1e-5)

		var pieces []models.Layer
		for i := range 3 {
			piece := layerNamed("qkv", ggml.Const(w[4*i:][:4].values(), 4, 5))
			piece.Piece, piece.Pieces = i, 3
			pieces = append(pieces, piece)
		}
		file, trained = adapter("qkv", w, dora)
		changes := changesOf(t, file, 1, pieces...)
		for i, piece := range pieces {
			testgraph.Near(t, "piece of a fused update "+dora, valuesWith(t, changes, piece.Weight), trained[4*i:][:4].values(), 1e-5)
		}
	}
}

func TestDifferencesOfPartOfAFusedLayer(t *testing.T) {
	keys := layerNamed("k", ggml.Const([]float32{1, 2, 3, 4, 5, 6}, 3, 2))
	keys.Bias, keys.First, keys.Rows = ggml.Const([]float32{7, 8, 9}, 3), 1, 1
	file := &weights.Set{Tensors: tensors{
		"k.diff": ggml.Const([]float32{20, 40}, 1, 2), "k.diff_b": ggml.Const([]float32{60}, 1), "k.alpha": ggml.Const([]float32{16}),
	}}
	changes := changesOf(t, file, 0.5, keys)
	got := slices.Concat(valuesWith(t, changes, keys.Weight), valuesWith(t, changes, keys.Bias))
	if want := []float32{1, 2, 13, 24, 5, 6, 7, 38, 9}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestEmbeddingsAndTransposedWeights(t *testing.T) {
	for _, dora := range []string{"", "rows"} {
		table := seeded.Tensor("table", 7, 4)
		file, trained := adapter("layer", matrixOf(table), dora)
		rows := table.Rows(ggml.Weight("", ggml.I32, ggml.Reinterpret[byte]([]int32{5, 1}), 2))
		got := testgraph.Run(t, Apply(changesOf(t, file, 1, layerNamed("layer", table)), []*ggml.Tensor{rows})...)
		testgraph.Near(t, "embeddings "+dora, got, matrix{trained[5], trained[1]}.values(), 1e-5)

		transposed := layerNamed("layer", ggml.Const(testgraph.Run(t, table.Permute(1, 0)), 4, 7))
		transposed.Transposed = true
		got = testgraph.Run(t, Apply(changesOf(t, file, 1, transposed), []*ggml.Tensor{transposed.Weight.Permute(1, 0)})...)
		testgraph.Near(t, "transposed "+dora, got, trained.values(), 1e-5)
	}
}

func TestEveryTrainersPrefixFindsItsPart(t *testing.T) {
	names := map[models.Part]string{
		models.Diffusion: "transformer_blocks.0.attn.to_q", models.TextEncoder: "layers.0.mlp.up", models.TextEncoder2: "layers.0.mlp.up",
	}
	var layers []models.Layer
	for _, part := range slices.Sorted(maps.Keys(names)) {
		layers = append(layers, models.Layer{Part: part, Names: []string{names[part]}, Weight: seeded.Tensor("", 2, 2)})
	}
	for part, prefixes := range map[models.Part]string{
		models.Diffusion: `diffusion_model. model.diffusion_model. transformer. unet. base_model.model. unet.base_model.model. lora_unet_
			lora_unet__ lora_unet_model_ lora_transformer_ lycoris_ lycoris_unet_ pipe.dit. transformer._orig_mod. module. velocity_model.`,
		models.TextEncoder: `lora_te_text_model_ lora_te1_text_model_ lora_te_model_ lora_te_ te1.text_model. text_encoder.text_model.
			text_encoder.model. text_encoders.clip_l.transformer.text_model. text_encoders.qwen3_4b.transformer.model. lycoris_text_model_
			text_encoders.gemma3_12b.transformer.model. lora_te_model_language_model_ text_encoder.language_model.model. base_model.model.model.`,
		models.TextEncoder2: `lora_te2_text_model_ te2.text_model. text_encoder_2.text_model. text_encoders.clip_g.transformer.text_model.`,
	} {
		for prefix := range strings.FieldsSeq(prefixes) {
			name := prefix + names[part]
			if strings.HasSuffix(prefix, "_") {
				name = strings.ReplaceAll(name, ".", "_")
			}
			changes := changesOf(t, &weights.Set{Tensors: tensors{name + ".diff": seeded.Tensor("", 2, 2)}}, 1, layers...)
			if len(changes) != 1 || changes[0].layer.Part != part {
				t.Errorf("%s makes %d changes, or changes another part than the %s", name, len(changes), part)
			}
		}
	}
}

func TestAnUnknownPrefixIsAnErrorAndAnAbsentLayerIsNot(t *testing.T) {
	layers := []models.Layer{layerNamed("layers.0.proj", seeded.Tensor("", 2, 2)), layerNamed("proj", seeded.Tensor("", 2, 2))}
	for name, refused := range map[string]bool{"trainer_x.layers.0.proj": true, "layers.10.proj": false, "vision_tower.layers.0.proj": false} {
		set := &weights.Set{Tensors: tensors{"proj.diff": layers[0].Weight, name + ".diff": layers[0].Weight}}
		if _, _, err := Match(testenv.Must(set.LoRA())(t), 1, layers); (err != nil) != refused {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestUpdatesThatDoNotFitTheirLayer(t *testing.T) {
	of := func(shape ...int) *ggml.Tensor { return seeded.Tensor("", shape...) }
	for want, file := range map[string]tensors{
		"is [6 4]":            {"a.diff": of(6, 4)},
		"is [4 9]":            {"a.lokr_w1": of(2, 3), "a.lokr_w2": of(2, 3)},
		"the model has none":  {"a.diff_b": of(4)},
		"has 6 input channel": {"a.lora_down": of(2, 6), "a.lora_up": of(4, 2), "a.dora_scale": of(1, 3)},
	} {
		adapter := testenv.Must((&weights.Set{Tensors: file}).LoRA())(t)
		if _, _, err := Match(adapter, 1, []models.Layer{layerNamed("a", of(4, 6))}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}

// FuzzAdapters makes files of any roles and shapes. One that Match accepts must build.
func FuzzAdapters(f *testing.F) {
	roles := strings.Fields(`lora_down lora_up lora_mid lora_B.bias lokr_w1 lokr_w1_a lokr_w1_b lokr_w2 lokr_w2_a lokr_w2_b lokr_t2
		hada_w1_a hada_w1_b hada_w2_a hada_w2_b hada_t1 hada_t2 dora_scale lora_magnitude_vector diff diff_b alpha`)
	f.Add([]byte{0, 2, 1, 3, 0, 0, 1, 2, 3, 1, 0, 0, 17, 2, 0, 3, 0, 0})
	f.Add([]byte{4, 2, 1, 1, 0, 0, 7, 4, 1, 0, 1, 0})
	f.Fuzz(func(t *testing.T, data []byte) {
		file := tensors{}
		for ; len(data) >= 6; data = data[6:] { // a role, a number of axes and four sizes
			var shape []int
			for _, size := range data[2:][:data[1]%5] {
				shape = append(shape, 1+int(size%4))
			}
			file["a."+roles[int(data[0])%len(roles)]] = seeded.Tensor("", shape...)
		}
		adapter, err := (&weights.Set{Tensors: file}).LoRA()
		if err != nil {
			return
		}
		for _, shape := range [][]int{{4}, {1, 4}, {4, 4}, {4, 2, 2, 1}} {
			layer := layerNamed("a", seeded.Tensor("", shape...))
			layer.Bias = seeded.Tensor("", shape[0])
			changes, _, err := Match(adapter, 1, []models.Layer{layer})
			if err != nil {
				continue
			}
			if err := ggml.Build(func() { Apply(changes, []*ggml.Tensor{layer.Weight.Scale(1), layer.Bias.Scale(1)}) }); err != nil {
				t.Errorf("for a weight of %v: %v", shape, err)
			}
		}
	})
}
