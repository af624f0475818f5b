// Package server offers one pipeline over HTTP: by OpenAI's routes for images and videos, by the native ones of
// stable-diffusion.cpp's sd-server, and by a page.
//
// This package is part of the engine. It is not offered as an API and may change in any release.
package server

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/reel/reel/jobs"
	"github.com/reel/reel/models"
	"github.com/reel/reel/pipeline"
)

// Config describes a server.
type Config struct {
	Pipeline *pipeline.Pipeline
	Model    string // its name for clients
	// Defaults has what requests leave open, and the folders from which they may name LoRAs and upscalers.
	Defaults jobs.Job
	Key      string   // the API key, or "" for none
	Hosts    []string // names by which the server is reached, beside localhost and its addresses
	Folder   string   // in which results are kept
	Limits   Limits
	Log      func(line string) // is called from several goroutines
}

// Limits bounds what clients can ask for. All are positive, but Keep and KeepFor may be 0 for no limit.
type Limits struct {
	Pixels  int // of one frame of a result
	Frames  int
	Steps   int // of each stage
	Count   int // images in one job
	Queue   int // jobs that wait or run
	Keep    int // results in the folder
	KeepFor time.Duration
}

type server struct {
	Config
	started time.Time
	serving context.Context // ends when the server is to stop
	store   *store
	queue   *queue

	loraFolder, upscalerFolder string
	defaultFiles               map[string]string // those that the defaults name, as jobs.Attached takes them
	resolved                   pipeline.Request  // a job with the defaults alone
	spec                       models.Spec       // what the model takes
	maxRAM                     int64

	bodies   chan struct{} // holds a token for each request body in memory
	checking sync.Mutex    // lets only one request's images be decoded at a time
}

//go:embed page
var page embed.FS

// Serve handles requests on a listener at an Address until the context ends. It then cancels the jobs that have not ended.
func Serve(ctx context.Context, listener *net.TCPListener, config Config) (err error) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	s := &server{
		Config: config, started: time.Now(), serving: ctx, queue: newQueue(config.Limits), bodies: make(chan struct{}, maxBodies),
		spec: specOf(config.Pipeline.Capabilities()), maxRAM: config.Defaults.Config().MaxRAM,
	}
	if err := s.checkDefaults(ctx); err != nil {
		return err
	}
	s.store, err = openStore(s.Folder)
	if err != nil {
		return folderError(s.Folder, err)
	}
	defer func() {
		s.checking.Lock()
		defer s.checking.Unlock()
		err = errors.Join(err, s.store.work.Close())
	}()
	stored, err := s.store.load(s.Log)
	if err != nil {
		return folderError(s.Folder, err)
	}
	s.queue.restore(stored)
	s.Log(fmt.Sprintf("preset: %s, %d steps of %s, unless a request or its LoRA asks for another", s.resolved.Preset, s.resolved.Steps, s.resolved.Sampler))
	s.Log(fmt.Sprintf("results: %s, which has %d", s.store.folder, len(s.queue.list())))
	web := &http.Server{
		Handler:     s.guard(s.routes(), listener.Addr().(*net.TCPAddr).IP.IsLoopback()),
		BaseContext: func(net.Listener) context.Context { return ctx },
		// ReadTimeout also limits how long a connection may be idle.
		ReadHeaderTimeout: headerTimeout, ReadTimeout: bodyTimeout, MaxHeaderBytes: 64 << 10,
	}
	var running sync.WaitGroup
	running.Go(func() { s.queue.work(ctx, s.process) })
	running.Go(func() {
		<-ctx.Done()
		grace, cancel := context.WithTimeout(context.Background(), 2*time.Second)
		defer cancel()
		if web.Shutdown(grace) != nil {
			_ = web.Close() // the listener is closed already
		}
	})
	s.Log("listening on http://" + listener.Addr().String())
	err = web.Serve(listener)
	if errors.Is(err, http.ErrServerClosed) {
		err = nil
	}
	stop()
	running.Wait()
	return err
}

func folderError(folder string, err error) error {
	return fmt.Errorf("%w: no results can be kept in %s: %w; name another folder with --out-dir", pipeline.ErrOutput, folder, err)
}

func (s *server) routes() http.Handler {
	mux := http.NewServeMux()
	files, _ := fs.Sub(page, "page")
	mux.Handle("/", http.FileServerFS(files)) // the page needs no key, since it asks for one
	for pattern, route := range map[string]func(http.ResponseWriter, *http.Request) error{
		"GET /v1/models":              s.listModels,
		"POST /v1/images/generations": s.generateImages,
		"POST /v1/images/edits":       s.editImage,
		"POST /v1/videos":             s.createVideo,
		"GET /v1/videos":              s.listVideos,
		"GET /v1/videos/{id}":         s.getVideo,
		"DELETE /v1/videos/{id}":      s.deleteVideo,
		"GET /v1/videos/{id}/content": s.getVideoContent,

		"GET /sdcpp/v1/capabilities":      s.getCapabilities,
		"POST /sdcpp/v1/img_gen":          s.createJob(imageKind),
		"POST /sdcpp/v1/vid_gen":          s.createJob(videoKind),
		"GET /sdcpp/v1/jobs":              s.listJobs,
		"GET /sdcpp/v1/jobs/{id}":         s.sendJob(s.queue.get),
		"POST /sdcpp/v1/jobs/{id}/cancel": s.sendJob(s.queue.cancel),
		"DELETE /sdcpp/v1/jobs/{id}":      s.deleteJob,
		"GET /sdcpp/v1/jobs/{id}/preview": s.getPreview,
		"GET /sdcpp/v1/jobs/{id}/result":  s.getResult,

		"/v1/": unknownRoute, "/sdcpp/": unknownRoute, "/sdapi/": unknownRoute,
	} {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			err := s.checkKey(r)
			if err == nil {
				err = route(w, r)
			}
			if err != nil {
				s.fail(w, r, err)
			}
		})
	}
	return mux
}

func unknownRoute(_ http.ResponseWriter, r *http.Request) error {
	return refuse(http.StatusNotFound, "reel has no route %.10s %.100q", r.Method, r.URL.Path)
}
