package server

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/reel/reel/jobs/server/internal/store"
)

// described is openapi.json, and a mux that finds the pattern of a request in it.
var described = sync.OnceValues(func() (document object, operations *http.ServeMux) {
	if err := json.Unmarshal(openAPI, &document); err != nil {
		panic(err)
	}
	operations = http.NewServeMux()
	for _, pattern := range describedRoutes(document) {
		operations.Handle(pattern, http.NotFoundHandler())
	}
	return document, operations
})

func describedRoutes(document object) (patterns []string) {
	for path, item := range document["paths"].(object) {
		for method := range item.(object) {
			if method != "parameters" {
				patterns = append(patterns, strings.ToUpper(method)+" "+path)
			}
		}
	}
	return slices.Sorted(slices.Values(patterns))
}

// follow returns the object at a path of keys, through any $ref, or nil.
func follow(node any, keys ...string) object {
	found, _ := node.(object)
	if ref, ok := found["$ref"].(string); ok {
		document, _ := described()
		found = follow(document, strings.Split(ref, "/")[1:]...)
	}
	if len(keys) == 0 || found == nil {
		return found
	}
	return follow(found[keys[0]], keys[1:]...)
}

func operationOf(pattern string) object {
	document, _ := described()
	method, path, _ := strings.Cut(pattern, " ")
	return follow(document, "paths", path, strings.ToLower(method))
}

// checkAgainstOpenAPI checks the query, the status, the media type and the body of a route that openapi.json has.
func checkAgainstOpenAPI(route string, r reply) error {
	_, operations := described()
	method, path, _ := strings.Cut(route, " ")
	target, _ := url.Parse(path)
	_, pattern := operations.Handler(&http.Request{Method: method, URL: target})
	if pattern == "" {
		return nil
	}
	operation := operationOf(pattern)
	parameters, _ := operation["parameters"].([]any)
	for name := range target.Query() {
		if !slices.ContainsFunc(parameters, func(p any) bool { return follow(p)["name"] == name }) {
			return fmt.Errorf("the parameter %s is not described", name)
		}
	}
	status := fmt.Sprint(r.status)
	if r.status >= http.StatusBadRequest {
		status = "default"
	}
	response := follow(operation, "responses", status)
	mediaType, _, _ := strings.Cut(r.header.Get("Content-Type"), ";")
	content := follow(response, "content", mediaType)
	if response == nil || content == nil && follow(response, "content", "*/*") == nil && len(r.body) > 0 {
		return fmt.Errorf("%d with %s is not described", r.status, mediaType)
	}
	if content["schema"] == nil {
		return nil
	}
	var body any
	err := json.Unmarshal(r.body, &body)
	return cmp.Or(err, validate(body, follow(content, "schema")))
}

func typesOf(value any) []any {
	switch value := value.(type) {
	case nil:
		return []any{"null"}
	case float64:
		if value == math.Trunc(value) {
			return []any{"integer", "number"}
		}
		return []any{"number"}
	case []any:
		return []any{"array"}
	case object:
		return []any{"object"}
	case bool:
		return []any{"boolean"}
	}
	return []any{"string"}
}

// validate knows the keywords that openapi.json uses. Unlike JSON Schema it refuses a property that is not described.
func validate(value any, schema object) error {
	list := func(keyword string) []any {
		if several, ok := schema[keyword].([]any); ok || schema[keyword] == nil {
			return several
		}
		return []any{schema[keyword]}
	}
	switch {
	case schema == nil:
		return fmt.Errorf("%.40v is not described", value)
	case list("anyOf") != nil && slices.ContainsFunc(list("anyOf"), func(one any) bool { return validate(value, follow(one)) == nil }):
		return nil
	case list("enum") != nil && slices.Contains(list("enum"), value):
		return nil
	case !slices.ContainsFunc(typesOf(value), func(name any) bool { return slices.Contains(list("type"), name) }):
		return fmt.Errorf("%.40v does not fit %.200v", value, schema)
	}
	items, _ := value.([]any)
	for _, item := range items {
		if err := validate(item, follow(schema, "items")); err != nil {
			return err
		}
	}
	properties, _ := value.(object)
	for _, name := range list("required") {
		if _, ok := properties[name.(string)]; !ok && value != nil {
			return fmt.Errorf("%s is missing", name)
		}
	}
	for name, property := range properties {
		inner := follow(schema, "properties", name)
		if inner == nil {
			inner = follow(schema, "additionalProperties")
		}
		if err := validate(property, inner); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	return nil
}

func TestOpenAPIHasExactlyTheOwnRoutes(t *testing.T) {
	document, _ := described()
	var routes []string
	for pattern := range new(server).ownRoutes() {
		routes = append(routes, strings.Replace(pattern, "...}", "}", 1))
		_, needsNoKey := operationOf(routes[len(routes)-1])["security"]
		if needsNoKey != slices.Contains(keyless, pattern) {
			t.Errorf("%s: openapi.json is wrong about its key", pattern)
		}
	}
	if slices.Sort(routes); !slices.Equal(routes, describedRoutes(document)) {
		t.Errorf("the routes are %q, and openapi.json has %q", routes, describedRoutes(document))
	}
	request := follow(document, "components", "schemas", "Request", "properties")
	if fields := slices.Concat(ownFields, []string{"prompt", "seed"}); !slices.Equal(slices.Sorted(maps.Keys(request)), slices.Sorted(slices.Values(fields))) {
		t.Errorf("a request has %q beside its options", ownFields)
	}
	for _, format := range slices.Concat(store.Formats[imageKind], store.Formats[videoKind]) {
		if err := validate(format, follow(request, "format")); err != nil || mediaTypes[format] == "" {
			t.Errorf("%s: %v", format, err)
		}
	}
}

func TestTheCheckAgainstOpenAPICanFail(t *testing.T) {
	asJSON := http.Header{"Content-Type": {"application/json"}}
	for body, fits := range map[string]bool{
		`{"jobs": [], "revision": "a"}`: true, `{"jobs": [], "revision": 1}`: false, `{"jobs": []}`: false,
		`{"jobs": [], "revision": "a", "more": 1}`: false, `{"jobs": [{}], "revision": "a"}`: false, `{"jobs": null, "revision": "a"}`: false,
	} {
		if err := checkAgainstOpenAPI("GET /api/v1/queue", reply{http.StatusOK, asJSON, []byte(body)}); (err == nil) != fits {
			t.Errorf("%s: %v", body, err)
		}
	}
}
