package modelfiles

import (
	"testing"

	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/models"
)

func TestAChangedWeightChangesTheIDsOfItsPartAndTheModelOnly(t *testing.T) {
	f := testenv.Must(Open(t.Context(), Config{}))(t)
	defer func() { _ = f.Close() }()
	ids := func() map[models.Part]string {
		all := map[models.Part]string{Whole: testenv.Must(f.ModelID(t.Context(), "label"))(t)}
		for part := range f.Parts {
			all[part] = testenv.Must(f.PartID(t.Context(), part))(t)
		}
		return all
	}
	before := ids()
	data := f.Parts[models.VAE].Stored()["decoder.conv_in.conv.weight"].Data // a copy of the embedded file's
	data[len(data)/2] ^= 1
	for part, id := range ids() {
		changed := id != before[part]
		if changed != (part == Whole || part == models.VAE) {
			t.Errorf("the ID of %q was %s, and is %s", part, before[part], id)
		}
	}
}
