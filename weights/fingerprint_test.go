package weights

import (
	"encoding/binary"
	"os"
	"path/filepath"
	"testing"
)

// patternFile is a safetensors file of one U8 tensor whose byte i is i % 251.
func patternFile(t *testing.T, header string, size int) *Set {
	data := append(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header...)
	for i := range size {
		data = append(data, byte(i%251))
	}
	path := filepath.Join(t.TempDir(), "model.safetensors")
	if err := os.WriteFile(path, data, 0o666); err != nil {
		t.Fatal(err)
	}
	set, err := Peek(path)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = set.Close() })
	return set
}

// The expected values are those of Python's hashlib, by the method in Fingerprint's comment.
func TestFingerprintsNeverChange(t *testing.T) {
	for _, c := range []struct {
		header             string
		size               int
		fingerprint, short string
	}{
		{`{"w":{"dtype":"U8","shape":[1000],"data_offsets":[0,1000]}}`, 1000,
			"sha256:f693ec330d88d1b458a0df9a4f5386ff91a92ef7622916c8157acbc42bf39d55", ""},
		{`{"w":{"dtype":"U8","shape":[17000000],"data_offsets":[0,17000000]}}`, 17000000,
			"sampled:0dfb95db5bf40ab637ddcd3067303a7833a853aca79889ba3699d1e204be29df", "f1240cbe"},
	} {
		set := patternFile(t, c.header, c.size)
		if got, err := set.Fingerprint(); got != c.fingerprint || set.ShortHash() != c.short {
			t.Errorf("%d bytes give %s and %q, %v", c.size, got, set.ShortHash(), err)
		}
	}
}
