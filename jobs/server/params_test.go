package server

import (
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/reel/reel/internal/options"
)

const (
	formType = "multipart/form-data; boundary=B"
	formEnd  = "--B--\r\n"
)

func formPart(name, fileName, value string) string {
	return "--B\r\nContent-Disposition: form-data; name=\"" + name + "\"; filename=\"" + fileName + "\"\r\n\r\n" + value + "\r\n"
}

func TestJSONAndFormsGiveTheSameParameters(t *testing.T) {
	want := params{"a": {text: "é\n"}, "b.c": {text: "9007199254740993"}, "d.0": {text: "true"}, "d.1": {text: "0.5"}, "e.0": {text: "8"}, "e.1": {text: "8.0"}}
	for kind, body := range map[string]string{
		"": "\ufeff" + ` {"a": "\u00e9\n", "b": {"c": 9007199254740993, "x": null}, "d": [true, 0.5], "e": [8.0, "8.0"], "y": [], "z": {}}`,
		formType: formPart("a", "", "é\n") + formPart("b[c]", "", "9007199254740993") + formPart("d[]", "", "true") + formPart("d[]", "", "0.5") +
			formPart("e", "", "8") + formPart("e", "", "8.0") + formEnd,
	} {
		if got, err := parseParams(kind, []byte(body)); err != nil || !maps.Equal(got, want) {
			t.Errorf("%q: %v, %v", kind, got, err)
		}
	}
}

func TestBadBodiesAreRefused(t *testing.T) {
	for _, body := range []string{
		"", "null", "[]", `"a"`, `{"a": 1`, `{"a": 1} {}`, `{"a": 1, "a": 2}`, "{\"a\": \"\xff\"}", `{"a": [` + strings.Repeat("0,", maxParams) + "0]}",
		strings.Repeat(`{"a":`, 500) + "1" + strings.Repeat("}", 500), formPart("a", "", "cut off"),
		formPart("a[b]", "", "1") + formPart("a.b", "", "2") + formEnd,
	} {
		for _, kind := range []string{"application/json", formType} {
			if _, err := parseParams(kind, []byte(body)); refusalOf(err).status != http.StatusBadRequest {
				t.Errorf("%s %.60q: %v", kind, body, err)
			}
		}
	}
	if _, err := parseParams("application/x-www-form-urlencoded", []byte("prompt=a")); !strings.Contains(refusalOf(err).Error(), "curl -F") {
		t.Errorf("a plain form gives %v", err)
	}
}

func FuzzParams(f *testing.F) {
	f.Add("", `{"a": "data:image/png;base64,AAA=", "b": [1, {"c": null}]}`)
	f.Add("", `{"prompt": ["a"], "Init_Img": "job_A_1", "lora": ["a", "b:1"], "sigmas": [1, 0], "from": "x"}`)
	f.Add(formType, formPart("a[]", "a.png", "x")+formEnd)
	f.Fuzz(func(t *testing.T, kind, body string) {
		p, err := parseParams(kind, []byte(body))
		if len(p) > maxParams || err != nil && refusalOf(err).status != http.StatusBadRequest {
			t.Fatal(len(p), err)
		}
		taken, err := takeFields(maps.Clone(p))
		if err != nil && refusalOf(err).status != http.StatusBadRequest {
			t.Fatal(err)
		}
		for name, values := range taken {
			if !isOwnOption(options.Named(name)) && !slices.Contains(ownFields, name) || len(values) == 0 || len(values) > maxReferences {
				t.Fatalf("took %d values of %q", len(values), name)
			}
		}
		for name := range p {
			_, _ = p.image(name)
			if p.has(name) || len(name) > maxNameBytes {
				t.Fatal(name)
			}
		}
	})
}
