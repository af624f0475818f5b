package pipeline

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"

	"github.com/reel/reel/internal/fault"
	"github.com/reel/reel/media"
)

// A result's parameters are text in the form that AUTOMATIC1111 began: the prompt, the negative prompt, and a last
// line of "Key: value" pairs. The last pair's value is JSON in a quoted string, which is all that reel reads back.
// Version 1 had paths among its flags. Version 2 has base names and hashes there, and lists them as sources.
const (
	settingsKey     = ", Reel: "
	settingsVersion = 2
)

type storedSettings struct {
	Version int                 `json:"version"`
	Flags   map[string][]string `json:"flags"`
	Sources []Source            `json:"sources,omitempty"`
}

// Settings is what a picture, a clip or a sound tells of how it was made.
type Settings struct {
	// Parameters is the text as it is stored, also by other programs; "" if there is none.
	Parameters string `json:"parameters"`
	// Flags has the values that make the file again, by the long flags of reel generate; nil unless reel wrote it.
	// Only a flag that may be repeated has several. An input that a program gave from memory is "".
	//
	// A result stores no paths. Those here come from this machine's index of the files that it has used, so do not
	// pass them on to others. A source that is not found keeps its stored name or hash, and has an Err.
	Flags map[string][]string `json:"flags,omitempty"`
	// Sources are the files that the flags name.
	Sources []Source `json:"sources,omitempty"`
}

// Source is a file that a result was made from.
type Source struct {
	// Flag and Index say which of the Flags' values names it. For the flag "prompt", Index counts the LoRA tags.
	Flag  string `json:"flag"`
	Index int    `json:"index,omitempty"`
	// Name is the base name of a model, a LoRA or an upscaler. Input media have none.
	Name string `json:"name,omitempty"`
	// Hash is "sha256:" and the file's SHA-256, or for large weights "sampled:" and a hash of parts of them.
	Hash string `json:"hash"`
	// Searched is set if reel found the file in the folder of Config.Model or Request.LoRAFolder.
	Searched bool `json:"searched,omitempty"`
	// Path is where this machine has the file, or "".
	Path string `json:"-"`
	// Err is nil if this machine has the file, and otherwise says which one is needed, or that it has changed.
	Err error `json:"-"`
}

// ErrNotMedia is wrapped, beside ErrRequest, by the error of ReadSettings for a file of another kind.
var ErrNotMedia = media.ErrNotMedia

// ReadSettings reads a file's settings, and looks for their sources on this machine. It needs no ffmpeg.
func ReadSettings(path string) (*Settings, error) {
	s, err := ReadStoredSettings(path)
	if err != nil {
		return nil, err
	}
	s.locateSources()
	return s, nil
}

// ReadStoredSettings gives just what the file holds, as anyone who gets it can see. It opens no other file.
func ReadStoredSettings(path string) (*Settings, error) {
	text, err := media.ReadParameters(path)
	if err != nil {
		return nil, fault.Errorf(ErrRequest, "%w", err)
	}
	return settingsIn(text), nil
}

// parseSettings is ReadSettings for a text.
func parseSettings(text string) *Settings {
	s := settingsIn(text)
	s.locateSources()
	return s
}

func settingsIn(text string) *Settings {
	_, stored := splitParameters(text)
	return &Settings{Parameters: text, Flags: stored.Flags, Sources: stored.Sources}
}

// splitParameters gives the text for other programs, and reel's own settings, whose Flags are nil if there are none.
func splitParameters(text string) (head string, stored storedSettings) {
	lastLine := strings.LastIndexByte(text, '\n') + 1
	pairs, quoted, _ := strings.Cut(text[lastLine:], settingsKey)
	if json.Unmarshal([]byte(quoted), &quoted) != nil || json.Unmarshal([]byte(quoted), &stored) != nil {
		return text, storedSettings{}
	}
	if stored.Version == 1 {
		expandHome(stored.Flags)
		upgradeStrengths(stored.Flags)
	}
	return text[:lastLine] + pairs, stored
}

func joinParameters(head string, stored storedSettings) string {
	text, _ := json.Marshal(stored)
	quoted, _ := json.Marshal(string(text))
	return head + settingsKey + string(quoted)
}

// expandHome reads version 1's ~ for the home folder.
func expandHome(flags map[string][]string) {
	home, _ := os.UserHomeDir()
	for name, values := range flags {
		for i, value := range values {
			if inside, ok := strings.CutPrefix(value, "~/"); ok && !strings.HasSuffix(name, "prompt") {
				values[i] = filepath.Join(home, inside)
			}
		}
	}
}
