package main

import (
	"io"
	"os"
	"os/user"
	"regexp"
	"runtime"
	"runtime/debug"
	"strings"

	"github.com/reel/reel/internal/atomicfile"
	"github.com/reel/reel/internal/cache"
	"github.com/reel/reel/internal/fault"
	"github.com/reel/reel/pipeline"
)

// bugReport is the text of reel check --report. What is written to it goes under the heading of the check.
type bugReport struct {
	strings.Builder
	path string
}

// startBugReport writes what is known before the check, which is all that is left if a driver brings the process down.
func startBugReport(path string, config pipeline.Config) (*bugReport, error) {
	if path == "" {
		return nil, usagef("--report needs the name of a file")
	}
	r := &bugReport{path: path}
	build, _ := debug.ReadBuildInfo()
	say(r, "reel check report, version 1")
	say(r, "reel %s, built with %s for %s/%s, %d cores", build.Main.Version, build.GoVersion, runtime.GOOS, runtime.GOARCH, runtime.NumCPU())
	say(r, "backend %q, kernels %q, max-vram %d, max-buffer %d, opencl-large-buffer %v",
		config.Backend, config.Kernels, config.MaxVRAM, config.MaxBuffer, config.OpenCLLargeBuffer)
	if err := r.save("\nThe process ended while it listed the devices.\n"); err != nil {
		return nil, err
	}
	r.listDevices("Devices before the check")
	say(r, "\nCheck")
	return r, r.save("The process ended during the check.\n")
}

func (r *bugReport) listDevices(heading string) {
	say(r, "\n%s", heading)
	for _, device := range pipeline.Devices() {
		describeDevice(r, device)
	}
}

func (r *bugReport) finish(checkErr error) error {
	if checkErr != nil {
		say(r, "error: %v", checkErr)
	}
	r.listDevices("Devices after the check")
	return r.save("")
}

func (r *bugReport) save(ending string) error {
	var file atomicfile.Batch
	defer file.Abandon()
	err := file.Write(r.path, func(w io.Writer) error {
		_, err := io.WriteString(w, harmless(anonymous(r.String()+ending, ownFolders(), ownNames())))
		return err
	})
	if err == nil {
		err = file.Commit()
	}
	if err != nil {
		return fault.Errorf(pipeline.ErrOutput, "writing the report: %w", err)
	}
	return nil
}

// ownFolders are those that a driver's message may name. A pattern could not tell where they end if they have spaces.
func ownFolders() []string {
	cached, _ := cache.Folder()
	working, _ := os.Getwd()
	home, _ := os.UserHomeDir()
	return []string{cached, working, os.TempDir(), home}
}

// ownNames are those of the user and the machine.
func ownNames() []string {
	host, _ := os.Hostname()
	short, _, _ := strings.Cut(host, ".")
	names := []string{host, short, os.Getenv("USER"), os.Getenv("USERNAME")}
	if account, err := user.Current(); err == nil {
		names = append(names, account.Name, account.Username)
	}
	return names
}

var (
	pathPattern = regexp.MustCompile(`(^|[\s"'(=:,\[<])(?:[A-Za-z]:[\\/]|\\\\|~?/)[^\s"':,)\]>]+`)
	idPattern   = regexp.MustCompile(`(?i)\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b|\b[0-9a-f]{32,}\b|\bserial(?: number)?[:= ]+\w+`)
)

// anonymous takes paths, ids and some names out of a text. Drivers put them in their errors and their compilers' logs.
func anonymous(text string, folders, names []string) string {
	for _, folder := range folders {
		if strings.Contains(folder, " ") {
			text = strings.ReplaceAll(text, folder, "/folder")
		}
	}
	text = pathPattern.ReplaceAllString(text, "${1}[path]")
	text = idPattern.ReplaceAllString(text, "[id]")
	for _, name := range names {
		if name != "" {
			word := regexp.MustCompile(`(?i)(^|[^\pL\pN])` + regexp.QuoteMeta(name) + `($|[^\pL\pN])`)
			text = word.ReplaceAllString(text, "${1}[name]${2}")
		}
	}
	return text
}
