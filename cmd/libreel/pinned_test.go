package main_test

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/reel/reel/internal/testenv"
)

var (
	cComment    = regexp.MustCompile(`(?s)/\*.*?\*/`)
	declaration = regexp.MustCompile(`(?m)REEL_\w+ = \d+|^(typedef|int|const) [^;]*;`)
)

// Compiled hosts depend on each line of testdata/declarations.txt. reel.h may add others.
func TestDeclarationsArePinned(t *testing.T) {
	header := cComment.ReplaceAllString(string(testenv.Must(os.ReadFile("reel.h"))(t)), "")
	var declared []string
	for _, text := range declaration.FindAllString(header, -1) {
		declared = append(declared, strings.Join(strings.Fields(text), " "))
	}
	for line := range strings.Lines(string(testenv.Must(os.ReadFile("testdata/declarations.txt"))(t))) {
		if !slices.Contains(declared, strings.TrimSpace(line)) {
			t.Errorf("reel.h no longer declares %s", line)
		}
	}
}

// A host gets no use from these, and each would add megabytes and its vulnerabilities to the library.
func TestTheLibraryLinksNeitherNATSNorSpreadsheets(t *testing.T) {
	list := command(t, ".", "go", "list", "-deps", "-tags", "libreel", ".")
	list.Env = append(os.Environ(), "CGO_ENABLED=1") // listing needs no C compiler
	output, err := list.Output()
	packages := string(output)
	if err != nil || !strings.Contains(packages, "/reel/jobs\n") {
		t.Fatalf("go list: %v: %s", err, packages)
	}
	for _, unwanted := range []string{"github.com/nats-io/", "github.com/xuri/", "/reel/jobs/"} {
		if strings.Contains(packages, unwanted) {
			t.Errorf("the library links %s", unwanted)
		}
	}
}
