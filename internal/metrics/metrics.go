// Package metrics has the Prometheus metrics that the server and the workers share.
package metrics

import (
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"
)

// The ways in which a job ends.
const (
	Completed = "completed"
	Failed    = "failed"
	Canceled  = "canceled"
)

// Metrics is safe for concurrent use.
type Metrics struct {
	registry *prometheus.Registry
	jobs     *prometheus.CounterVec
	seconds  prometheus.Histogram
	stages   *prometheus.CounterVec
}

// New also reports the process's memory, CPU time and open files.
func New() *Metrics {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	create := promauto.With(registry)
	m := &Metrics{
		registry: registry,
		jobs:     create.NewCounterVec(prometheus.CounterOpts{Name: "reel_jobs_total", Help: "Jobs that have ended."}, []string{"status"}),
		seconds: create.NewHistogram(prometheus.HistogramOpts{
			Name: "reel_job_seconds", Help: "Time that a completed job took on its device.", Buckets: prometheus.ExponentialBuckets(0.5, 2, 14),
		}),
		stages: create.NewCounterVec(prometheus.CounterOpts{Name: "reel_stage_seconds_total", Help: "Time spent in each stage."}, []string{"stage"}),
	}
	for _, status := range []string{Completed, Failed, Canceled} { // a rate misses the first job of a series that starts at 1
		m.jobs.WithLabelValues(status)
	}
	return m
}

// JobEnded counts a job. seconds is as jobs.Run has it, and may be nil.
func (m *Metrics) JobEnded(status string, seconds map[string]float64) {
	m.jobs.WithLabelValues(status).Inc()
	for stage, spent := range seconds {
		switch {
		case stage != "total":
			m.stages.WithLabelValues(stage).Add(max(spent, 0))
		case status == Completed:
			m.seconds.Observe(spent)
		}
	}
}

// Gauge adds reel_NAME, whose value is read for each scrape.
func (m *Metrics) Gauge(name, help string, value func() float64) {
	promauto.With(m.registry).NewGaugeFunc(prometheus.GaugeOpts{Name: "reel_" + name, Help: help}, value)
}

// Handler answers a scrape.
func (m *Metrics) Handler() http.Handler {
	return promhttp.HandlerFor(m.registry, promhttp.HandlerOpts{})
}
