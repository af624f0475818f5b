package server

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"mime"
	"mime/multipart"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/reel/reel/internal/options"
	"github.com/reel/reel/internal/suggest"
)

const (
	maxParams    = 1000
	maxNameBytes = 100
)

// params is a request's body, flattened the same way from JSON and from multipart. Names are paths such as
// "hires.scale" or "lora.0.path", and nulls are left out. A route takes out what it knows, and refuses the rest.
type params map[string]param

type param struct {
	text   string
	isFile bool
}

// parseParams reads anything but multipart as JSON, since curl labels JSON as a form by default.
func parseParams(contentType string, body []byte) (params, error) {
	p := params{}
	format := "a JSON object"
	var err error
	kind, attributes, _ := mime.ParseMediaType(contentType)
	if kind == "multipart/form-data" {
		format = kind
		err = p.addParts(multipart.NewReader(bytes.NewReader(body), attributes["boundary"]))
	} else {
		err = p.addObject(bytes.TrimPrefix(body, []byte("\ufeff")))
	}
	if _, refused := errors.AsType[*refusal](err); err != nil && !refused {
		err = refuse(http.StatusBadRequest, "the body cannot be read as %s (%v); send JSON with its text in double quotes, or a form as curl -F does",
			format, err)
	}
	return p, err
}

func (p params) add(name string, value param) error {
	switch {
	case len(name) > maxNameBytes:
		return fmt.Errorf("a name in it is over %d bytes", maxNameBytes)
	case len(p) >= maxParams:
		return fmt.Errorf("it has over %d values", maxParams)
	case p.has(name):
		return badParam(name, "is given twice; leave one out")
	}
	p[name] = value
	return nil
}

func (p params) addObject(body []byte) error {
	switch {
	case !utf8.Valid(body):
		return errors.New("it is not UTF-8")
	case !json.Valid(body): // which also bounds the depth
		return json.Unmarshal(body, new(struct{}))
	case bytes.TrimSpace(body)[0] != '{':
		return errors.New("it does not start with {")
	}
	decoder := json.NewDecoder(bytes.NewReader(body))
	decoder.UseNumber()
	return p.addValue(decoder, "")
}

func (p params) addValue(decoder *json.Decoder, name string) error {
	token, err := decoder.Token()
	if err != nil || token == nil {
		return err
	}
	if _, nested := token.(json.Delim); !nested || len(name) > maxNameBytes {
		text := fmt.Sprint(token)
		if _, isNumber := token.(json.Number); isNumber {
			text = strings.TrimSuffix(text, ".0") // JSON has one type of number, and Python writes a float of 8 as 8.0
		}
		return p.add(strings.TrimPrefix(name, "."), param{text: text})
	}
	for i := 0; err == nil && decoder.More(); i++ {
		var key json.Token = i
		if token == json.Delim('{') {
			key, _ = decoder.Token() // the JSON is valid
		}
		err = p.addValue(decoder, fmt.Sprintf("%s.%v", name, key))
	}
	_, _ = decoder.Token() // the closing bracket
	return err
}

// addParts reads names such as image[] and input_reference[image_url]. A name that is repeated is an array too.
func (p params) addParts(parts *multipart.Reader) error {
	seen := map[string]int{}
	for {
		part, err := parts.NextPart()
		if err == io.EOF { //nolint:errorlint // a body that is cut off wraps it
			return nil
		}
		if err != nil {
			return err
		}
		data, err := io.ReadAll(part)
		if err != nil {
			return err
		}
		index := seen[part.FormName()]
		seen[part.FormName()]++
		name := strings.NewReplacer("[]", "."+strconv.Itoa(index), "[", ".", "]", "").Replace(part.FormName())
		if index > 0 && !strings.Contains(part.FormName(), "[]") {
			if first, ok := p[name]; ok && !p.has(name+".0") {
				delete(p, name)
				p[name+".0"] = first
			}
			name += "." + strconv.Itoa(index)
		}
		if err := p.add(name, param{string(data), part.FileName() != ""}); err != nil {
			return err
		}
	}
}

// digest is the same for the same parameters, however the body was encoded.
func (p params) digest() string {
	hash := sha256.New()
	for _, name := range slices.Sorted(maps.Keys(p)) {
		_, _ = fmt.Fprintf(hash, "%q %d ", name, len(p[name].text))
		_, _ = io.WriteString(hash, p[name].text)
	}
	return fmt.Sprintf("%x", hash.Sum(nil))
}

func (p params) has(name string) bool {
	_, ok := p[name]
	return ok
}

func (p params) take(name string) (text string, ok bool) {
	value, ok := p[name]
	delete(p, name)
	return value.text, ok
}

// word takes a keyword in lower case, or returns "".
func (p params) word(name string) string {
	text, _ := p.take(name)
	return strings.ToLower(strings.TrimSpace(text))
}

// list takes the elements of an array.
func (p params) list(name string) (texts []string) {
	for {
		text, ok := p.take(fmt.Sprintf("%s.%d", name, len(texts)))
		if !ok {
			return texts
		}
		texts = append(texts, text)
	}
}

// ignore removes parameters, with all that is nested in them.
func (p params) ignore(names ...string) {
	maps.DeleteFunc(p, func(name string, _ param) bool {
		return slices.ContainsFunc(names, func(outer string) bool { return strings.HasPrefix(name+".", outer+".") })
	})
}

// ignoreIf removes a parameter that has one of the values which ask for nothing.
func (p params) ignoreIf(name string, neutral ...string) {
	text := strings.ToLower(strings.TrimSpace(p[name].text))
	if number, err := strconv.ParseFloat(text, 64); err == nil {
		text = fmt.Sprint(number)
	}
	if slices.Contains(neutral, text) {
		delete(p, name)
	}
}

// image takes a file, base64 or a data URL. It returns nil if there is none.
func (p params) image(name string) ([]byte, error) {
	value := p[name]
	delete(p, name)
	return value.contents(name)
}

func (value param) contents(name string) ([]byte, error) {
	text := value.text
	if value.isFile {
		return []byte(text), nil
	}
	if text == "" {
		return nil, nil
	}
	if head, rest, _ := strings.Cut(text, ";base64,"); strings.HasPrefix(strings.ToLower(head), "data:") {
		text = rest
	}
	data, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(strings.TrimSpace(text), "="))
	if err != nil {
		return nil, badParam(name, "is neither base64 nor a data URL; send the file itself, since reel opens no URL or path")
	}
	return data, nil
}

// refuseRest refuses the first parameter that no route has taken. With hints, it suggests an option's name.
func (p params) refuseRest(hints bool) error {
	if len(p) == 0 {
		return nil
	}
	name := slices.Min(slices.Collect(maps.Keys(p)))
	hint := ""
	if hints {
		hint = hintFor(name, isOpenToClients)
	}
	return badParam(name, "is %.40q, which reel does not take on this route%s; leave it out", p[name].text, hint)
}

// hintFor suggests the option that an unknown parameter may stand for, among those that clients can set.
func hintFor(name string, isOpen func(options.Option) bool) string {
	if _, known := options.Lookup(name); known {
		return ""
	}
	var names []string
	for _, o := range options.All() {
		if o.Supported() && isOpen(o) {
			names = append(names, o.Name)
		}
	}
	return suggest.Hint(cmp.Or(options.Meant(name), strings.ReplaceAll(name, "_", "-")), names)
}
