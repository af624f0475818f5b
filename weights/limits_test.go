package weights_test

import (
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/reel/reel/internal/testenv"
)

func u32(n uint32) string     { return string(binary.LittleEndian.AppendUint32(nil, n)) }
func u64(n uint64) string     { return string(binary.LittleEndian.AppendUint64(nil, n)) }
func counted(s string) string { return u64(uint64(len(s))) + s }

// gguf is a header, and room for 64 bytes of tensors.
func gguf(tensors, keys uint64, entries string) string {
	return "GGUF" + u32(3) + u64(tensors) + u64(keys) + entries + strings.Repeat("\x00", 96)
}

func ggufVector(name string, length uint64, kind uint32, offset uint64) string {
	return counted(name) + u32(1) + u64(length) + u32(kind) + u64(offset)
}

func TestFilesPastALimitOrAtOddsWithThemselvesAreRefused(t *testing.T) {
	const stringKind, arrayKind = 8, 9
	const a = `"a":{"dtype":"F32","shape":[2],"data_offsets":[0,8]}`
	var many strings.Builder
	for i := range 1<<16 + 2 {
		fmt.Fprintf(&many, `"%d":"",`, i)
	}
	flag, long := counted("k")+u32(7)+"\x01", strings.Repeat("n", 1025)
	bytes := func(key string) string {
		return counted(key) + u32(arrayKind) + u32(0) + counted(strings.Repeat("a", 1<<20+1))
	}
	for _, c := range [][2]string{
		{"over 65536 tensors", gguf(1<<16+1, 0, "")},
		{"over 65536 keys", gguf(0, 1<<63, "")},
		{"over 1024 bytes in a name", gguf(1, 0, ggufVector(long, 1, 0, 0))},
		{"over 67108864 bytes in a string", gguf(0, 1, counted("k")+u32(stringKind)+u64(1<<26+1))},
		{"over 2097152 values", gguf(0, 2, bytes("k")+bytes("l"))},
		{"value of kind 9", gguf(0, 1, counted("k")+u32(arrayKind)+strings.Repeat(u32(arrayKind)+u64(1), 20))},
		{"over 6 dimensions", gguf(1, 0, counted("a")+u32(1<<31))},
		{"has the shape", gguf(1, 0, ggufVector("a", 1<<62, 0, 0))},
		{"has the shape", gguf(1, 0, ggufVector("a", 1<<63, 27, 0))},
		{"not whole blocks", gguf(1, 0, ggufVector("a", 31, 8, 0))},
		{"GGUF type 99", gguf(1, 0, ggufVector("a", 1, 99, 0))},
		{"cut off", gguf(1, 0, ggufVector("a", 16, 0, 1<<64-32))},
		{"multiple of 32", gguf(1, 0, ggufVector("a", 1, 0, 4))},
		{"alignment is 0", gguf(0, 1, counted("general.alignment")+u32(4)+u32(0))},
		{"overlap", gguf(2, 0, ggufVector("a", 9, 0, 0)+ggufVector("b", 1, 0, 32))},
		{"two tensors are named", gguf(2, 0, ggufVector("a", 1, 0, 0)+ggufVector("a", 1, 0, 32))},
		{"two keys are named", gguf(0, 2, flag+flag)},

		{"over 16777216 bytes of header", u64(1<<24+1) + "{}"},
		{"over 65536 tensors", safetensors("{" + many.String() + a + "}")},
		{"over 65536 keys", safetensors(`{"__metadata__":{` + many.String() + `"k":""},` + a + "}")},
		{"over 1024 bytes in a name", safetensors(`{"` + long + a[1:] + "}")},
		{"over 1024 bytes in the entry", safetensors(`{"a":{"shape":[` + strings.Repeat("1,", 512) + "1]}}")},
		{"over 6 dimensions", safetensors(`{"a":{"dtype":"U8","shape":[1,1,1,1,1,1,8],"data_offsets":[0,8]}}`)},
		{"has the shape", safetensors(`{"a":{"dtype":"X","shape":[0,-1],"data_offsets":[0,8]}}`)},
		{"does not match its shape", safetensors(`{"a":{"dtype":"I64","shape":[2],"data_offsets":[0,8]}}`)},
		{"two tensors are named", safetensors("{" + a + `,"\u0061"` + a[3:] + "}")},
		{"two keys are named", safetensors(`{"__metadata__":{"k":"a","k":"b"},` + a + "}")},
		{"one type, one shape", safetensors(`{"a":{"dtype":"I32",` + a[5:] + "}")},
		{"one type, one shape", safetensors(`{"a":{"dtype":"X","shape":[],"data_offsets":[8,0]}}`)},
		{"overlap", safetensors("{" + a + `,"b"` + a[3:] + "}")},
		{"1 of its bytes belong to no tensor", safetensors("{"+a+"}") + "9"},
		{"does not end", safetensors("{" + a + "}{}")},
	} {
		wantRefusal(t, put(t, filepath.Join(t.TempDir(), "model"), c[1]), c[0])
	}
}

func resize(t *testing.T, path string, size int64) string {
	if err := os.Truncate(path, size); err != nil {
		t.Skip(err) // Windows does not let a mapped file shrink
	}
	return path
}

func TestLargeHeadersAndSettingsAreRefused(t *testing.T) {
	path := put(t, filepath.Join(t.TempDir(), "model"), gguf(0, 1, counted("k")+u32(8)+u64(1<<26)))
	wantRefusal(t, resize(t, path, 1<<27), "over 67108864 bytes of header")
	for _, name := range []string{"config.json", "model_index.json"} {
		root := folder(t, map[string]string{"model.safetensors": "a", name: strings.Repeat(" ", 1<<20) + "{}"})
		wantRefusal(t, root, name+": it has over 1048576 bytes")
	}
}

func TestUnfinishedAndResizedFilesAreNoticed(t *testing.T) {
	header := counted(`{"a":{"dtype":"F16","shape":[50000],"data_offsets":[0,100000]}}`)
	withZeros := func(n int) string {
		return put(t, filepath.Join(t.TempDir(), "model"), header+strings.Repeat("1", 100000-n)+strings.Repeat("\x00", n))
	}
	path := withZeros(1000)
	set := open(t, path)
	if set.Unfinished() != nil || set.Resized() != nil || open(t, withZeros(2100)).Unfinished() == nil {
		t.Error("only the file whose last fiftieth is blank is unfinished")
	}
	put(t, path+".aria2", "")
	if set.Unfinished() == nil {
		t.Error("aria2's file is not noticed")
	}
	resize(t, path, testenv.Must(os.Stat(path))(t).Size()-1)
	if err := set.Resized(); err == nil || !strings.HasPrefix(err.Error(), path) {
		t.Errorf("got %v", err)
	}
}
