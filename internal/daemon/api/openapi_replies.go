package api

import (
	"reflect"
	"strings"

	"github.com/danielgtaylor/huma/v2"
)

// loosenReplies corrects the schemas that replies use, once every route is in the document. The generator closes
// each object, which is right for a request, while a later daemon may add fields to a reply. Nor does it know
// that a pointer to an object is sent as null.
func loosenReplies(doc *huma.OpenAPI) {
	registry := doc.Components.Schemas
	visited := map[string]bool{}
	var visit func(*huma.Schema)
	visit = func(schema *huma.Schema) {
		if schema == nil || visited[schema.Ref] {
			return
		}
		if ref := schema.Ref; ref != "" {
			visited[ref] = true
			schema = registry.SchemaFromRef(ref)
			defer allowNulls(schema, registry.TypeFromRef(ref))
		}
		switch values := schema.AdditionalProperties.(type) {
		case *huma.Schema:
			visit(values)
		case bool:
			schema.AdditionalProperties = nil
		}
		visit(schema.Items)
		for _, property := range schema.Properties {
			visit(property)
		}
	}
	for _, operation := range operationsOf(doc) {
		for _, response := range operation.Responses {
			for _, content := range response.Content {
				visit(content.Schema)
			}
		}
	}
}

// allowNulls lets each of a struct's pointers to an object be null, unless a nil one is left out.
func allowNulls(schema *huma.Schema, of reflect.Type) {
	for _, field := range reflect.VisibleFields(of) {
		name, options, _ := strings.Cut(field.Tag.Get("json"), ",")
		property := schema.Properties[name]
		sentWhenNil := field.Type.Kind() == reflect.Pointer && !strings.Contains(options, "omit")
		if sentWhenNil && property != nil && property.Ref != "" {
			schema.Properties[name] = &huma.Schema{AnyOf: []*huma.Schema{property, {Type: "null"}}}
		}
	}
}
