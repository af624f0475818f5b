package server

import (
	"cmp"
	"errors"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/reel/reel/jobs"
)

const extraArgs = "sd_cpp_extra_args"

var extraArgsTag = regexp.MustCompile(`(?s)<` + extraArgs + `>(.*?)</` + extraArgs + `>`)

// readExtraArgs takes sd-server's tag out of the prompt. Its JSON has native parameters, for clients that can send
// nothing but a prompt. They win over the request's own, and name no file.
func (r *reader) readExtraArgs() {
	prompt := r.options.Text("prompt")
	at := extraArgsTag.FindStringSubmatchIndex(prompt)
	if at == nil {
		return
	}
	r.options["prompt"] = []string{strings.TrimSpace(prompt[:at[0]] + prompt[at[1]:])}
	tag := &reader{job: job{kind: r.kind, options: jobs.Job{}}, params: params{}, model: r.model, origins: map[string]string{}}
	if text := strings.TrimSpace(prompt[at[2]:at[3]]); text != "" {
		tag.fail(tag.addObject([]byte(text)))
	}
	tag.readNativeSettings()
	if len(tag.params) > 0 {
		tag.fail(badParam(slices.Min(slices.Collect(maps.Keys(tag.params))), "is no setting that the tag takes; send images, LoRAs and formats as parameters"))
	}
	if tag.err != nil {
		_, isRefusal := errors.AsType[*refusal](tag.err)
		cause := map[bool]string{false: "it is no JSON object: "}[isRefusal] + tag.err.Error()
		r.fail(&refusal{http.StatusBadRequest, "prompt", "in the prompt's " + extraArgs + ", " + cause})
		return
	}
	r.options = tag.options.Over(r.options)
	r.preview = cmp.Or(tag.preview, r.preview)
	for option := range tag.options {
		r.origins[option] = "prompt"
	}
}
