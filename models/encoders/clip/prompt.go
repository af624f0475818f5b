package clip

import (
	"regexp"
	"strconv"
	"strings"
)

// phrase is a run of a prompt's text with one weight.
type phrase struct {
	text   string
	weight float32
	breaks bool // the chunk ends before it
}

// markup matches an escape, a bracket, a closing bracket with a factor, and BREAK.
var markup = regexp.MustCompile(`\\[()\[\]\\]|[()\[\]]|:\s*([+-]?(?:\d+[.,]?\d*|\.\d+))\s*\)|\bBREAK\b`)

const (
	emphasis  = 1.1
	maxWeight = 1000 // far past any use, and far from an overflow
)

// brackets is the tree of the groups that one kind of bracket encloses. The two kinds nest independently. Group 0 is
// the whole prompt.
type brackets struct {
	factors []float64
	parents []int
	current int
}

func (b *brackets) open(factor float64) {
	b.factors = append(b.factors, factor)
	b.parents = append(b.parents, b.current)
	b.current = len(b.factors) - 1
}

func (b *brackets) close() { b.current = b.parents[b.current] }

// multiply gives each group the product of its own factor and those around it.
func (b *brackets) multiply() {
	for i, parent := range b.parents {
		b.factors[i] = min(max(b.factors[i]*b.factors[parent], -maxWeight), maxWeight)
	}
}

// parse reads AUTOMATIC1111's prompt weighting: (more), [less], (a factor:1.5), \( and BREAK. A bracket that is never
// closed runs to the end, and one that closes nothing is text.
func parse(prompt string) (phrases []phrase) {
	type span struct {
		text          string
		round, square int
		breaks        bool
	}
	var spans []span
	var round, square brackets
	round.open(1)
	square.open(1)
	add := func(text string, breaks bool) {
		if text != "" || breaks {
			spans = append(spans, span{text, round.current, square.current, breaks})
		}
	}
	at := 0
	for _, match := range markup.FindAllStringSubmatchIndex(prompt, -1) {
		add(prompt[at:match[0]], false)
		at = match[1]
		mark := prompt[match[0]:at]
		switch {
		case mark[0] == '\\':
			add(mark[1:], false)
		case mark == "BREAK":
			add("", true)
		case mark == "(":
			round.open(emphasis)
		case mark == "[":
			square.open(1 / emphasis)
		case mark == "]" && square.current != 0:
			square.close()
		case mark != "]" && round.current != 0:
			if mark != ")" { // the pattern lets only numbers through, and one that is too large becomes infinite
				factor, _ := strconv.ParseFloat(strings.Replace(prompt[match[2]:match[3]], ",", ".", 1), 64)
				round.factors[round.current] = min(max(factor, -maxWeight), maxWeight)
			}
			round.close()
		default:
			add(mark, false)
		}
	}
	add(prompt[at:], false)

	round.multiply()
	square.multiply()
	var text strings.Builder
	for _, p := range spans { // neighbors of one weight are joined, since they may be parts of a word
		weight := float32(round.factors[p.round] * square.factors[p.square])
		if len(phrases) == 0 || p.breaks || weight != phrases[len(phrases)-1].weight {
			phrases = append(phrases, phrase{weight: weight, breaks: p.breaks})
			text.Reset()
		}
		text.WriteString(p.text)
		phrases[len(phrases)-1].text = text.String()
	}
	return phrases
}
