package proto

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
)

// Credentials and host paths belong to an installation, never to a shared definition.
var localOnlyKeys = []string{
	"token", "api_token", "api_key", "password", "secret", "credentials",
	"authorization", "cwd", "path", "checkout_path", "local_path",
}

func absent(v jsontext.Value) bool { return len(v) == 0 || v.Kind() == 'n' }

func emptyObject(v jsontext.Value) bool {
	return v.Kind() == '{' && len(bytes.Trim(v, "{} \t\r\n")) == 0
}

func checkOptions(field string, options jsontext.Value) error {
	if absent(options) {
		return nil
	}
	if options.Kind() != '{' {
		return invalid(field, "must be an object, not %s", kindName(options.Kind()))
	}
	return checkOpaque(field, options, localOnlyKeys)
}

// checkOpaque bounds the nesting of a value that we carry without reading, and
// refuses the forbidden keys at any depth. It must pass before the value is
// made canonical, whose cost grows with depth.
func checkOpaque(field string, value jsontext.Value, forbidden []string) error {
	decoder := jsontext.NewDecoder(bytes.NewBuffer(value))
	for {
		token, err := decoder.ReadToken()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return invalid(field, "malformed JSON: %v", err)
		}
		depth := decoder.StackDepth()
		if depth > maxOpaqueDepth {
			return invalid(field, "nests deeper than %d levels", maxOpaqueDepth)
		}
		container, length := decoder.StackIndex(depth)
		isKey := container == '{' && length%2 == 1 && token.Kind() == '"'
		if !isKey {
			continue
		}
		key := token.String()
		if slices.ContainsFunc(forbidden, func(f string) bool { return strings.EqualFold(f, key) }) {
			return invalid(field+"."+fieldPath(decoder.StackPointer()),
				"the key %s is not allowed: credentials and host paths stay out of shared definitions "+
					"(name them with secret_refs or checkout_key)", quote(key))
		}
	}
}

func checkEncodedSize(field string, v any, most int) error {
	encoded, err := Encode(v)
	if err != nil {
		return invalid(field, "has no JSON form: %v", err)
	}
	if len(encoded) > most {
		return invalid(field, "is %d bytes as JSON; the limit is %d (%d KiB)", len(encoded), most, most>>10)
	}
	return nil
}
