package main_test

import (
	"os"
	"strings"
	"testing"
)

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
