package cluster

import (
	"reflect"
	"strings"
	"testing"
)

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
