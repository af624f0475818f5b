package options

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"sync"
	"unicode"

	"github.com/reel/reel/internal/suggest"
	"github.com/reel/reel/models"
	"github.com/reel/reel/models/families"
)

// index is the table, with the options that families add.
type index struct {
	options []Option
	byName  map[string]Option // by the normalized name
}

// table is built on first use, because families may be registered in init functions.
var table = sync.OnceValue(func() *index { return newIndex(families.All()) })

func newIndex(registered []models.Family) *index {
	x := &index{byName: map[string]Option{}}
	for _, section := range sections {
		for _, o := range section.options {
			x.add(o, section.title)
		}
	}
	for _, family := range registered {
		for _, part := range family.Spec.Parts {
			shared := x.byName[Normalize(part.Flag)].Part == part.Part // an earlier family has declared it
			if part.Flag != "" && !shared {
				x.add(partOption(part.Flag, part.Part, "Config.OtherParts", part.Help), modelSection)
			}
		}
	}
	return x
}

func (x *index) add(o Option, section string) {
	key := Normalize(o.Name)
	if _, taken := x.byName[key]; taken {
		panic(fmt.Sprintf("the option %s is declared twice", o.Name))
	}
	o.Section = section
	x.byName[key] = o
	x.options = append(x.options, o)
}

// All lists every option, also those that are not Supported. The caller must not change the list.
func All() []Option { return table().options }

// Normalize reduces a name to its letters and digits, in lower case.
func Normalize(name string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsLetter(r) || unicode.IsDigit(r) {
			return unicode.ToLower(r)
		}
		return -1
	}, name)
}

// Lookup finds an option by its long name, in any letter case and with any separators.
func Lookup(name string) (Option, bool) {
	o, known := table().byName[Normalize(name)]
	return o, known
}

// Named is Lookup for callers that can use the zero Option for an unknown name.
func Named(name string) Option {
	o, _ := Lookup(name)
	return o
}

// Meant is the name of the option that is spelled another way, or is KnownAs that name. It is "" if there is none.
func Meant(name string) string {
	isName := func(other string) bool { return Normalize(other) == Normalize(name) }
	for _, o := range All() {
		if o.Supported() && (isName(o.Name) || slices.ContainsFunc(o.KnownAs, isName) || slices.Contains(o.Aliases, name)) {
			return o.Name
		}
	}
	return ""
}

// Hint is " (did you mean NAME?)" for a name that is no option's, or "".
func Hint(mistyped string) string {
	var names []string
	for _, o := range All() {
		if o.Supported() {
			names = append(names, o.Name)
		}
	}
	dashed := strings.NewReplacer("_", "-", " ", "-").Replace(mistyped)
	return suggest.Hint(cmp.Or(Meant(mistyped), dashed), names)
}

// ForPart is the option that names the file of a part, or the zero Option. The part "" stands for the whole model.
func ForPart[Part ~string](part Part) Option {
	if part == "" {
		return Named("model")
	}
	for _, o := range All() {
		if o.Part == models.Part(part) {
			return o
		}
	}
	return Option{}
}

// ModelParts lists the parts whose files Config names, sorted. The first is "", for the whole model.
func ModelParts() []models.Part {
	var parts []models.Part
	for _, o := range All() {
		if o.Scope == Model && o.File == ModelFile {
			parts = append(parts, o.Part)
		}
	}
	slices.Sort(parts)
	return slices.Compact(parts)
}

// Families names the registered families that take the option.
func (o Option) Families() []string {
	var names []string
	for _, family := range families.All() {
		if o.TakenBy(family.Spec) {
			names = append(names, family.Name)
		}
	}
	return names
}

// Supported reports whether any registered family takes the option. The others are left out of the help, and refused.
func (o Option) Supported() bool {
	return slices.ContainsFunc(families.All(), func(family models.Family) bool { return o.TakenBy(family.Spec) })
}

// Lacking says why an option is not Supported.
func (o Option) Lacking() string {
	var names []string
	for _, feature := range slices.Concat(o.Needs, o.NeedsOneOf) {
		names = append(names, fmt.Sprint(feature))
	}
	return "reel has no model that takes any " + strings.Join(names, " with ")
}
