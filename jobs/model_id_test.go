package jobs

import (
	"testing"

	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/pipeline"
)

func TestInt8AttentionChangesOnlyTheIDsOfModelsThatUseIt(t *testing.T) {
	p := testenv.Must(pipeline.Open(t.Context(), pipeline.Config{Backend: "cpu"}))(t)
	defer func() { _ = p.Close() }()
	released := Digest(testenv.Must(p.ModelID(t.Context()))(t), "auto", false)[:16] // as batch folders of version 1 have it
	for _, on := range []bool{false, true} {
		id := testenv.Must(ModelID(t.Context(), p, pipeline.Config{Int8Attention: on}))(t)
		if (id != released) != on {
			t.Errorf("with the option %t the ID is %s, and was %s", on, id, released)
		}
	}
}
