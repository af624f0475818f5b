package media

import (
	"path/filepath"
	"testing"
)

func FuzzOutputNames(f *testing.F) {
	f.Add("100%/a%%_%04d.PNG")
	f.Fuzz(func(t *testing.T, path string) {
		o, err := ParseOutput(path)
		if err != nil {
			return
		}
		folder, _ := filepath.Split(path)
		for _, frames := range []int{1, 9} {
			first, second := o.Result(0, 2, frames), o.Result(1, 2, frames)
			if in, _ := filepath.Split(first); first == second || in != folder {
				t.Errorf("%q gives %q and %q", path, first, second)
			}
		}
		if audio := o.AudioName(); filepath.Ext(audio) != ".wav" {
			t.Errorf("%q has its audio in %q", path, audio)
		}
	})
}
