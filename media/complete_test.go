package media

import (
	"image"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/reel/reel/internal/testenv"
)

func saveBlank(t *testing.T, path string) error {
	frames := slices.Repeat([]image.Image{image.NewRGBA(image.Rect(0, 0, 32, 32))}, 3)
	return testenv.Must(ParseOutput(path))(t).Save(t.Context(), VideoOf(frames, 24, nil))
}

var encodedNames = []string{"a.mp4", "a.webm", "a.gif", "a.webp"}

func TestEveryCutOfAnEncodedFileIsNoticed(t *testing.T) {
	testenv.Program(t, "ffmpeg")
	t.Chdir(t.TempDir())
	for _, name := range encodedNames {
		if err := saveBlank(t, name); err != nil {
			t.Fatal(err)
		}
		data := testenv.Must(os.ReadFile(name))(t)
		for length := range len(data) + 1 {
			if got := isComplete(spanOf(data[:length])); got != (length == len(data)) {
				t.Fatalf("%d of the %d bytes of %s are whole: %v", length, len(data), name, got)
			}
		}
	}
}

func TestAnEncoderThatExitsWithZeroMayStillHaveFailed(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("the mock of ffmpeg is a shell script")
	}
	ffmpeg := testenv.Program(t, "ffmpeg")
	folder := t.TempDir()
	t.Setenv("PATH", folder+string(os.PathListSeparator)+os.Getenv("PATH"))
	t.Chdir(t.TempDir())
	for afterwards, says := range map[string]string{
		`echo "[error] Error writing trailer: No space left on device" >&2`: "ffmpeg failed: Error writing trailer: No space",
		`head -c 50 "$file" >"$0.cut"; cat "$0.cut" >"$file"`:               "unfinished",
		`echo "libtinfo.so.6: no version information available" >&2`:        "",
	} {
		script := "#!/bin/sh\n'" + ffmpeg + `' "$@" || exit; for last; do :; done; file=${last#file:}; [ -f "$file" ] || exit 0; ` + afterwards
		if err := os.WriteFile(filepath.Join(folder, "ffmpeg"), []byte(script), 0o755); err != nil {
			t.Fatal(err)
		}
		const name = "a.webm"
		if err := os.WriteFile(name, []byte("old"), 0o666); err != nil {
			t.Fatal(err)
		}
		err := saveBlank(t, name)
		kept := string(testenv.Must(os.ReadFile(name))(t)) == "old"
		if kept != (says != "") || kept != (err != nil) || (kept && !strings.Contains(err.Error(), says)) {
			t.Errorf("%s: %v; the old file is kept: %v", afterwards, err, kept)
		}
	}
}

func FuzzIsWhole(f *testing.F) {
	for _, start := range []string{"\x00\x00\x00\x08ftyp\x00\x00\x00\x01mdat", "\x1aE\xdf\xa3\x80\x18S\x80g\x01", "RIFF\x04\x00\x00\x00WEBP", "GIF89a\x01\x00\x01\x00\x00\x00\x00!\xfe\x00;"} {
		f.Add([]byte(start))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		if isComplete(spanOf(data)) && formatOf(spanOf(data)) != "MP4" && formatOf(spanOf(data)) != "GIF" && isComplete(spanOf(data[:len(data)-1])) {
			t.Error("a file is whole without its last byte")
		}
	})
}
