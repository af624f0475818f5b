package metrics

import (
	"net/http/httptest"
	"strings"
	"testing"
)

func TestAScrapeHasWhatWasCounted(t *testing.T) {
	m := New()
	m.Gauge("jobs_running", "Jobs on a device.", func() float64 { return 2 })
	m.JobEnded(Completed, map[string]float64{"total": 3, "denoise": 2.5})
	m.JobEnded(Failed, map[string]float64{"total": 1, "denoise": 0.25})
	response := httptest.NewRecorder()
	m.Handler().ServeHTTP(response, httptest.NewRequest("GET", "/metrics", nil))
	for _, line := range []string{
		`reel_jobs_total{status="completed"} 1`, `reel_jobs_total{status="failed"} 1`, `reel_jobs_total{status="canceled"} 0`, "reel_jobs_running 2",
		`reel_job_seconds_bucket{le="2"} 0`, `reel_job_seconds_bucket{le="4"} 1`, "reel_job_seconds_sum 3", `reel_stage_seconds_total{stage="denoise"} 2.75`,
	} {
		if !strings.Contains(response.Body.String(), "\n"+line+"\n") {
			t.Errorf("%s is not in:\n%s", line, response.Body)
		}
	}
}
