//go:build unix

package main

import (
	"bytes"
	"encoding/json"
	"image/png"
	"os"
	"reflect"
	"testing"

	"github.com/reel/reel/internal/testenv"
)

func TestAWorkerRunsAMessageOfVersion1(t *testing.T) {
	const (
		model = "b8050ec35225599d" // the demo's, in the first release
		batch = "7fd4c3190fcdde0062c4d23e3c3f0825"
		input = "d80a2e801bae0a52c3a7e345ed2e1e2c323395057c1adaec19529123e44ba739"
	)
	server := newNATS(t)
	copyBatchV1(t)
	if got := server.worker(t, "").await(t, "takes the jobs for the model ", 1); got != model {
		t.Fatalf("the worker listens for the model %s", got)
	}
	js := server.client(t)
	objects := testenv.Must(js.ObjectStore(t.Context(), "reel"))(t)
	testenv.Must(objects.PutBytes(t.Context(), batch+"/in/"+input, testenv.Must(os.ReadFile("square.png"))(t)))(t)
	testenv.Must(js.Publish(t.Context(), "reel.jobs."+model+"."+batch+".1", testenv.Must(os.ReadFile("job-message.json"))(t)))(t)
	server.awaitMessages(t, "REEL_RESULTS", 1)

	var answer struct {
		Version int
		Error   string
		Objects map[string]string
	}
	message := testenv.Must(testenv.Must(js.Stream(t.Context(), "REEL_RESULTS"))(t).GetMsg(t.Context(), 1))(t)
	if err := json.Unmarshal(message.Data, &answer); err != nil || answer.Version != 1 || answer.Error != "" {
		t.Fatalf("the answer is %s", message.Data)
	}
	mustRun(t, "generate"+smallest+"|--image-crf|0|-p|a red square|-s|7|-i|square.png|-o|here.png")
	got := testenv.Must(objects.GetBytes(t.Context(), answer.Objects["square-again.png"]))(t)
	want := testenv.Must(os.ReadFile("here.png"))(t)
	if !reflect.DeepEqual(testenv.Must(png.Decode(bytes.NewReader(got)))(t), testenv.Must(png.Decode(bytes.NewReader(want)))(t)) {
		t.Error("the worker's image differs from that of reel generate")
	}
}
