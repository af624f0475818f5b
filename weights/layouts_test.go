package weights_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/internal/testgraph"
	"github.com/reel/reel/weights"
)

const firstGGUF, firstSafetensors = "split-00001-of-00003.gguf", "model-00001-of-00003.safetensors"

// layouts copies the files of tools/file_layouts.py to a folder with an awkward name, which ends in a separator.
func layouts(t *testing.T) string {
	folder := filepath.Join(t.TempDir(), "мои [1] 模型 %d")
	if err := os.CopyFS(folder, os.DirFS("testdata/layouts")); err != nil {
		t.Fatal(err)
	}
	return folder + string(filepath.Separator)
}

func put(t testing.TB, path, content string) string {
	if err := os.WriteFile(path, []byte(content), 0o644); err != nil {
		t.Fatal(err)
	}
	return path
}

func wantRefusal(t *testing.T, path, want string) {
	t.Helper()
	if _, err := weights.Open(path); err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("want %q, got %.300v", want, err)
	}
}

func TestEveryLayoutGivesTheSameTensors(t *testing.T) {
	folder := layouts(t)
	put(t, folder+"config.json", "{}")
	want := open(t, folder+"whole.safetensors").Tensors
	for _, file := range []string{
		"bare.gguf", "version-2.gguf", "aligned.gguf", "reshaped.gguf", firstGGUF, firstSafetensors, "model.safetensors.index.json", "",
	} {
		set := open(t, folder+file)
		if len(set.Tensors) != 3 || (set.Text("config") == "") != strings.HasSuffix(file, ".gguf") {
			t.Fatalf("%s has %v and %v", file, set.Unused(), set.Meta)
		}
		for name, got := range set.Tensors {
			shape := got.Shape
			for got.Op != ggml.OpWeight {
				got = got.Src[0]
			}
			if !slices.Equal(shape, want[name].Shape) || !slices.Equal(testgraph.Values(got), testgraph.Values(want[name])) {
				t.Errorf("%s of %s differs, and is %v", name, file, shape)
			}
		}
	}
}

func TestFoldedKernelGetsItsFifthDimensionBack(t *testing.T) {
	kernel := open(t, "testdata/layouts/folded.gguf").Tensors["conv.weight"]
	if !slices.Equal(kernel.Shape, []int{2, 3, 3, 2, 2}) || testgraph.Values(kernel)[71] != 71 {
		t.Errorf("the kernel is %v", kernel.Shape)
	}
}

func TestShardsConvertToOneFile(t *testing.T) {
	folder := layouts(t)
	file := testenv.Must(os.Create(folder + "joined.gguf"))(t)
	defer func() { _ = file.Close() }()
	testenv.Must(testenv.Must(weights.NewConversion(open(t, folder+firstGGUF), ggml.F32))(t).Write(t.Context(), file, func(float64) {}))(t)
	if set := open(t, file.Name()); len(set.Tensors) != 3 || set.Text("general.architecture") != "test" {
		t.Errorf("it has %v and %v", set.Unused(), set.Meta)
	}
}

func TestOtherLayoutsAndIncompleteShardsAreRefused(t *testing.T) {
	folder := layouts(t)
	content := func(name string) string { return string(testenv.Must(os.ReadFile(folder + name))(t)) }
	wantRefusal(t, folder+"big-endian.gguf", "big-endian")
	wantRefusal(t, folder+"q8_k.gguf", "type Q8_K")
	wantRefusal(t, folder+"split-00002-of-00003.gguf", "name the first, "+firstGGUF)
	wantRefusal(t, folder+"model-00003-of-00003.safetensors", "name the first, "+firstSafetensors)
	wantRefusal(t, put(t, folder+"renamed.gguf", content(firstGGUF)), "one of 3 shards")
	wantRefusal(t, put(t, folder+"a-00001-of-99999.safetensors", content(firstSafetensors)), "over 256 shards")
	wantRefusal(t, put(t, folder+"a.safetensors.index.json", `{"weight_map": {"a": "../whole.safetensors"}}`), "in its own folder")
	wantRefusal(t, put(t, folder+"b.gguf", strings.Replace(content("reshaped.gguf"), "\x10\x00\x00\x00\x04", "\x11\x00\x00\x00\x04", 1)), "shape [17 4 2 2]")

	put(t, folder+"split-00003-of-00003.gguf", content("split-00002-of-00003.gguf"))
	wantRefusal(t, folder+firstGGUF, "two tensors are named")
	put(t, folder+"split-00003-of-00003.gguf", content(firstGGUF))
	wantRefusal(t, folder+firstGGUF, "2 tensors, and should have 3")
	if err := os.Remove(folder + "model-00002-of-00003.safetensors"); err != nil {
		t.Fatal(err)
	}
	wantRefusal(t, folder+firstSafetensors, "model-00002-of-00003.safetensors is missing")
	wantRefusal(t, folder+"model.safetensors.index.json", "model-00002-of-00003.safetensors is missing")
}

func TestLoRAOfRankOneMayLackItsOuterAxis(t *testing.T) {
	set := testenv.Must(weights.Parse("", []byte(safetensors(`{"a.lora_down.weight":{"dtype":"F16","shape":[3],"data_offsets":[0,6]},
		"a.lora_up.weight":{"dtype":"F16","shape":[1,1],"data_offsets":[6,8]}}`))))(t)
	if down := testenv.Must(set.LoRA())(t).Updates["a"].Down; !slices.Equal(down.Shape, []int{1, 3}) {
		t.Errorf("got %v", down.Shape)
	}
}

func FuzzShardIndex(f *testing.F) {
	f.Add(`{"weight_map": {"a": "inside", "b": "../outside"}}`)
	folder := filepath.Join(f.TempDir(), "model")
	if err := os.Mkdir(folder, 0o777); err != nil {
		f.Fatal(err)
	}
	for _, name := range []string{"inside", "../outside"} {
		put(f, filepath.Join(folder, name), safetensors(`{"`+name+`":{"dtype":"F32","shape":[2],"data_offsets":[0,8]}}`))
	}
	f.Fuzz(func(t *testing.T, index string) {
		if set, err := weights.Open(put(t, filepath.Join(folder, "a.safetensors.index.json"), index)); err == nil {
			if names := set.Unused(); set.Close() != nil || !slices.Equal(names, []string{"inside"}) {
				t.Errorf("it reads %q", names)
			}
		}
	})
}
