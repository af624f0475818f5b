package main

import (
	"encoding/binary"
	"encoding/json"
	"path/filepath"
	"strings"
	"testing"

	"github.com/reel/reel/pipeline"
)

func TestConvertAndInspectTakeTheirArgumentsInAnyOrder(t *testing.T) {
	gemma, _ := filepath.Abs("../../assets/demo/gemma.gguf")
	t.Chdir(t.TempDir())
	for _, c := range []struct {
		line, says string
		code       int
	}{
		{"convert|" + gemma + "|--type|Q4_0|-o|a/b.GGUF", "quantized already", 0},
		{"convert|-o|c.gguf|" + gemma + "|--type=f16|-v", "wrote c.gguf", 0},
		{"convert|--diffusion-model|" + gemma + "|--type|q4_K", "multiple of 256", 0},
		{"convert|-m|" + gemma + "|--type|q8_0", "output.gguf exists", 2},
		{"convert|-m|" + gemma + "|--vae|c.gguf|--type|q8_0", "takes one path", 2},
		{"convert|" + gemma, "--type", 2},
		{"convert|" + gemma + "|--tpye|f16", "see reel convert --help", 2},
		{"inspect|a/b.GGUF", "Q4_0", 0},
		{"inspect|c.gguf", "role:   text encoder", 0},
		{"inspect|c.gguf|--json", `"type": "F16"`, 0},
		{"inspect|--json|c.gguf", `"type": "F16"`, 0},
		{"inspect|--image|c.gguf|--metadata-format|JSON", `"format": "GGUF"`, 0},
		{"inspect|c.gguf|-h", "USAGE", 0},
		{"inspect|c.gguf|--metadata-format|xml", "use text or json", 2},
		{"inspect", "takes one path", 2},
		{"inspect|d.gguf", "check the path", 3},
	} {
		stdout, stderr, code := reel(t.Context(), c.line)
		if code != c.code || !strings.Contains(stdout+stderr, c.says) {
			t.Errorf("%s: exit code %d\n%s%s", c.line, code, stdout, stderr)
		}
	}
}

func TestInspectSpellsOutControlCodes(t *testing.T) {
	header := `{"a":{"dtype":"\u001b[2J\u009b\r\u202e","shape":[1],"data_offsets":[0,1]}}`
	header += strings.Repeat(" ", 0xfbff-len(header)) // this length starts an MP3 too
	path := filepath.Join(t.TempDir(), "odd.safetensors")
	length := binary.LittleEndian.AppendUint64(nil, uint64(len(header)))
	writeFile(t, path, append(length, header+"x"...))
	text, _, _ := reel(t.Context(), "inspect|"+path)
	data, _, _ := reel(t.Context(), "inspect|--json|"+path)
	var info pipeline.ModelInfo
	err := json.Unmarshal([]byte(data), &info)
	if err != nil || info.Types[0].Type != "\x1b[2J\u009b\r\u202e" ||
		!strings.Contains(text, `\u001b[2J`) || strings.ContainsAny(text+data, "\x1b\u009b\r\u202e") {
		t.Errorf("%v in %q and %q", err, text, data)
	}
}
