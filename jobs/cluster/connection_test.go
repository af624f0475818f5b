package cluster

import "testing"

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
