// Package cheader has a C++ compiler compare a binding with the driver's real header. Only tests use it.
package cheader

import (
	"fmt"
	"os"
	"os/exec"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/reel/reel/backends/internal/dynlib"
	"github.com/reel/reel/internal/testenv"
)

// Claims collects what a binding assumes.
type Claims struct {
	t     *testing.T
	lines []string
}

// Verify fails the test at each claim that is false after the prelude, which includes the header. CPATH may help to
// find that. The claims include the constants in the package's constants.go, whose comments spell them in C.
func Verify(t *testing.T, prelude string, claim func(*Claims)) {
	compiler := testenv.Program(t, "g++")
	compile := func(lines ...string) (string, error) {
		command := exec.Command(compiler, "-fsyntax-only", "-fno-diagnostics-show-caret", "-xc++", "-")
		command.Stdin = strings.NewReader(prelude + `
#include <stddef.h>
#define QUOTED(name) #name
#define EXPANDED(name) QUOTED(name)
` + strings.Join(lines, "\n"))
		output, err := command.CombinedOutput()
		return string(output), err
	}
	if output, err := compile(); err != nil {
		testenv.Missing(t, output)
	}
	c := &Claims{t: t}
	source := testenv.Must(os.ReadFile("constants.go"))(t)
	for _, constant := range regexp.MustCompile(`(?m)^\t(\w+) += ([^/\n]+)(?:// (.+))?$`).FindAllSubmatch(source, -1) {
		c.That("(%s) == (%s) /* %s */", constant[2], constant[3], constant[1])
	}
	if len(c.lines) == 0 {
		t.Error("constants.go has no constants")
	}
	claim(c)
	if output, err := compile(c.lines...); err != nil {
		t.Error(output)
	}
}

// That claims a constant expression.
func (c *Claims) That(format string, args ...any) {
	expression := fmt.Sprintf(format, args...)
	c.lines = append(c.lines, fmt.Sprintf("static_assert(%s, %q);", expression, expression))
}

// Functions claims that the header declares each function in a struct for dynlib.Bind, and has no later version of it.
func (c *Claims) Functions(funcs any, prefix string) {
	_ = dynlib.Bind(funcs, prefix, func(name string) uintptr {
		c.That("sizeof(&%s) && !__builtin_strcmp(EXPANDED(%[1]s), QUOTED(%[1]s))", name)
		return 1
	})
}

// Struct claims that a Go struct has the size of a C one, and its named fields the places and sizes of the members,
// which are separated by spaces. Blank fields have no member, and "-" passes over a field.
func (c *Claims) Struct(value any, name, members string) {
	kind, rest := reflect.TypeOf(value), strings.Fields(members)
	c.That("sizeof(%s) == %d", name, kind.Size())
	var walk func(kind reflect.Type, at uintptr)
	walk = func(kind reflect.Type, at uintptr) {
		for field := range kind.Fields() {
			switch {
			case field.Name == "_":
			case field.Type.Kind() == reflect.Struct:
				walk(field.Type, at+field.Offset)
			case len(rest) == 0:
				c.t.Errorf("%s has no member for %s", name, field.Name)
			default:
				if rest[0] != "-" {
					c.That("offsetof(%s, %s) == %d && sizeof(%[1]s{}.%[2]s) == %[4]d", name, rest[0], at+field.Offset, field.Type.Size())
				}
				rest = rest[1:]
			}
		}
	}
	walk(kind, 0)
	if len(rest) > 0 {
		c.t.Errorf("%s has no fields for %s", kind, rest)
	}
}
