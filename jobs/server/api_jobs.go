package server

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/reel/reel/internal/metrics"
	"github.com/reel/reel/internal/options"
	"github.com/reel/reel/jobs/server/internal/store"
)

// The api files have reel's own routes. openapi.json describes them.

var (
	ownKinds  = map[string]string{imageKind: "image", videoKind: "video"}
	ownStatus = map[string]string{queued: "queued", generating: "running", completed: metrics.Completed, failed: metrics.Failed, canceled: metrics.Canceled}
)

// ownError names fields in backticks, where the command line has flags.
func ownError(f *refusal) object {
	if f.param == "" {
		return object{"message": withFields(f.message), "field": nil}
	}
	field, message := f.param, f.message
	if name, _, _ := strings.Cut(field, "."); options.Named(name).Name == name { // a value of an option that repeats
		field = name
	}
	if rest, ok := strings.CutPrefix(message, f.param); ok && strings.IndexAny(rest, " :") == 0 {
		message = "`" + field + "`" + rest
	}
	return object{"message": withFields(message), "field": field}
}

var shortFlags = strings.NewReplacer(" -W", " --width", " -H", " --height", "; -W", "; --width")

func withFields(text string) string {
	return flagPattern.ReplaceAllStringFunc(shortFlags.Replace(text), func(flag string) string {
		before, name, _ := strings.Cut(flag, "--")
		if name != "model" && !isOwnOption(options.Named(name)) {
			return flag
		}
		return before + "`" + name + "`"
	})
}

func ownJob(j job) object {
	results := []object{}
	for i := range j.files {
		seed := j.options.Int("seed") + i
		results = append(results, object{"id": fmt.Sprint(j.id, ".", i), "seed": seed, "name": downloadName(&j, i), "media_type": mediaTypes[j.format]})
	}
	var failure object
	if j.status == failed {
		failure = ownError(refusalOf(j.err))
	}
	p := j.progress
	return object{
		"id": j.id, "status": ownStatus[j.status], "position": j.position, "kind": ownKinds[j.kind], "model": j.source.Name, "preset": j.preset,
		"prompt": j.options.Text("prompt"), "seed": j.options.Int("seed"), "format": j.format, "request": j.request,
		"width": j.size.X, "height": j.size.Y, "frames": j.frames, "fps": j.fps,
		"progress": object{"stage": p.Stage, "step": p.Step, "steps": p.Steps, "percent": p.Percent, "previews": p.Previews, "seconds_left": j.secondsLeft},
		"results":  results, "error": failure, "warning": j.warning,
		"created": timeOrNull(j.created), "started": timeOrNull(j.started), "ended": timeOrNull(j.ended),
	}
}

func ownJobs(all []job) []object {
	list := []object{}
	for _, j := range all {
		list = append(list, ownJob(j))
	}
	return list
}

func timeOrNull(t time.Time) any {
	if t.IsZero() {
		return nil
	}
	return t.UTC().Format("2006-01-02T15:04:05.000Z")
}

var wordPattern = regexp.MustCompile(`[\pL\pN]+`)

// downloadName has the prompt's first words, the seed and the job, in characters that every system allows.
func downloadName(j *job, result int) string {
	words := strings.Join(wordPattern.FindAllString(j.options.Text("prompt"), 6), "-")
	id := strings.Join(wordPattern.FindAllString(strings.TrimPrefix(j.id, store.IDPrefix), -1), "-")
	return strings.ToLower(fmt.Sprintf("%.40s-%d-%s.%s", cmp.Or(words, "reel"), j.options.Int("seed")+result, id, j.format))
}

func (s *server) getOwnJob(w http.ResponseWriter, r *http.Request) error {
	const longestWait = 3600
	seconds, err := strconv.ParseFloat(cmp.Or(r.URL.Query().Get("wait"), "0"), 64)
	if err != nil || !(seconds >= 0 && seconds <= longestWait) {
		return badParam("wait", "must be from 0 to %d seconds", longestWait)
	}
	j, err := s.queue.get(r.PathValue("job"))
	if err == nil && j.pending() && seconds > 0 {
		waiting, cancel := context.WithTimeout(r.Context(), time.Duration(seconds*float64(time.Second)))
		defer cancel()
		select {
		case <-j.done:
		case <-waiting.Done():
		}
		j, err = s.queue.get(j.id)
	}
	if err != nil {
		return err
	}
	return send(w, http.StatusOK, ownJob(j))
}

func (s *server) cancelOwnJob(w http.ResponseWriter, r *http.Request) error {
	j, err := s.queue.cancel(r.PathValue("job"))
	if err != nil {
		return err
	}
	return send(w, http.StatusOK, ownJob(j))
}

func (s *server) deleteOwnJob(w http.ResponseWriter, r *http.Request) error {
	if _, err := s.queue.remove(r.PathValue("job")); err != nil {
		return err
	}
	w.WriteHeader(http.StatusNoContent)
	return nil
}

func (s *server) getQueue(w http.ResponseWriter, _ *http.Request) error {
	pending, revision := s.queue.pendingAt()
	return send(w, http.StatusOK, object{"jobs": ownJobs(pending), "revision": revision})
}

// cursor is a place in the order of the jobs, which needs no job to be there.
type cursor struct {
	created int64 // in nanoseconds
	id      string
}

func cursorOf(j *job) cursor { return cursor{j.created.UnixNano(), j.id} }

func (c cursor) isAfter(other cursor) bool {
	return cmp.Or(cmp.Compare(c.created, other.created), cmp.Compare(c.id, other.id)) > 0
}

func parseCursor(text string) (c cursor, err error) {
	if text == "" {
		return cursor{created: math.MaxInt64}, nil
	}
	digits, id, _ := strings.Cut(text, "_")
	c.id = id
	c.created, err = strconv.ParseInt(digits, 10, 64)
	if err != nil {
		return c, badParam("after", "is %.40q; give the `next` of the page before", text)
	}
	return c, nil
}

func (s *server) searchJobs(w http.ResponseWriter, r *http.Request) error {
	const maxPage, maxWords = 500, 32
	query := r.URL.Query()
	limit, err := strconv.Atoi(cmp.Or(query.Get("limit"), "50"))
	if err != nil || limit < 0 || limit > maxPage {
		return badParam("limit", "must be from 0 to %d", maxPage)
	}
	words := strings.Fields(strings.ToLower(query.Get("q")))
	if len(words) > maxWords {
		return badParam("q", "has over %d words; use fewer", maxWords)
	}
	after, errAfter := parseCursor(query.Get("after"))
	statuses, errStatus := chosen("status", query.Get("status"), ownStatus)
	kinds, errKind := chosen("kind", query.Get("kind"), ownKinds)
	if err := cmp.Or(errAfter, errStatus, errKind); err != nil {
		return err
	}
	matches := s.queue.filter(func(j *job) bool { return statuses[j.status] && kinds[j.kind] })
	matches = slices.DeleteFunc(matches, func(j job) bool { return !j.hasWords(words) })
	total := len(matches)
	matches = slices.DeleteFunc(matches, func(j job) bool { return !after.isAfter(cursorOf(&j)) })
	slices.Reverse(matches)
	var next any
	if len(matches) > limit && limit > 0 {
		last := cursorOf(&matches[limit-1])
		next = fmt.Sprint(last.created, "_", last.id)
	}
	return send(w, http.StatusOK, object{"jobs": ownJobs(matches[:min(limit, len(matches))]), "total": total, "next": next})
}

// chosen returns the keys whose names are in a list with commas, or all keys for "".
func chosen(param, list string, names map[string]string) (map[string]bool, error) {
	keys := map[string]bool{}
	wanted := strings.FieldsFunc(strings.ToLower(list), func(r rune) bool { return r == ',' || r == ' ' })
	var known []string
	for key, name := range names {
		keys[key] = len(wanted) == 0 || slices.Contains(wanted, name)
		known = append(known, name)
	}
	if slices.ContainsFunc(wanted, func(name string) bool { return !slices.Contains(known, name) }) {
		slices.Sort(known)
		return nil, badParam(param, "is %.40q; use some of: %s", list, strings.Join(known, ", "))
	}
	return keys, nil
}

// hasWords takes words in lower case. A seed or an ID counts only if it is whole.
func (j *job) hasWords(words []string) bool {
	if len(words) == 0 {
		return true
	}
	text := strings.ToLower(j.options.Text("prompt") + "\n" + j.source.Name)
	return !slices.ContainsFunc(words, func(word string) bool {
		seed, err := strconv.Atoi(word)
		result := seed - j.options.Int("seed")
		isSeed := err == nil && result >= 0 && result < max(len(j.files), 1)
		return !isSeed && !strings.Contains(text, word) && !strings.EqualFold(word, j.id)
	})
}
