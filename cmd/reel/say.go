package main

import (
	"fmt"
	"io"
	"strings"
	"unicode"

	"github.com/urfave/cli/v2"
)

// say writes a line. If the terminal is gone there is nobody left to tell.
func say(w io.Writer, format string, args ...any) { _, _ = fmt.Fprintf(w, format+"\n", args...) }

// note tells of something that reel decides for the user.
func note(c *cli.Context, format string, args ...any) {
	logOf(c).emit(noteEvent, fmt.Sprintf(format, args...))
}

// harmless escapes the characters that would control a terminal, as \uXXXX, so that JSON keeps its meaning.
func harmless(text string) string {
	var b strings.Builder
	for _, r := range text {
		if r != '\n' && r != '\t' && unicode.In(r, unicode.Cc, unicode.Bidi_Control) {
			fmt.Fprintf(&b, `\u%04x`, r)
		} else {
			b.WriteRune(r)
		}
	}
	return b.String()
}
