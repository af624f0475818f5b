package main

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/reel/reel/internal/metrics"
	"github.com/reel/reel/jobs"
	"github.com/reel/reel/jobs/cluster"
	"github.com/reel/reel/models"
)

func workerCommand() *cli.Command {
	return &cli.Command{
		Name:      "worker",
		Usage:     "run the jobs that batches and servers with --nats submit for one model, until interrupted",
		UsageText: "reel worker --nats nats://render-host:4222 --model " + exampleModel(models.Video),
		Flags: slices.Concat(natsFlags(""), processFlags(), []cli.Flag{
			group("").text("metrics", "serve /health and Prometheus /metrics at this `ADDRESS`, such as 0.0.0.0:9464; a port alone is on loopback"),
		}),
		Action: runWorker,
	}
}

func runWorker(c *cli.Context) error {
	log := newSharedLog(c)
	counts := metrics.New()
	report := func(output string, stats jobs.Stats, err error) {
		log.forget(output)
		fields := append(statsFields(output, stats), "try", stats.Tries)
		switch {
		case errors.Is(err, jobs.ErrCanceled):
			counts.JobEnded(metrics.Canceled, stats.Seconds)
			log.emit(logEvent, output+" was canceled")
		case err != nil:
			counts.JobEnded(metrics.Failed, stats.Seconds)
			log.emit(failedEvent, fmt.Sprintf("try %d at %s failed: %v", stats.Tries, output, err), append(fields, "error", err.Error())...)
		default:
			counts.JobEnded(metrics.Completed, stats.Seconds)
			stats.Worker = "" // it is this process
			log.emit(resultEvent, "made "+output+describeStats(stats), fields...)
		}
	}
	job := jobFrom(c)
	names := modelNames(job)
	if table := settingsOf(c).chosen; table != "" {
		names = slices.Insert(names, 0, table)
	}
	if names == nil {
		names = []string{demoName}
	}
	worker := &cluster.Worker{Server: natsFrom(c), Config: log.config(c, job), Names: names, Report: report, Progress: log.emitProgress}
	if c.IsSet("metrics") {
		stop, err := serveMetrics(c, worker, counts)
		if err != nil {
			return err
		}
		defer stop()
	}
	return worker.Run(c.Context)
}

// serveMetrics starts before the model loads, so that a busy port shows at once. It tells no prompt and no path.
func serveMetrics(c *cli.Context, worker *cluster.Worker, counts *metrics.Metrics) (stop func(), err error) {
	address := strings.TrimSpace(c.String("metrics"))
	if address == "" {
		return nil, usagef("--metrics is empty; give it a value or leave the flag out")
	}
	if !strings.Contains(address, ":") {
		address = "127.0.0.1:" + address
	}
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, usagef("%w; give --metrics a free port, as in 9464 or 0.0.0.0:9464", err)
	}
	countDevices := func(counts func(device cluster.DeviceStatus, connected bool) bool) func() float64 {
		return func() (n float64) {
			status, connected := worker.Status()
			for _, device := range status.Devices {
				if counts(device, connected) {
					n++
				}
			}
			return n
		}
	}
	counts.Gauge("devices", "Devices that take jobs.", countDevices(func(_ cluster.DeviceStatus, connected bool) bool { return connected }))
	counts.Gauge("jobs_running", "Jobs on a device.", countDevices(func(device cluster.DeviceStatus, _ bool) bool { return device.Job != "" }))
	routes := http.NewServeMux()
	routes.Handle("GET /metrics", counts.Handler())
	routes.HandleFunc("GET /health", func(w http.ResponseWriter, _ *http.Request) {
		health, code := "ok", http.StatusOK
		if status, connected := worker.Status(); status.Name == "" {
			health, code = "starting", http.StatusServiceUnavailable
		} else if !connected {
			health, code = "disconnected", http.StatusServiceUnavailable
		}
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(code)
		say(w, `{"status":%q}`, health)
	})
	web := &http.Server{Handler: routes, ReadTimeout: 30 * time.Second, WriteTimeout: 30 * time.Second}
	go func() { _ = web.Serve(listener) }() // it ends with stop
	say(c.App.ErrWriter, "%shttp://%s", listeningOn, listener.Addr())
	return func() { _ = web.Close() }, nil
}
