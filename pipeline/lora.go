package pipeline

import (
	"cmp"
	"fmt"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	"github.com/reel/reel/internal/fault"
	"github.com/reel/reel/models"
	"github.com/reel/reel/models/lora"
	"github.com/reel/reel/weights"
)

const maxLoRAs = 64

var loraTag = regexp.MustCompile(`(?i)<\s*lora\s*:([^<>]*)>`)

// ParseLoRA reads FILE:WEIGHT, or FILE alone for a weight of 1.
func ParseLoRA(text string) (LoRA, error) {
	l := LoRA{Path: strings.TrimSpace(text)}
	at := strings.LastIndexByte(l.Path, ':')
	if at >= 0 && !strings.ContainsAny(l.Path[at:], `/\`) { // not the colon of C:\
		number := strings.TrimSpace(l.Path[at+1:])
		weight, err := strconv.ParseFloat(strings.Replace(number, ",", ".", 1), 64)
		if err != nil {
			return l, fault.Errorf(ErrRequest, "the weight of the LoRA %q is no number; write it as in style:0.8", text)
		}
		l = LoRA{strings.TrimSpace(l.Path[:at]), &weight}
	}
	if l.Path == "" {
		return l, fault.Errorf(ErrRequest, "the LoRA %q has no name; write it as in style:0.8", text)
	}
	return l, nil
}

func (l LoRA) weight() float64 { return *cmp.Or(l.Weight, new(1.0)) }

func cutLoRATags(prompt, folder string) (text string, loras []LoRA, err error) {
	for _, tag := range loraTag.FindAllStringSubmatch(prompt, maxLoRAs+1) {
		l, err := ParseLoRA(tag[1])
		switch {
		case err != nil:
			return "", nil, err
		case folder == "":
			return "", nil, fault.Errorf(ErrRequest, "the prompt has the tag %q, but no folder of LoRAs is given", tag[0])
		case !filepath.IsAbs(l.Path):
			l.Path = filepath.Join(folder, l.Path)
		}
		loras = append(loras, l)
	}
	return loraTag.ReplaceAllString(prompt, ""), loras, nil
}

func (p *Pipeline) openLoRAs(j *job, loras []LoRA) (all []lora.Change, err error) {
	if len(loras) > maxLoRAs {
		return nil, fault.Errorf(ErrRequest, "there are over %d LoRAs; use fewer", maxLoRAs)
	}
	for _, l := range loras {
		weight := new(l.weight())
		if err := checkRange("the weight of a LoRA", weight, -maxScale, maxScale); err != nil {
			return nil, err
		}
		changes, err := p.openLoRA(j, l.Path, float32(*weight))
		if err != nil {
			return nil, err
		}
		if *weight != 0 {
			all = append(all, changes...)
		}
	}
	return all, nil
}

func (p *Pipeline) openLoRA(j *job, path string, weight float32) ([]lora.Change, error) {
	set, err := p.openExtra(j, path)
	if err != nil {
		return nil, err
	}
	file, err := p.readLoRA(set)
	if err != nil {
		return nil, fault.Errorf(ErrModel, "%w", err)
	}
	changes, unmatched, err := lora.Match(file, weight, p.model.Layers())
	switch name := p.files.family.Name; {
	case err != nil:
		return nil, fault.Errorf(ErrModel, "%s: %w; use a LoRA that was trained for this %s model", set.Path, err, name)
	case len(file.Updates) == 0:
		return nil, fault.Errorf(ErrModel, "%s holds no low-rank factors and no differences; use a LoRA here, and no whole model or embedding", set.Path)
	case len(changes) == 0:
		return nil, fault.Errorf(ErrModel, "%s: none of its keys, such as %q, matches a layer; use a LoRA that was trained for %s",
			set.Path, unmatched[0], name)
	case len(unmatched) > 0:
		j.noticef("%s: %d of its keys match nothing and are left out, such as %q", set.Path, len(unmatched), unmatched[:min(len(unmatched), 3)])
	}
	return changes, nil
}

// readLoRA refuses a file that can be applied only in part, or that needs an input which the job cannot have.
func (p *Pipeline) readLoRA(set *weights.Set) (*weights.LoRA, error) {
	if err := set.Undecodable(); err != nil {
		return nil, err
	}
	if checker, ok := p.model.(models.LoRAChecker); ok {
		if err := checker.CheckLoRA(set); err != nil {
			return nil, fmt.Errorf("%s: %w", set.Path, err)
		}
	}
	file, err := set.LoRA()
	if err != nil {
		return nil, err
	}
	return file, set.UnsupportedAdapter(file)
}
