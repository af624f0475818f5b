// Package settings writes and reads the text in which a result says how it was made.
//
// The text has the form of AUTOMATIC1111's infotext: the prompt, the negative prompt, and a last line of "Key: value"
// pairs. The last pair's value is JSON in a quoted string, and is all that reel reads back. It has the job's options under
// the long flags of reel generate. Version 1 had paths among them. Version 2 has base names and hashes there, and lists
// those as sources.
package settings

import (
	"encoding/json"
	"strings"

	"github.com/reel/reel/internal/fault"
	"github.com/reel/reel/media"
)

const (
	ownKey  = ", Reel: "
	version = 2
)

// Flags has the values of each long flag, as they would be typed. Only a flag that may be repeated has several.
type Flags map[string][]string

// First returns a flag's first value, or "".
func (f Flags) First(name string) string {
	if len(f[name]) == 0 {
		return ""
	}
	return f[name][0]
}

// Set gives a flag one value.
func (f Flags) Set(name, value string) { f[name] = []string{value} }

// Source is a file that a result was made from. It has the fields of pipeline.Source, which describes them.
type Source struct {
	Flag     string `json:"flag"`
	Index    int    `json:"index,omitempty"`
	Name     string `json:"name,omitempty"`
	Hash     string `json:"hash"`
	Searched bool   `json:"searched,omitempty"`
	Path     string `json:"-"`
	Err      error  `json:"-"`
}

// Stored is the JSON in the last pair. Flags is nil for a text that reel did not write.
type Stored struct {
	Version int      `json:"version"`
	Flags   Flags    `json:"flags"`
	Sources []Source `json:"sources,omitempty"`
}

// Read returns the text in an image, a video or an audio file, or "" if it has none.
func Read(path string) (string, error) {
	text, err := media.ReadParameters(path)
	if err != nil {
		return "", fault.Errorf(fault.ErrRequest, "%w", err)
	}
	return text, nil
}

// Parse returns reel's own settings in a text. It opens no file.
func Parse(text string) Stored {
	_, stored := split(text)
	return stored
}

// split separates the infotext, which is for other programs, from reel's own pair.
func split(text string) (infotext string, stored Stored) {
	head, lastLine := cutLastLine(text)
	pairs, quoted, _ := strings.Cut(lastLine, ownKey)
	var unquoted string
	if err := json.Unmarshal([]byte(quoted), &unquoted); err != nil {
		return text, Stored{}
	}
	if err := json.Unmarshal([]byte(unquoted), &stored); err != nil {
		return text, Stored{}
	}
	if stored.Version == 1 {
		expandHome(stored.Flags)
		upgradeStrengths(stored.Flags)
	}
	return head + pairs, stored
}

func join(infotext string, stored Stored) string {
	text, _ := json.Marshal(stored)
	quoted, _ := json.Marshal(string(text))
	return infotext + ownKey + string(quoted)
}

// cutLastLine leaves the line break with head.
func cutLastLine(text string) (head, lastLine string) {
	start := strings.LastIndexByte(text, '\n') + 1
	return text[:start], text[start:]
}

// source returns the first source of a flag, or the zero value.
func (s *Stored) source(flag string) Source {
	for _, source := range s.Sources {
		if source.Flag == flag {
			return source
		}
	}
	return Source{}
}
