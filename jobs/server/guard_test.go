package server

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/reel/reel/internal/testenv"
)

func TestOnlyLoopbackNeedsNoKey(t *testing.T) {
	for ip, loopback := range map[string]bool{
		"127.0.0.1": true, "127.8.0.1": true, " LocalHost": true, "::1": true, "[::1]": true, "::ffff:127.0.0.1": true,
		"0.0.0.0": false, "::": false, "192.0.2.1": false, "2001:db8::1": false,
	} {
		_, without := Address(ip, 0, "")
		if _, with := Address(ip, 0, "key"); (without == nil) != loopback || with != nil {
			t.Errorf("%s: without a key %v, with one %v", ip, without, with)
		}
	}
	for _, bad := range []struct {
		ip   string
		port int
		key  string
	}{{"", 0, "key"}, {"reel.example", 0, "key"}, {"::1", 65536, ""}, {"::1", 0, "clé"}} {
		if _, err := Address(bad.ip, bad.port, bad.key); err == nil {
			t.Errorf("%v is taken", bad)
		}
	}
	if !knowsHost("192.0.2.1:1234", false, nil) || knowsHost("reel.example", false, nil) {
		t.Error("beyond loopback any address is a Host, and no name that was not given")
	}
}

func TestForeignHostsOriginsAndKeysAreRefused(t *testing.T) {
	c := start(t, func(o *Config) { o.Key, o.Hosts = "secret", []string{"Reel.example"} })
	for _, host := range []string{"localhost", "LOCALHOST:80", "[::1]:1234", "reel.example:443"} {
		c.want(http.StatusOK, "GET /v1/models", "", "Host", host, "Origin", "https://"+host)
	}
	for _, route := range []string{"GET /", "GET /v1/models", "POST /sdcpp/v1/img_gen", "OPTIONS /v1/videos"} {
		for _, host := range []string{"other.example", "localhost.other.example", "127.0.0.1.other.example", "0.0.0.0", "192.0.2.1"} {
			c.want(http.StatusForbidden, route, `{"prompt": "a"}`, "Host", host, "Origin", "http://"+host)
		}
		for _, origin := range []string{"http://other.example", "null", "", "http://127.0.0.1:1", c.url + ".other.example"} {
			c.want(http.StatusForbidden, route, `{"prompt": "a"}`, "Origin", origin)
		}
	}
	for _, key := range []string{"", "Bearer", "Bearer secre", "Bearer secrets", "Bearer SECRET", "Basic secret"} {
		c.want(http.StatusUnauthorized, "POST /sdcpp/v1/img_gen", `{"prompt": "a"}`, "Authorization", key)
		c.check(c.want(http.StatusUnauthorized, "GET /v1/videos", "", "Authorization", key), "error.code", "invalid_api_key")
	}
	c.check(c.want(http.StatusOK, "GET /sdcpp/v1/jobs", "", "Authorization", "bearer  secret"), "jobs", "[]")
	page := c.want(http.StatusOK, "GET /", "", "Authorization", "")
	if policy := page.header.Get("Content-Security-Policy"); !strings.HasPrefix(policy, "default-src 'none'") || strings.Contains(policy, "unsafe") {
		t.Errorf("the page's policy is %q", policy)
	}
}

func TestAllowedOriginsAndProbes(t *testing.T) {
	const allowed = "https://app.example"
	c := start(t, func(o *Config) { o.Key, o.Origins = "secret", []string{"HTTPS://App.example:443/"} })
	preflight := c.want(http.StatusNoContent, "OPTIONS /api/v1/jobs/x", "", "Authorization", "", "Origin", allowed, "Access-Control-Request-Headers", "authorization")
	for name, want := range map[string]string{"Origin": allowed, "Methods": "GET, DELETE, OPTIONS", "Headers": "authorization"} {
		if got := preflight.header.Get("Access-Control-Allow-" + name); got != want {
			t.Errorf("the allowed %s: %q", name, got)
		}
	}
	if c.want(http.StatusUnauthorized, "GET /api/v1/queue", "", "Authorization", "", "Origin", allowed).header.Get("Access-Control-Allow-Origin") != allowed {
		t.Error("the page cannot read why it is refused")
	}
	for _, origin := range []string{"http://app.example", "https://app.example:8443", "https://app.example.other", "null"} {
		c.want(http.StatusForbidden, "OPTIONS /api/v1/jobs", "", "Origin", origin)
	}
	probe := c.want(http.StatusNoContent, "OPTIONS /v1/images/generations", "", "Authorization", "").header
	if probe.Get("Allow") != "POST, OPTIONS" || probe.Get("Access-Control-Allow-Origin") != "" {
		t.Errorf("a probe gets %v", probe)
	}
	c.want(http.StatusNotFound, "OPTIONS /v1/other", "")
	for pattern := range new(server).ownRoutes() {
		status := http.StatusUnauthorized
		if pattern == "GET /health" || pattern == "GET /api/v1/openapi.json" {
			status = http.StatusOK
		}
		c.want(status, strings.NewReplacer("{", "", "}", "").Replace(pattern), "", "Authorization", "")
	}
}

func TestAMountedServerWithoutAKeyAnswersOnlyOnLoopback(t *testing.T) {
	for _, authenticated := range []bool{false, true} {
		s := testenv.Must(New(t.Context(), Config{Folder: t.TempDir(), Authenticated: authenticated, Defaults: map[string][]string{"backend": {"cpu"}}}))(t)
		status := func(address string) int { // no connection is made
			ctx := context.WithValue(t.Context(), http.LocalAddrContextKey, &net.TCPAddr{IP: net.ParseIP(address)})
			response := httptest.NewRecorder()
			s.ServeHTTP(response, httptest.NewRequestWithContext(ctx, http.MethodGet, "http://localhost/health", nil))
			return response.Code
		}
		if status("127.0.0.1") != http.StatusOK || (status("192.0.2.1") == http.StatusOK) != authenticated {
			t.Errorf("authenticated is %t, and another address gets %d", authenticated, status("192.0.2.1"))
		}
		if err := errors.Join(s.Close(), s.Close()); err != nil || status("127.0.0.1") != http.StatusServiceUnavailable {
			t.Errorf("after Close: %v, %d", err, status("127.0.0.1"))
		}
	}
}

func TestLargeBodiesAreRefused(t *testing.T) {
	c := start(t, nil)
	body := `{"prompt": "a"}` + strings.Repeat(" ", maxBodyBytes)
	c.want(http.StatusRequestEntityTooLarge, "POST /v1/videos", body, "Expect", "100-continue")
	c.check(c.want(http.StatusCreated, "POST /api/v1/files", body), "bytes", "3.3554447e+07")
	r, err := c.request(t.Context(), "POST /v1/videos", io.MultiReader(strings.NewReader(body))) // of unknown length
	if r.status != http.StatusRequestEntityTooLarge {
		t.Error(r.status, err)
	}
}
