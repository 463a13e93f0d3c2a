package mcp

import (
	"encoding/json"
	"fmt"
	"reflect"
	"slices"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/google/jsonschema-go/jsonschema"

	"github.com/katacron/katacron/proto"
)

// schemaOf describes a tool's arguments. Their names and types come from the struct, and those without omitzero are
// required. The rest comes from argumentsByName.
func schemaOf[Args any]() (*jsonschema.Schema, error) {
	schema, err := jsonschema.For[Args](&jsonschema.ForOptions{TypeSchemas: map[reflect.Type]*jsonschema.Schema{
		reflect.TypeFor[proto.UID]():      {Type: "string"},
		reflect.TypeFor[seconds]():        {Type: "string"},
		reflect.TypeFor[jsontext.Value](): {Type: "object"},
	}})
	if err != nil {
		return nil, err
	}
	known := argumentsByName()
	for name, property := range schema.Properties {
		argument, described := known[name]
		if !described {
			return nil, fmt.Errorf("%s has no description", name)
		}
		// A null could mean either "leave it" or "remove it", so it is refused.
		if types := slices.DeleteFunc(property.Types, func(t string) bool { return t == "null" }); len(types) == 1 {
			property.Type, property.Types = types[0], nil
		}
		property.Description, property.Enum = argument.description, argument.oneOf
		if argument.most > 0 {
			property.Minimum, property.Maximum = new(argument.least), new(argument.most)
		}
		if property.Type == "string" && slices.Contains(schema.Required, name) {
			property.MinLength = new(1)
		}
	}
	return schema, nil
}

func checkArguments(schema *jsonschema.Resolved, arguments []byte) error {
	var value any
	err := json.Unmarshal(arguments, &value)
	if err == nil {
		err = schema.Validate(value)
	}
	if err != nil {
		return invalid("%v", err)
	}
	return nil
}
