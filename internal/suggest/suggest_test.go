package suggest

import "testing"

func TestClosest(t *testing.T) {
	known := []string{"generate", "steps", "seed", "cfg-scale", "euler", "euler_a"}
	for typed, want := range map[string]string{
		"genrate": "generate", "STEP": "steps", "cfg": "cfg-scale", "eulr_a": "euler_a", "banana": "", "": "",
	} {
		if got := Closest(typed, known); got != want {
			t.Errorf("%q gives %q, not %q", typed, got, want)
		}
	}
}
