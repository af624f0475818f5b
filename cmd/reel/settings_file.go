package main

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/pelletier/go-toml/v2"
	"github.com/pelletier/go-toml/v2/unstable"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// This file reads a TOML file as a list of keys, each with its line.

const maxSettingsBytes = 1 << 20

// entry is a key with its value, or a table's header.
type entry struct {
	path    []string // the tables that it is in, and then its own name
	line    int
	isTable bool
	values  []string // one, or those of an array, as they would be typed after a flag
	isArray bool
}

// readEntries takes UTF-8, or UTF-16 with a byte order mark.
func readEntries(name string, file io.Reader) ([]entry, error) {
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(encoding.Nop.NewDecoder())), maxSettingsBytes+1))
	if err != nil {
		return nil, usagef("%s cannot be read: %w", name, err)
	}
	if len(text) > maxSettingsBytes {
		return nil, usagef("%s is over 1 MiB, so it is no file of settings", name)
	}
	var document map[string]any
	err = toml.Unmarshal(text, &document)
	if syntax, ok := errors.AsType[*toml.DecodeError](err); ok {
		line, _ := syntax.Position()
		if !utf8.Valid(text) {
			return nil, usagef("%s, line %d: the file is in an older encoding, such as Notepad's ANSI; save it as UTF-8", name, line)
		}
		if lines := strings.Split(string(text), "\n"); line <= len(lines) && strings.Contains(lines[max(line, 1)-1], "\u00a0") {
			return nil, usagef("%s, line %d has a no-break space, as in text from a web page; type an ordinary one", name, line)
		}
		return nil, usagef("%s, line %d: %s; write KEY = VALUE once for each key, with text in straight quotes, and a Windows path in single ones",
			name, line, strings.TrimPrefix(syntax.Error(), "toml: "))
	}
	if err != nil {
		return nil, usagef("%s: %w", name, err)
	}

	// Decoding gives the values and not their lines, which only the parser has.
	r := entryReader{name: name, document: document, line: 1}
	r.parser.Reset(text)
	var table []string
	for err == nil && r.parser.NextExpression() {
		if node := r.parser.Expression(); node.Kind == unstable.KeyValue {
			err = r.addValue(table, node)
		} else {
			header := r.entryAt(nil, node)
			header.isTable = true
			table = header.path
			r.entries = append(r.entries, header)
			if node.Kind == unstable.ArrayTable {
				err = usagef("%s, line %d: a table's name goes in single brackets, as in [models.NAME]", name, header.line)
			}
		}
	}
	return r.entries, err
}

type entryReader struct {
	name         string
	document     map[string]any
	parser       unstable.Parser
	entries      []entry
	offset, line int // of the last key
}

func (r *entryReader) entryAt(table []string, node *unstable.Node) entry {
	path := slices.Clone(table)
	for key := node.Key(); key.Next(); {
		path = append(path, string(key.Node().Data))
		offset := max(int(key.Node().Raw.Offset), r.offset)
		r.line += strings.Count(string(r.parser.Data()[r.offset:offset]), "\n")
		r.offset = offset
	}
	return entry{path: path, line: r.line}
}

func (r *entryReader) addValue(table []string, node *unstable.Node) error {
	const deepest = 16
	e := r.entryAt(table, node)
	if len(e.path) > deepest {
		return usagef("%s, line %d: no setting is in so many tables", r.name, e.line)
	}
	if node.Value().Kind == unstable.InlineTable {
		e.isTable = true
		r.entries = append(r.entries, e)
		for inner := node.Value().Children(); inner.Next(); {
			if err := r.addValue(e.path, inner.Node()); err != nil {
				return err
			}
		}
		return nil
	}
	var value any = r.document
	for _, key := range e.path {
		table, _ := value.(map[string]any)
		value = table[key]
	}
	items, isArray := value.([]any)
	e.isArray = isArray
	if !isArray {
		items = []any{value}
	}
	for _, item := range items {
		switch item.(type) {
		case string, bool, int64, float64:
			e.values = append(e.values, fmt.Sprint(item))
		default:
			return usagef("%s, line %d: %s must be text in quotes, a number, true or false, or a list of those", r.name, e.line, e.path[len(e.path)-1])
		}
	}
	r.entries = append(r.entries, e)
	return nil
}
