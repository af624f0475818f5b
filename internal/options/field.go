package options

import (
	"reflect"
	"strings"

	"github.com/reel/reel/models"
)

// This file follows an option's Field into a Request, a Config or a Files. The name of the struct's type tells which
// of them it is.

// field is the option's field in a struct, or in the one that a pointer leads to. It is invalid if the option belongs to
// another struct, or if a nil pointer is on the way, as Request.Hires is without a second stage.
func (o Option) field(target any) reflect.Value {
	v := reflect.Indirect(reflect.ValueOf(target))
	root, path, _ := strings.Cut(o.Field, ".")
	if v.Type().Name() != root {
		return reflect.Value{}
	}
	for name := range strings.SplitSeq(path, ".") {
		v = reflect.Indirect(v)
		if !v.IsValid() {
			break
		}
		v = v.FieldByName(name)
	}
	return v
}

// Fills reports whether the struct has the option's field.
func (o Option) Fills(target any) bool { return o.field(target).IsValid() }

// Assign puts a value in the option's field of the struct that target points to, which must be one that the option
// Fills. It appends the value of a List. A Bool whose field is a pointer to a struct allocates that struct.
func (o Option) Assign(target, value any) {
	field := o.field(target)
	v := reflect.ValueOf(value)
	switch {
	case o.Kind == List:
		field.Set(reflect.Append(field, v))
	case field.Kind() == reflect.Map:
		if field.IsNil() {
			field.Set(reflect.MakeMap(field.Type()))
		}
		field.SetMapIndex(o.keyIn(field), v)
	case o.Kind == Bool && isStructPointer(field):
		if v.Bool() {
			field.Set(reflect.New(field.Type().Elem()))
		}
	case field.Kind() == reflect.Pointer && v.Kind() != reflect.Pointer:
		field.Set(reflect.New(field.Type().Elem()))
		field.Elem().Set(v.Convert(field.Type().Elem()))
	default:
		field.Set(v.Convert(field.Type()))
	}
}

func (o Option) keyIn(parts reflect.Value) reflect.Value {
	return reflect.ValueOf(o.Part).Convert(parts.Type().Key())
}

func isStructPointer(v reflect.Value) bool {
	return v.Kind() == reflect.Pointer && v.Type().Elem().Kind() == reflect.Struct
}

// Values is what the option's field holds in a struct: nothing if that is zero or nil, each element for a List, and
// otherwise one value.
func (o Option) Values(source any) []any {
	field := o.field(source)
	if field.Kind() == reflect.Map {
		field = field.MapIndex(o.keyIn(field))
	}
	switch {
	case !field.IsValid() || field.IsZero():
		return nil
	case o.Kind == Bool && isStructPointer(field):
		return []any{true}
	case o.Kind != List:
		return []any{field.Interface()}
	}
	values := make([]any, field.Len())
	for i := range values {
		values[i] = field.Index(i).Interface()
	}
	return values
}

// Custom is a key of stored settings that is no option. It lists what a program put into the result by itself, so a
// reader that passes the settings on as flags gets an error, and not another result.
const Custom = "custom"

// Stored gives the settings that a result keeps of a resolved Request and a Config, by the options' names. It leaves
// out files and the options that are stored ByPipeline. spec is the loaded model's.
func Stored(spec models.Spec, sources ...any) map[string][]string {
	stored := map[string][]string{}
	for _, o := range All() {
		if !o.IsStorable() || o.IsFile() || o.Storage == ByPipeline {
			continue
		}
		if o.Storage == IfTaken && !o.TakenBy(spec) {
			continue
		}
		for _, source := range sources {
			for _, value := range o.Values(source) {
				stored[o.Name] = append(stored[o.Name], Spell(value))
			}
		}
	}
	return stored
}

// Clear sets the option's field to zero in the struct that target points to, if that has the field.
func (o Option) Clear(target any) {
	if o.Fills(target) {
		o.field(target).SetZero()
	}
}
