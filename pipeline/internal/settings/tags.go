package settings

import (
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	"github.com/reel/reel/internal/fault"
	"github.com/reel/reel/models"
	"github.com/reel/reel/pipeline/internal/modelfiles"
)

// MaxLoRAs is the most LoRAs that one phase of a job may have.
const MaxLoRAs = 64

// LoRA has the fields of pipeline.LoRA.
type LoRA struct {
	Path   string
	Weight *float64
}

// Strength is Weight, or its default of 1.
func (l LoRA) Strength() float64 {
	if l.Weight == nil {
		return 1
	}
	return *l.Weight
}

// ParseLoRA reads FILE:WEIGHT, or FILE alone. The weight may have a decimal comma.
func ParseLoRA(text string) (LoRA, error) {
	l := LoRA{Path: strings.TrimSpace(text)}
	colon := strings.LastIndexByte(l.Path, ':')
	if colon >= 0 && !hasFolder(l.Path[colon:]) { // the colon of C:\ starts no weight
		number := strings.TrimSpace(l.Path[colon+1:])
		weight, err := strconv.ParseFloat(strings.Replace(number, ",", ".", 1), 64)
		if err != nil {
			return l, fault.Errorf(fault.ErrRequest, "the weight of the LoRA %q is no number; write it as in style:0.8", text)
		}
		l = LoRA{strings.TrimSpace(l.Path[:colon]), &weight}
	}
	if l.Path == "" {
		return l, fault.Errorf(fault.ErrRequest, "the LoRA %q has no name; write it as in style:0.8", text)
	}
	return l, nil
}

func hasFolder(path string) bool { return strings.ContainsAny(path, `/\`) }

var loraTag = regexp.MustCompile(`(?i)<\s*lora\s*:\s*(?:\|((?:high|low)_noise)\|)?([^<>]*)>`)

// ExpertOf gives the expert that a tag names, as <lora:|high_noise|NAME:1> does, or "".
func ExpertOf(tag string) models.Expert {
	return models.Expert(strings.ToLower(loraTag.FindStringSubmatch(tag)[1]))
}

// retagged is a tag with another file.
func retagged(tag, path string, weight float64) string {
	if expert := ExpertOf(tag); expert != "" {
		path = "|" + string(expert) + "|" + path
	}
	return tagOf(path, weight)
}

// Tags returns a prompt's tags <lora:NAME:WEIGHT>, as they are written.
func Tags(prompt string) []string { return loraTag.FindAllString(prompt, -1) }

// WithoutTags is the part of a prompt that the text encoder gets.
func WithoutTags(prompt string) string { return loraTag.ReplaceAllString(prompt, "") }

// CutTags takes the LoRA tags out of a prompt, and returns their LoRAs with paths that start from a folder. It stops
// at one more than MaxLoRAs, which is enough to refuse the job.
func CutTags(prompt, folder string) (text string, loras []LoRA, err error) {
	for _, tag := range loraTag.FindAllString(prompt, MaxLoRAs+1) {
		l, err := parseTag(tag)
		if err != nil {
			return "", nil, err
		}
		if folder == "" {
			return "", nil, fault.Errorf(fault.ErrRequest, "the prompt has the tag %q, but no folder of LoRAs is given", tag)
		}
		l.Path = inFolder(folder, l.Path)
		loras = append(loras, l)
	}
	return WithoutTags(prompt), loras, nil
}

func inFolder(folder, path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(folder, path)
}

func parseTag(tag string) (LoRA, error) { return ParseLoRA(loraTag.FindStringSubmatch(tag)[2]) }

// replaceTags calls replace with each tag of a prompt and its index, and puts the result in its place.
func replaceTags(prompt string, replace func(index int, tag string) string) string {
	index := -1
	return loraTag.ReplaceAllStringFunc(prompt, func(tag string) string {
		index++
		return replace(index, tag)
	})
}

func tagOf(path string, weight float64) string { return "<lora:" + path + NumberSuffix(weight) + ">" }

// NumberSuffix spells the weight or the strength that follows a file's name, as in style:0.8.
func NumberSuffix(number float64) string { return ":" + formatNumber(number) }

func formatNumber(number float64) string { return strconv.FormatFloat(number, 'f', -1, 64) }

// withoutExtension is a model file's name as AUTOMATIC1111 shows it.
func withoutExtension(name string) string {
	if modelfiles.IsModelFile(name) {
		return strings.TrimSuffix(name, filepath.Ext(name))
	}
	return name
}
