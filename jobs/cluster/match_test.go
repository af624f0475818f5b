package cluster

import (
	"strings"
	"testing"
)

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
