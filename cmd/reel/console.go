package main

import (
	"context"
	"io"
	"log/slog"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/urfave/cli/v2"
	"golang.org/x/term"

	"github.com/reel/reel/internal/options"
)

// The kinds of event, as --progress json names them.
const (
	logEvent       = "log"
	noteEvent      = "note"
	startEvent     = "start"
	progressEvent  = "progress"
	downloadEvent  = "download"
	resultEvent    = "result"
	failedEvent    = "failed" // one job of several
	summaryEvent   = "summary"
	listeningEvent = "listening"
	errorEvent     = "error" // ends the command
)

// listeningOn starts the line that scripts wait for. It never has a time before it.
const listeningOn = "listening on "

// console is standard error. All that a command says there is an event, shown as text or as a line of JSON.
type console struct {
	out io.Writer

	mutex        sync.Mutex
	json         slog.Handler // nil for text
	bars         bool
	quiet, times bool
}

// consoleOf returns w if that is a console, and otherwise one that writes text to w.
func consoleOf(w io.Writer) *console {
	if l, ok := w.(*console); ok {
		return l
	}
	l := &console{out: w}
	l.setFormat("auto")
	return l
}

func logOf(c *cli.Context) *console { return consoleOf(c.App.ErrWriter) }

func consoleFlags() []cli.Flag {
	const g group = "9. Settings and messages"
	return []cli.Flag{
		g.flag(options.Text, "config", "TOML `file` of settings, or none", "reel/config.toml in the user's config folder"),
		g.flag(options.Text, "progress", "`format` of standard error: auto, with a bar on a terminal; plain; or json, with one event a line", "auto"),
		g.toggle("quiet", "print only errors on standard error"),
		g.toggle("log-times", "start each line with the time; serve and worker do unless it is =false"),
	}
}

// asksForJSON looks at a command line before it is parsed, so that a mistake in it is reported in that format.
func asksForJSON(args []string) bool {
	format := os.Getenv("REEL_PROGRESS")
	for i, arg := range args {
		if value, ok := strings.CutPrefix(arg, "--progress="); ok {
			format = value
		} else if i > 0 && args[i-1] == "--progress" {
			format = arg
		}
	}
	return strings.EqualFold(strings.TrimSpace(format), "json")
}

// configure follows the command's flags.
func (l *console) configure(c *cli.Context) error {
	format := "auto"
	if c.IsSet("progress") {
		format = strings.ToLower(strings.TrimSpace(c.String("progress")))
	}
	if !slices.Contains([]string{"auto", "plain", "json"}, format) {
		return usagef("--progress is %q; use auto, plain or json", format)
	}
	l.setFormat(format)
	l.quiet = c.Bool("quiet")
	l.times = c.Bool("log-times") || !c.IsSet("log-times") && (c.Command.Name == "serve" || c.Command.Name == "worker")
	l.bars = l.bars && !l.quiet
	if file, ok := l.out.(*os.File); ok && ownsProcess && l.json != nil {
		return l.catchLibraries(file)
	}
	return nil
}

func (l *console) setFormat(format string) {
	file, isFile := l.out.(*os.File)
	l.bars = format == "auto" && isFile && term.IsTerminal(int(file.Fd()))
	l.json = nil
	if format != "json" {
		return
	}
	l.json = slog.NewJSONHandler(l.out, &slog.HandlerOptions{ReplaceAttr: func(_ []string, a slog.Attr) slog.Attr {
		switch a.Key {
		case slog.LevelKey:
			return slog.Attr{}
		case slog.MessageKey:
			a.Key = "event"
		}
		return a
	}})
}

// emit shows an event. fields are keys and values in turn, for JSON alone. An event without text is for JSON alone too.
func (l *console) emit(kind, text string, fields ...any) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	now := time.Now()
	switch {
	case l.quiet && kind != errorEvent && kind != failedEvent:
	case l.json != nil:
		record := slog.NewRecord(now.UTC().Truncate(time.Millisecond), slog.LevelInfo, kind, 0)
		if text != "" {
			record.Add("message", text)
		}
		record.Add(fields...)
		_ = l.json.Handle(context.Background(), record) // as in say
	case text != "":
		text = map[string]string{noteEvent: "note: ", errorEvent: "reel: "}[kind] + harmless(text)
		if l.times && kind != listeningEvent {
			stamp := now.Format("2006-01-02T15:04:05.000Z07:00 ")
			text = stamp + strings.ReplaceAll(text, "\n", "\n"+stamp)
		}
		say(l.out, "%s", text)
	}
}

// Write takes a whole message, as say writes it.
func (l *console) Write(line []byte) (int, error) {
	text := strings.TrimSuffix(string(line), "\n")
	if url, ok := strings.CutPrefix(text, listeningOn); ok {
		l.emit(listeningEvent, text, "url", url)
	} else {
		l.emit(logEvent, text)
	}
	return len(line), nil
}
