package server

import "net/http"

func (s *server) getHealth(w http.ResponseWriter, _ *http.Request) error {
	if s.deviceFailed.Load() {
		return refuse(http.StatusServiceUnavailable, "the device failed in the last job; the server's log says why")
	}
	if s.Remote != nil && !s.Remote.IsConnected() {
		return refuse(http.StatusServiceUnavailable, "the server cannot reach its workers; accepted jobs wait for them")
	}
	return send(w, http.StatusOK, object{"status": "ok"})
}

func (s *server) getMetrics(w http.ResponseWriter, r *http.Request) error {
	s.metrics.Handler().ServeHTTP(w, r)
	return nil
}

func (s *server) addGauges() {
	gauge := func(name, help, status string) {
		s.metrics.Gauge(name, help, func() float64 { return float64(s.queue.count(status)) })
	}
	gauge("jobs_queued", "Jobs that wait for their turn.", queued)
	gauge("jobs_running", "Jobs that are running.", generating)
	gauge("results", "Completed jobs in the gallery.", completed)
	s.metrics.Gauge("disk_free_bytes", "Room on the disk of the results.", func() float64 {
		free, _ := freeBytes(s.store.Folder) // 0 if the file system does not tell
		return float64(free)
	})
}

func (s *server) countEnded(j *job) { s.metrics.JobEnded(ownStatus[j.status], j.seconds) }
