package proto

import (
	"bytes"
	"encoding"
	"errors"
	"io"
	"reflect"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// Encode returns v as compact JSON, with map keys in order.
func Encode(v any) ([]byte, error) { return json.Marshal(v, json.Deterministic(true)) }

// Canonical returns the one spelling of a JSON value that is hashed: compact,
// keys sorted, strings with minimal escapes, and numbers as they were written.
func Canonical(value []byte) ([]byte, error) {
	out, err := jsontext.AppendFormat(make([]byte, 0, len(value)), value, jsontext.ReorderRawObjects(true))
	if err != nil {
		return nil, explain(value, err)
	}
	return out, nil
}

// Decode reads one JSON document into v strictly: unknown, duplicate and
// wrongly cased fields are refused. The error names the field and the rule.
func Decode(data []byte, v any) error {
	if err := json.Unmarshal(data, v, json.RejectUnknownMembers(true)); err != nil {
		return explain(data, err)
	}
	return nil
}

func explain(data []byte, err error) error {
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		return explainSyntax(data, syntax)
	}
	semantic, ok := errors.AsType[*json.SemanticError](err)
	if !ok {
		return Errorf(CodeValidation, "malformed JSON: %v", err)
	}
	field := fieldPath(semantic.JSONPointer)
	if errors.Is(err, json.ErrUnknownName) {
		return invalid(field, "unknown field%s", knownFields(semantic.GoType))
	}
	if own, ok := errors.AsType[*Error](err); ok {
		return invalid(field, "%s", own.Message)
	}
	got := kindName(semantic.JSONKind)
	if bad, ok := errors.AsType[*time.ParseError](err); ok {
		got = quote(bad.Value)
	} else if len(semantic.JSONValue) > 0 {
		got = quote(strings.Trim(string(semantic.JSONValue), `"`))
	}
	return invalid(field, "must be %s, not %s", typeName(semantic.GoType), got)
}

func explainSyntax(data []byte, err *jsontext.SyntacticError) error {
	if errors.Is(err, jsontext.ErrDuplicateName) {
		return invalid(fieldPath(err.JSONPointer), "duplicate field; each may appear once")
	}
	if len(bytes.TrimSpace(data)) == 0 {
		return Errorf(CodeValidation, "malformed JSON: the input is empty; an object is required")
	}
	before := data[:min(int(err.ByteOffset), len(data))]
	line := bytes.Count(before, []byte("\n")) + 1
	column := len(before) - bytes.LastIndexByte(before, '\n')
	cause := err.Err.Error()
	if errors.Is(err, io.ErrUnexpectedEOF) {
		cause = "the input ends before the value does"
	}
	return invalid(fieldPath(err.JSONPointer), "malformed JSON at line %d, column %d: %s", line, column, cause)
}

// fieldPath turns /definition/steps/0/key into definition.steps[0].key.
func fieldPath(pointer jsontext.Pointer) string {
	const most = 200
	var path strings.Builder
	for token := range pointer.Tokens() {
		if path.Len() > most {
			return path.String() + "..."
		}
		if _, err := strconv.ParseUint(token, 10, 32); err == nil {
			path.WriteString("[" + token + "]")
			continue
		}
		if path.Len() > 0 {
			path.WriteByte('.')
		}
		if !portable(token) {
			token = quote(token)
		}
		path.WriteString(token)
	}
	if path.Len() == 0 {
		return "document"
	}
	return path.String()
}

func knownFields(t reflect.Type) string {
	if t == nil || t.Kind() != reflect.Struct {
		return ""
	}
	var names []string
	for _, f := range reflect.VisibleFields(t) {
		if name, _, _ := strings.Cut(f.Tag.Get("json"), ","); name != "" && name != "-" {
			names = append(names, name)
		}
	}
	return "; the fields here are " + strings.Join(names, ", ")
}

func typeName(t reflect.Type) string {
	switch {
	case t == nil:
		return "of another type"
	case t == reflect.TypeFor[time.Time]():
		return "an RFC 3339 instant, such as 2026-10-06T09:00:00Z"
	case t.Kind() == reflect.String, reflect.PointerTo(t).Implements(reflect.TypeFor[encoding.TextUnmarshaler]()):
		return "a string"
	case t.Kind() == reflect.Bool:
		return "true or false"
	case t.Kind() == reflect.Slice:
		return "an array"
	case t.Kind() == reflect.Struct, t.Kind() == reflect.Map:
		return "an object"
	default:
		return "a whole number of at most 64 bits"
	}
}

func kindName(k jsontext.Kind) string {
	switch k {
	case '{':
		return "an object"
	case '[':
		return "an array"
	case '"':
		return "a string"
	case '0':
		return "a number"
	case 't', 'f':
		return "a boolean"
	default:
		return "this value"
	}
}
