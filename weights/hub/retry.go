package hub

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"
)

// transientError is a failure that a retry may not have.
type transientError struct{ error }

func (p transientError) Unwrap() error { return p.error }

// rateLimited is a refusal that says when to try again.
type rateLimited struct {
	status int
	wait   time.Duration
}

func (r rateLimited) Error() string {
	return fmt.Sprintf("the hub keeps asking to wait (status %d); try again later, or set HF_TOKEN for a higher limit", r.status)
}

// retry calls try again after transient errors and rate limits, until too many in a row have made no progress.
func (c *Client) retry(ctx context.Context, try func() (advanced bool, err error)) error {
	const maxFailures, maxLimits = 3, 20
	failures, limits := 0, 0
	for {
		advanced, err := try()
		if advanced {
			failures, limits = 0, 0
		}
		limit, limited := errors.AsType[rateLimited](err)
		_, transient := errors.AsType[transientError](err)
		var wait time.Duration
		switch {
		case limited && limits < maxLimits:
			limits++
			wait = limit.wait + c.pause // the hub may have rounded down
			if c.Waiting != nil {
				c.Waiting(limit.wait)
			}
		case transient && failures < maxFailures:
			wait = c.pause << failures
			failures++
		default:
			return err
		}
		select {
		case <-c.after(wait):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// statedWait is the longest wait that Retry-After (RFC 9110) or RateLimit (the IETF draft) asks for, or 0.
func statedWait(header http.Header) time.Duration {
	retryAfter := header.Get("Retry-After")
	wait := parseSeconds(retryAfter)
	if until, err := http.ParseTime(retryAfter); err == nil {
		now, err := http.ParseTime(header.Get("Date")) // the two clocks may differ
		if err != nil {
			now = time.Now()
		}
		wait = max(until.Sub(now), 0)
	}
	// Each policy reads "api";r=0;t=55: the requests that remain, and the seconds until there are more.
	for policy := range strings.SplitSeq(strings.Join(header.Values("RateLimit"), ","), ",") {
		parameters := map[string]string{}
		for parameter := range strings.SplitSeq(policy, ";") {
			key, value, _ := strings.Cut(strings.TrimSpace(parameter), "=")
			parameters[key] = value
		}
		if parameters["r"] == "0" {
			wait = max(wait, parseSeconds(parameters["t"]))
		}
	}
	return wait
}

// parseSeconds is 0 for text that is not a whole number.
func parseSeconds(text string) time.Duration {
	seconds, err := strconv.ParseUint(text, 10, 31)
	if err != nil {
		return 0
	}
	return time.Duration(seconds) * time.Second
}
