package pipeline

import (
	"encoding/json"
	"flag"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"image"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/internal/testgraph"
)

// These tests hold what users rely on from one release to the next. They say nothing of what is right: other tests
// compare with diffusers.
var repin = flag.Bool("repin", false, "write the pinned API and results anew")

func TestExportedAPIIsPinned(t *testing.T) {
	const path = "testdata/api.txt"
	var lines []string
	for _, name := range testenv.Must(filepath.Glob("*.go"))(t) {
		if !strings.HasSuffix(name, "_test.go") {
			lines = append(lines, exportsOf(testenv.Must(parser.ParseFile(token.NewFileSet(), name, nil, 0))(t))...)
		}
	}
	slices.Sort(lines)
	pinned := strings.Split(strings.TrimSpace(strings.ReplaceAll(contentOf(t, path), "\r", "")), "\n")
	for _, line := range pinned {
		if !slices.Contains(lines, line) {
			t.Errorf("users' programs may need: %s", line)
		}
	}
	if *repin {
		writePinned(t, path, strings.Join(lines, "\n"))
	} else if len(lines) > len(pinned) {
		t.Error("the API has grown; if users need the new names, run this test with -repin")
	}
}

func writePinned(t *testing.T, path, text string) {
	if err := os.WriteFile(path, []byte(text+"\n"), 0o666); err != nil {
		t.Fatal(err)
	}
}

// exportsOf has a line for each exported function, method, type, field, constant and variable.
func exportsOf(file *ast.File) (lines []string) {
	typesOf := func(list *ast.FieldList) string {
		var names []string
		for i := 0; list != nil && i < len(list.List); i++ {
			field := list.List[i]
			names = append(names, slices.Repeat([]string{types.ExprString(field.Type)}, max(len(field.Names), 1))...)
		}
		return strings.Join(names, ", ")
	}
	ast.Inspect(file, func(node ast.Node) bool {
		switch node := node.(type) {
		case *ast.FuncDecl:
			receiver := typesOf(node.Recv)
			if node.Name.IsExported() && (receiver == "" || token.IsExported(strings.TrimPrefix(receiver, "*"))) {
				lines = append(lines, fmt.Sprintf("func (%s) %s(%s) (%s)", receiver, node.Name, typesOf(node.Type.Params), typesOf(node.Type.Results)))
			}
		case *ast.TypeSpec:
			if node.Name.IsExported() {
				lines = append(lines, exportsOfType(node)...)
			}
		case *ast.ValueSpec:
			for i, name := range node.Names {
				if !name.IsExported() {
					continue
				}
				line := "value " + name.Name
				if node.Type != nil && i < len(node.Values) {
					line += " " + types.ExprString(node.Type) + " = " + types.ExprString(node.Values[i])
				}
				lines = append(lines, line)
			}
		default:
			return true
		}
		return false
	})
	return lines
}

func exportsOfType(spec *ast.TypeSpec) []string {
	structure, isStruct := spec.Type.(*ast.StructType)
	if !isStruct {
		return []string{fmt.Sprintf("type %s %s", spec.Name, types.ExprString(spec.Type))}
	}
	lines := []string{fmt.Sprintf("type %s struct", spec.Name)}
	for _, field := range structure.Fields.List {
		kind := types.ExprString(field.Type)
		if field.Names == nil && token.IsExported(kind) {
			lines = append(lines, fmt.Sprintf("field %s.%s", spec.Name, kind))
		}
		if field.Tag != nil {
			kind += " " + field.Tag.Value
		}
		for _, name := range field.Names {
			if name.IsExported() {
				lines = append(lines, fmt.Sprintf("field %s.%s %s", spec.Name, name, kind))
			}
		}
	}
	return lines
}

// pinnedResult sums up a result.
type pinnedResult struct {
	Parameters string
	Size       [3]int    // width, height and frames
	Pixels     []float32 // of the last frame: the mean green of each of 6 x 6 areas, less that of all
	Samples    []float32 `json:",omitempty"` // 16 of the audio
}

func summarize(clip *Clip) pinnedResult {
	const areas = 6
	frame := clip.Frames[len(clip.Frames)-1]
	size := frame.Bounds().Size()
	result := pinnedResult{Parameters: clip.Parameters, Size: [3]int{size.X, size.Y, len(clip.Frames)}}
	var sums [areas * areas]float64
	total := 0.0
	for i := range size.X * size.Y {
		x, y := i%size.X, i/size.X
		_, green, _, _ := frame.At(x, y).RGBA()
		sums[y*areas/size.Y*areas+x*areas/size.X] += float64(green)
		total += float64(green)
	}
	for _, sum := range sums {
		result.Pixels = append(result.Pixels, float32(math.Round((sum*areas*areas-total)/float64(size.X*size.Y))))
	}
	for i := 0; clip.Sound != nil && i < 16; i++ {
		result.Samples = append(result.Samples, clip.Sound.Samples[i*len(clip.Sound.Samples)/16])
	}
	return result
}

// pinnedRequests take each path by which a seed's noise reaches a result.
func pinnedRequests(t *testing.T) map[string]map[string]Request {
	video := workflows(t)
	for name, r := range map[string]Request{
		"text":      {},
		"ancestral": {Sampler: "euler_a", SamplerRNG: "cpu", Steps: 3},
		"heun":      {Sampler: "heun", Schedule: "karras", FlowShift: 2},
		"cached":    {Steps: 6, Schedule: "ltx2", StepCache: 0.5},
		"audio":     {Audio: sawTooth(6000)},
		"hires":     {Hires: &Hires{Upscaler: video["trimmed"].Hires.Upscaler}},
	} {
		r.Width, r.Height, r.Frames, r.Steps = 64, 64, 9, max(r.Steps, 2)
		video[name] = r
	}
	mask := image.NewGray(image.Rect(0, 0, 64, 64))
	copy(mask.Pix, slices.Repeat([]byte{255}, 64*20))
	still := map[string]Request{
		"text":        {Width: 64, Height: 48},
		"multistep":   {Width: 64, Height: 48, Sampler: "dpm++2m", Guidance: Guidance{CFG: new(3.0), Rescale: new(0.5)}},
		"img2img":     {Width: 64, Image: pattern(0), Strength: new(0.8), Sampler: "dpm++2m"},
		"inpaint":     {Width: 64, Image: pattern(0), Mask: mask},
		"inpaint all": {Width: 64, Image: pattern(0), Mask: mask, Strength: new(1.0), Sampler: "lcm"},
		"hires":       {Width: 32, Image: pattern(0), Hires: &Hires{Scale: 1.5}},
	}
	return map[string]map[string]Request{"demo": video, "sd": still, "z-image": still}
}

func TestSeededResultsArePinned(t *testing.T) {
	const path = "testdata/seeded.json"
	var pinned map[string]pinnedResult
	if err := json.Unmarshal([]byte(contentOf(t, path)), &pinned); err != nil {
		t.Fatal(err)
	}
	_, zImage := zImageFiles(t)
	configs, requests := map[string]Config{"demo": {}, "sd": {Model: sdMiniature(t, "sd1")}, "z-image": zImage}, pinnedRequests(t)
	for model, config := range configs {
		config.Backend, config.Precision = "cpu", PrecisionF32
		p := open(t, config)
		for name, r := range requests[model] {
			r.Prompt, r.Seed, name = "a red ball rising with a low tone", 11, model+" "+name
			if model != "demo" {
				r.Steps = 3
			} else if r.Image != nil {
				r.ImageCRF = new(0) // which needs no ffmpeg
			}
			got, want := summarize(testenv.Must(p.Generate(t.Context(), r))(t)), pinned[name]
			if *repin {
				pinned[name] = got
				continue
			}
			if got.Parameters != want.Parameters || got.Size != want.Size {
				t.Errorf("%s is %v with\n%s\nand was %v with\n%s", name, got.Size, got.Parameters, want.Size, want.Parameters)
			}
			testgraph.Near(t, name, got.Pixels, want.Pixels, 0.01)
			testgraph.Near(t, name+", audio", got.Samples, want.Samples, 0.01)
		}
	}
	if *repin {
		writePinned(t, path, strings.ReplaceAll(string(testenv.Must(json.Marshal(pinned))(t)), `]},"`, "]},\n\""))
	}
}
