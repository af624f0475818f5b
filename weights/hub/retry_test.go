package hub

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

// recordWaits makes the client's waits end at once, and lists them.
func recordWaits(c *Client) *[]time.Duration {
	var waits []time.Duration
	c.after = func(wait time.Duration) <-chan time.Time {
		waits = append(waits, wait)
		return time.After(0)
	}
	return &waits
}

func TestRateLimitsAreWaitedOut(t *testing.T) {
	for name, c := range map[string]struct {
		status  int
		header  http.Header
		seconds time.Duration
	}{
		"RateLimit":        {429, http.Header{"Ratelimit": {`"api";r=0;t=287`}}, 287},
		"several policies": {429, http.Header{"Ratelimit": {`"day";r=9;t=5000, "api"; t=40; r=0`, `"pages";r=0;t=7`}}, 40},
		"seconds":          {429, http.Header{"Retry-After": {"120"}}, 120},
		"date":             {429, http.Header{"Retry-After": {"Sun, 06 Nov 1994 08:51:07 GMT"}, "Date": {"Sun, 06 Nov 1994 08:49:37 GMT"}}, 90},
		"both":             {429, http.Header{"Retry-After": {"3"}, "Ratelimit": {`"api";r=0;t=60`}}, 60},
		"maintenance":      {503, http.Header{"Retry-After": {"30"}}, 30},
	} {
		for _, limited := range []string{"/revision/", "/tree/", "/resolve/"} {
			t.Run(name+limited, func(t *testing.T) {
				const refusals = 6 // more than other failures are given
				h, client := start(t)
				var count atomic.Int32
				h.Intercept = func(w http.ResponseWriter, r *http.Request, next http.Handler) {
					if !strings.Contains(r.URL.Path, limited) || count.Add(1) > refusals {
						next.ServeHTTP(w, r)
						return
					}
					maps.Copy(w.Header(), c.header)
					w.WriteHeader(c.status)
				}
				var told []time.Duration
				client.Waiting = func(wait time.Duration) { told = append(told, wait) }
				waits := recordWaits(client)
				err := pull(t.Context(), client, large, quiet)
				want := slices.Repeat([]time.Duration{c.seconds * time.Second}, refusals)
				if err != nil || !slices.Equal(*waits, want) || !slices.Equal(told, want) {
					t.Errorf("%v, after waiting %v and telling of %v", err, *waits, told)
				}
			})
		}
	}
}

func TestEndlessRateLimitEndsOrIsCanceled(t *testing.T) {
	h, c := start(t)
	h.Intercept = func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
		w.Header().Set("Retry-After", "3600")
		w.WriteHeader(http.StatusTooManyRequests)
	}
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	c.Waiting = func(time.Duration) { cancel() }
	if err := pull(ctx, c, large, quiet); !errors.Is(err, context.Canceled) {
		t.Error(err)
	}
	recordWaits(c)
	if err := pull(t.Context(), c, large, quiet); !errors.As(err, &rateLimited{}) {
		t.Error(err)
	}
}

func TestTimeoutsAndUnreadableWaitsAreRetried(t *testing.T) {
	for _, status := range []int{http.StatusRequestTimeout, http.StatusTooManyRequests} {
		h, c := start(t)
		onFiles(h, func(n int32, w http.ResponseWriter, r *http.Request) {
			if n > 2 {
				h.ServeHTTP(w, r)
				return
			}
			w.Header().Set("Retry-After", "-5")
			w.Header().Set("RateLimit", `"api";r=0;t=soon`)
			w.WriteHeader(status)
		})
		mustPull(t, h, c, large, large, large, large)
	}
}
