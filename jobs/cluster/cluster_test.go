package cluster

import (
	"reflect"
	"strings"
	"testing"
)

func TestASecretIsNeverTakenForTheHost(t *testing.T) {
	for urls, isCut := range map[string]bool{
		"nats://to/ken@host:4222": true, "to#ken@host": true, "nats://a@one, tls://me:12?34@two": true,
		"nats://me:p%2Fw@host:4222": false, "me:p@ss@host": false, "wss://a@one/path,nats://b@two": false, "nats://host/": false,
	} {
		if hasCutCredentials(urls) != isCut {
			t.Errorf("%s: want %t", urls, isCut)
		}
	}
}

func TestWorkersThatDifferInAttentionAreToldSo(t *testing.T) {
	plain := modelInfo{Version: modelInfoVersion, Precision: "auto"}
	if strings.Contains(plain.String(), "attention") {
		t.Errorf("the description of version 1 has become %s", plain)
	}
	quantized := plain
	quantized.Int8Attention = true
	if got := plain.differences(quantized.String()); got != "--int8-attention is true there and false here" {
		t.Errorf("got %q", got)
	}
}

func FuzzJobMessage(f *testing.F) {
	f.Add(`{"version":1,"job":{"prompt":["a"],"lora":["b:1"]},"output":"a.png","inputs":{"b":{"path":"b","sha256":"00"}}}`)
	f.Add(`{"version":1,"job":{"Diffusion Model":["a"]},"output":"a.png"}`)
	f.Add(`{"version":1,"output":"../a.png"}`)
	f.Fuzz(func(t *testing.T, text string) {
		task, _ := parseJobMessage([]byte(text))
		if !reflect.ValueOf(task.Job.Config()).IsZero() || strings.ContainsAny(task.Output, `/\`) {
			t.Fatalf("took %+v", task)
		}
	})
}
