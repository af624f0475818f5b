package wan

import (
	"regexp"
	"slices"
	"strings"

	"github.com/reel/reel/models"
	"github.com/reel/reel/weights"
)

// namePairs has each original name, and then diffusers'. The latter's norm2 is the former's norm3.
var namePairs = []string{
	"time_embedding.0", "condition_embedder.time_embedder.linear_1", "time_embedding.2", "condition_embedder.time_embedder.linear_2",
	"text_embedding.0", "condition_embedder.text_embedder.linear_1", "text_embedding.2", "condition_embedder.text_embedder.linear_2",
	"time_projection.1", "condition_embedder.time_proj", "head.head", "proj_out",
	"self_attn.q", "attn1.to_q", "self_attn.k", "attn1.to_k", "self_attn.v", "attn1.to_v", "self_attn.o", "attn1.to_out.0", "self_attn", "attn1",
	"cross_attn.q", "attn2.to_q", "cross_attn.k", "attn2.to_k", "cross_attn.v", "attn2.to_v", "cross_attn.o", "attn2.to_out.0", "cross_attn", "attn2",
	"ffn.0", "ffn.net.0.proj", "ffn.2", "ffn.net.2", "norm3", "norm2", ".modulation", ".scale_shift_table", "head.modulation", "scale_shift_table",
}

var diffusersNames, originalNames = func() (_, _ *strings.Replacer) {
	swapped := slices.Clone(namePairs)
	for pair := range slices.Chunk(swapped, 2) {
		slices.Reverse(pair)
	}
	return strings.NewReplacer(namePairs...), strings.NewReplacer(swapped...)
}()

func bothNames(original string) []string {
	return slices.Compact([]string{original, diffusersNames.Replace(original)})
}

// expertInName has the sure spellings first. A bare word counts unless it starts a phrase, as in "low_angle".
var (
	expertInName = []*regexp.Regexp{
		regexp.MustCompile(`(high|low)[-_ .]*noise`),
		regexp.MustCompile(`(?:^|[^a-z]|2v|14b)(high|low)(?:[^a-z]|$)`),
	}
	phraseInName = regexp.MustCompile(`(high|low)[-_ ](angle|poly|key|light([^a-z]|$)|res|quality|detail|contrast|speed|heel|vram|rank|fps)`)
)

// expertOf goes by what a file is called, since the experts have the same tensors. It is "" for a name that has neither
// word, or both.
func expertOf(set *weights.Set) models.Expert {
	if set.Name()+"." == secondInPipeline {
		return models.LowNoise
	}
	for _, title := range models.Titles(set) {
		title = phraseInName.ReplaceAllString(title, " ")
		for _, pattern := range expertInName {
			found := pattern.FindAllStringSubmatch(strings.ReplaceAll(title, "_", "__"), -1)
			if found == nil {
				continue
			}
			if slices.ContainsFunc(found, func(match []string) bool { return match[1] != found[0][1] }) {
				return ""
			}
			return models.Expert(found[0][1] + "_noise")
		}
	}
	return ""
}

func (*model) ExpertOf(lora *weights.Set) models.Expert { return expertOf(lora) }

func titleMatches(set *weights.Set, pattern *regexp.Regexp) bool {
	return slices.ContainsFunc(models.Titles(set), pattern.MatchString)
}
