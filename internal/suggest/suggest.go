// Package suggest finds the name that a user has mistyped.
package suggest

import (
	"strings"

	"github.com/xrash/smetrics"
)

// Closest is the known name that is nearest to a mistyped one, in any letter case, or "" if none is near.
func Closest(name string, known []string) string {
	const longestName, leastSimilarity = 64, 0.82
	if len(name) > longestName {
		return ""
	}
	best, highest := "", leastSimilarity
	for _, other := range known {
		similarity := smetrics.JaroWinkler(strings.ToLower(name), strings.ToLower(other), 0.7, 4)
		if similarity > highest {
			best, highest = other, similarity
		}
	}
	return best
}

// Hint is " (did you mean NAME?)" for the Closest name, or "".
func Hint(name string, known []string) string {
	if closest := Closest(name, known); closest != "" {
		return " (did you mean " + closest + "?)"
	}
	return ""
}
