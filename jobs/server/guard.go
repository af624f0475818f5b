package server

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/reel/reel/jobs"
)

const (
	headerTimeout = 10 * time.Second
	bodyTimeout   = 2 * time.Minute
	writeTimeout  = 30 * time.Second // for each write of a response

	contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src 'self' blob: data:; " +
		"media-src 'self' blob:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
)

// Address parses where to listen, and refuses a public address without an API key. Port 0 means any free one.
func Address(ip string, port int, key string) (netip.AddrPort, error) {
	address, err := parseHost(ip)
	switch {
	case err != nil:
		return netip.AddrPort{}, fmt.Errorf("%q is no IP address; write it as in 127.0.0.1", ip)
	case port < 0 || port > 65535:
		return netip.AddrPort{}, fmt.Errorf("the port is %d; use 1 to 65535, or 0 for any free one", port)
	case strings.ContainsFunc(key, func(r rune) bool { return r <= ' ' || r > '~' }):
		return netip.AddrPort{}, fmt.Errorf("the API key has a space or a character outside ASCII, which clients cannot send; choose another")
	case key == "" && !address.IsLoopback():
		return netip.AddrPort{}, fmt.Errorf("other machines can reach %s, so it needs an API key; set REEL_API_KEY or --api-key", address)
	}
	return netip.AddrPortFrom(address, uint16(port)), nil
}

// parseHost accepts an IP address or "localhost". It makes no DNS query.
func parseHost(host string) (netip.Addr, error) {
	host = strings.Trim(host, " []")
	if strings.EqualFold(host, "localhost") {
		host = "127.0.0.1"
	}
	address, err := netip.ParseAddr(host)
	return address.Unmap(), err
}

// knowsHost accepts IP addresses and the listed names. Any other Host header may come from DNS rebinding.
func knowsHost(header string, loopback bool, names []string) bool {
	hostOf := func(text string) string { return strings.ToLower((&url.URL{Host: strings.TrimSpace(text)}).Hostname()) }
	host := hostOf(header)
	if address, err := parseHost(host); err == nil && (address.IsLoopback() || !loopback) {
		return true
	}
	return slices.ContainsFunc(names, func(name string) bool { return hostOf(name) == host })
}

// normalizeOrigins spells the allowed origins as a browser sends them.
func (c *Config) normalizeOrigins() error {
	c.Origins = slices.Clone(c.Origins)
	for i, text := range c.Origins {
		origin, err := url.Parse(strings.ToLower(strings.TrimSpace(text)))
		switch {
		case text == "*" && c.Key == "":
			return jobs.Refusef("--allow-origin * lets any page on the web use the server, so it needs an API key; set one, or name the origin")
		case text == "*":
			continue
		case err != nil || origin.Scheme == "" || origin.Host == "" || strings.Contains(origin.Host, "*") || strings.Trim(origin.Path, "/") != "":
			return jobs.Refusef("--allow-origin is %q; give a scheme, a host and any port, as in http://localhost:8000", text)
		}
		usualPort := map[string]string{"http": ":80", "https": ":443"}[origin.Scheme]
		c.Origins[i] = origin.Scheme + "://" + strings.TrimSuffix(origin.Host, usualPort)
	}
	return nil
}

// arrivesOnLoopback is also true of a request that came by no TCP connection, such as by a Unix socket.
func arrivesOnLoopback(r *http.Request) bool {
	address, isTCP := r.Context().Value(http.LocalAddrContextKey).(*net.TCPAddr)
	return !isTCP || address.IP.IsLoopback()
}

// guard lets through to the routes only the server's own page, those of the allowed origins, and clients that are not
// browsers. It ends a request's context when the server stops.
func (s *server) guard(routes http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Security-Policy", contentPolicy)
		w.Header().Set("Cross-Origin-Resource-Policy", "same-origin")
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Cache-Control", "no-store")
		ctx, cancel := context.WithCancel(r.Context())
		defer cancel()
		defer context.AfterFunc(s.serving, cancel)()
		r = r.WithContext(ctx)
		limit := int64(maxBodyBytes)
		if r.Method+" "+r.URL.Path == uploadRoute {
			limit = maxUploadBytes
		}
		r.Body = http.MaxBytesReader(w, r.Body, limit)
		w = timedWriter{w}
		if err := s.admit(w, r); err != nil {
			s.fail(w, r, err)
			return
		}
		routes.ServeHTTP(w, r)
	})
}

func (s *server) admit(w http.ResponseWriter, r *http.Request) error {
	loopback := !s.public && arrivesOnLoopback(r)
	origin := strings.ToLower(r.Header.Get("Origin"))
	_, originHost, _ := strings.Cut(origin, "://")
	switch {
	case !loopback && s.Key == "" && !s.Authenticated:
		return refuse(http.StatusForbidden, "this server has no API key, so it answers only on a loopback address")
	case !knowsHost(r.Host, loopback, s.Hosts):
		return refuse(http.StatusForbidden, "this server is not known by that Host; use its address, or start it with --allow-host")
	case slices.Contains(s.Origins, origin), origin != "" && slices.Contains(s.Origins, "*"):
		w.Header().Set("Access-Control-Allow-Origin", r.Header.Get("Origin"))
		w.Header().Set("Vary", "Origin")
	case r.Header["Origin"] != nil && !strings.EqualFold(originHost, r.Host):
		return refuse(http.StatusForbidden, "pages of another Origin cannot use this server, unless it is started with --allow-origin")
	}
	if s.serving.Err() != nil {
		return errStopping
	}
	return nil
}

func (s *server) checkKey(r *http.Request) error {
	scheme, key, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	keys := sdapiKeys(r)
	if strings.EqualFold(scheme, "Bearer") {
		keys = []string{strings.TrimSpace(key)}
	}
	isRight := func(key string) bool { // comparing hashes also hides the length of the key
		sent, wanted := sha256.Sum256([]byte(key)), sha256.Sum256([]byte(s.Key))
		return subtle.ConstantTimeCompare(sent[:], wanted[:]) == 1
	}
	if s.Key != "" && !slices.ContainsFunc(keys, isRight) {
		return refuse(http.StatusUnauthorized, "the API key is missing or wrong; send it as Authorization: Bearer KEY")
	}
	return nil
}

// timedWriter drops a client that stops reading. One deadline for the whole response would also cut off long jobs.
type timedWriter struct{ http.ResponseWriter }

// Unwrap is for http.ResponseController.
func (w timedWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w timedWriter) renew() {
	_ = http.NewResponseController(w.ResponseWriter).SetWriteDeadline(time.Now().Add(writeTimeout)) // if this fails, so does the write
}

func (w timedWriter) WriteHeader(status int) {
	w.renew()
	w.ResponseWriter.WriteHeader(status)
}

func (w timedWriter) Write(data []byte) (int, error) {
	w.renew()
	return w.ResponseWriter.Write(data)
}
