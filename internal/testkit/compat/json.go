package compat

import (
	"bytes"
	"encoding/json"
	"fmt"
	"testing"
)

// Fields returns a line for each path in a JSON document, with its type.
func Fields(t *testing.T, title string, document []byte) (lines []string) {
	t.Helper()
	kinds := map[byte]string{'{': "object", '[': "array", '"': "string", 't': "boolean", 'f': "boolean", 'n': "null"}
	walk(t, "", bytes.TrimSpace(document), func(int) string { return "[]" }, func(path string, value json.RawMessage) {
		kind, known := kinds[value[0]]
		if !known {
			kind = "number"
		}
		lines = append(lines, fmt.Sprintf("%s: %s %s", title, path, kind))
	})
	return lines
}

// Values returns a line for each field of value that is not zero.
func Values[T any](t *testing.T, title string, value T) (lines []string) {
	t.Helper()
	walk(t, "", Marshal(t, value), func(i int) string { return fmt.Sprintf("[%d]", i) }, func(path string, value json.RawMessage) {
		switch text := string(value); {
		case text[0] == '{', text[0] == '[', text == "null", text == "false", text == "0", text == `""`:
		default:
			lines = append(lines, fmt.Sprintf("%s: %s = %s", title, path, text))
		}
	})
	return lines
}

// walk visits everything below value. index spells a place in an array.
func walk(t *testing.T, path string, value json.RawMessage, index func(int) string, visit func(string, json.RawMessage)) {
	t.Helper()
	descend := func(path string, child json.RawMessage) {
		visit(path, child)
		walk(t, path, child, index, visit)
	}
	switch {
	case bytes.HasPrefix(value, []byte("{")):
		for key, child := range Unmarshal[map[string]json.RawMessage](t, value) {
			descend(path+"."+key, child)
		}
	case bytes.HasPrefix(value, []byte("[")):
		for i, item := range Unmarshal[[]json.RawMessage](t, value) {
			descend(path+index(i), item)
		}
	}
}

// Marshal encodes value as JSON.
func Marshal[T any](t *testing.T, value T) []byte {
	t.Helper()
	data, err := json.Marshal(value)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

// Unmarshal decodes JSON.
func Unmarshal[T any](t *testing.T, data []byte) (value T) {
	t.Helper()
	if err := json.Unmarshal(data, &value); err != nil {
		t.Fatalf("%v: %s", err, data)
	}
	return value
}
