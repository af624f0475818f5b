// Package hub fetches files from the Hugging Face Hub into the cache that huggingface_hub uses, so that each program
// finds what the other has fetched.
//
// This package is part of the engine. It is not offered as an API and may change in any release.
package hub

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Client is a hub and a cache.
type Client struct {
	Endpoint string
	Cache    string
	// Waiting, if set, is called before each wait that the hub asks for.
	Waiting func(time.Duration)

	token   string
	offline bool
	timeout time.Duration // of silence from the server
	pause   time.Duration // before the first retry
	after   func(time.Duration) <-chan time.Time
	symlink func(target, name string) error
}

// FromEnv reads the variables that huggingface_hub reads.
func FromEnv() (*Client, error) {
	home := envPath("HF_HOME", filepath.Join(cmp.Or(os.Getenv("XDG_CACHE_HOME"), "~/.cache"), "huggingface"))
	c := &Client{
		Endpoint: strings.TrimRight(cmp.Or(strings.TrimSpace(os.Getenv("HF_ENDPOINT")), "https://huggingface.co"), "/"),
		Cache:    envPath("HF_HUB_CACHE", envPath("HUGGINGFACE_HUB_CACHE", filepath.Join(home, "hub"))),
		offline:  envTrue("HF_HUB_OFFLINE"),
		timeout:  time.Minute,
		pause:    500 * time.Millisecond,
		after:    time.After,
		symlink:  os.Symlink,
	}
	if strings.HasPrefix(c.Cache, "~") {
		return nil, errors.New("there is no home folder for the model cache; set HF_HOME")
	}
	if seconds, _ := strconv.ParseUint(os.Getenv("HF_HUB_DOWNLOAD_TIMEOUT"), 10, 31); seconds > 0 {
		c.timeout = time.Duration(seconds) * time.Second
	}
	if !envTrue("HF_HUB_DISABLE_IMPLICIT_TOKEN") {
		saved, _ := os.ReadFile(envPath("HF_TOKEN_PATH", filepath.Join(home, "token"))) // most users have none
		c.token = cmp.Or(strings.TrimSpace(os.Getenv("HF_TOKEN")), strings.TrimSpace(string(saved)))
	}
	return c, nil
}

func envTrue(name string) bool {
	return slices.Contains([]string{"1", "on", "yes", "true"}, strings.ToLower(strings.TrimSpace(os.Getenv(name))))
}

func envPath(name, fallback string) string {
	path := cmp.Or(os.Getenv(name), fallback)
	if home, err := os.UserHomeDir(); err == nil && strings.HasPrefix(filepath.ToSlash(path)+"/", "~/") {
		return filepath.Join(home, path[1:])
	}
	return path
}

// ErrOffline says that the hub was needed while HF_HUB_OFFLINE is set.
var ErrOffline = errors.New("it is not wholly in the cache, and HF_HUB_OFFLINE forbids downloads")

// tokenTransport adds the token to the requests for one origin. The hub redirects to other hosts for large files, and
// to itself for small ones and renamed repositories. net/http would pass a header on to sub-domains and other ports.
type tokenTransport struct {
	origin *url.URL
	token  string
}

func (a tokenTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	if a.token != "" && r.URL.Scheme == a.origin.Scheme && r.URL.Host == a.origin.Host {
		r = r.Clone(r.Context())
		r.Header.Set("Authorization", "Bearer "+a.token)
	}
	return http.DefaultTransport.RoundTrip(r)
}

// get requests an address from a byte offset on, and calls read with a successful response.
func (c *Client) get(ctx context.Context, address string, offset int64, read func(*http.Response) error) error {
	origin, err := url.Parse(c.Endpoint)
	switch {
	case c.offline:
		return ErrOffline
	case err != nil || origin.Host == "" || (origin.Scheme != "https" && origin.Scheme != "http"):
		return fmt.Errorf("HF_ENDPOINT is %q; give an address that starts with https://", c.Endpoint)
	}
	watched, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	silence := time.AfterFunc(c.timeout, func() { cancel(fmt.Errorf("nothing came for %v", c.timeout)) })
	defer silence.Stop()
	request, err := http.NewRequestWithContext(watched, http.MethodGet, address, nil)
	if err != nil {
		return err
	}
	request.Header = http.Header{"User-Agent": {"reel"}, "Accept-Encoding": {"identity"}}
	if offset > 0 {
		request.Header.Set("Range", fmt.Sprintf("bytes=%d-", offset))
	}
	response, err := (&http.Client{Transport: tokenTransport{origin, c.token}}).Do(request)
	if err != nil { // without its address, which may be a signed one
		return cmp.Or[error](ctx.Err(), transientError{fmt.Errorf("%s cannot be reached (%w); check the network", origin.Host, errors.Unwrap(err))})
	}
	body := response.Body
	defer func() { _ = body.Close() }() // it was only read
	if err := c.refusal(response); err != nil {
		return err
	}
	response.Body = io.NopCloser(readerFunc(func(p []byte) (int, error) {
		silence.Reset(c.timeout)
		n, err := body.Read(p)
		if err != nil && !errors.Is(err, io.EOF) {
			err = cmp.Or[error](ctx.Err(), transientError{fmt.Errorf("the connection broke (%w); run this again to resume", err)})
		}
		return n, err
	}))
	return read(response)
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

func (c *Client) refusal(response *http.Response) error {
	advice := "set HF_TOKEN"
	if c.token != "" {
		advice = "check that your token is valid and may read it"
	}
	status := response.StatusCode
	wait := statedWait(response.Header)
	switch {
	case status == http.StatusOK || status == http.StatusPartialContent:
		return nil
	case response.Header.Get("X-Error-Code") == "GatedRepo":
		page, _, _ := strings.Cut(response.Request.URL.String(), "/resolve/")
		if !strings.HasPrefix(page, c.Endpoint+"/") || strings.Contains(page, "/api/") {
			page = "its page on " + c.Endpoint
		}
		return fmt.Errorf("it is gated; accept its license at %s, and %s", page, advice)
	case status == http.StatusUnauthorized || status == http.StatusForbidden || status == http.StatusNotFound:
		return fmt.Errorf("the hub does not have it or does not show it (status %d); check the name, and if it is private, %s", status, advice)
	case wait > 0 && (status == http.StatusTooManyRequests || status == http.StatusServiceUnavailable):
		return rateLimited{status, wait}
	case status == http.StatusTooManyRequests || status == http.StatusRequestTimeout || status >= 500:
		return transientError{fmt.Errorf("the hub is busy or down (status %d); try again later", status)}
	}
	return fmt.Errorf("the hub answered with status %d", response.StatusCode)
}

func (c *Client) getJSON(ctx context.Context, address string, value any) (header http.Header, err error) {
	err = c.retry(ctx, func() (bool, error) {
		return false, c.get(ctx, address, 0, func(response *http.Response) error {
			text, err := io.ReadAll(io.LimitReader(response.Body, 16<<20))
			header = response.Header
			if err == nil && json.Unmarshal(text, value) != nil {
				return c.errNoHub()
			}
			return err
		})
	})
	return header, err
}

func (c *Client) errNoHub() error {
	return fmt.Errorf("%s does not answer as a model hub does; check HF_ENDPOINT and any proxy", c.Endpoint)
}
