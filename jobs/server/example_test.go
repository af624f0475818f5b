package server_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"

	"github.com/reel/reel/jobs/server"
)

// A program mounts the server under a prefix, beside its own routes. The page is then at /reel/.
func Example() {
	folder, err := os.MkdirTemp("", "results")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(folder)
	reel, err := server.New(context.Background(), server.Config{
		Folder:   folder,
		Defaults: map[string][]string{"backend": {"cpu"}, "width": {"64"}, "height": {"64"}}, // add "model" for a real one
	})
	if err != nil {
		log.Fatal(err)
	}
	defer reel.Close()

	mux := http.NewServeMux()
	mux.Handle("/reel/", http.StripPrefix("/reel", reel))
	site := httptest.NewServer(mux) // or http.ListenAndServe("127.0.0.1:8080", mux)
	defer site.Close()

	accepted, err := http.Post(site.URL+"/reel/api/v1/jobs", "application/json", strings.NewReader(`{"prompt": "a red ball", "format": "png"}`))
	if err != nil {
		log.Fatal(err)
	}
	defer accepted.Body.Close()
	ended, err := http.Get(site.URL + accepted.Header.Get("Location") + "?wait=600")
	if err != nil {
		log.Fatal(err)
	}
	defer ended.Body.Close()
	var job struct {
		Status, Kind  string
		Width, Height int
	}
	if err := json.NewDecoder(ended.Body).Decode(&job); err != nil {
		log.Fatal(err)
	}
	fmt.Println(job.Status, job.Kind, job.Width, job.Height)
	// Output: completed image 64 64
}
