package api

import (
	"fmt"
	"net/http"
	"reflect"
	"regexp"
	"strconv"

	"github.com/danielgtaylor/huma/v2"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/katacron/katacron/internal/daemon/auth"
	"github.com/katacron/katacron/proto"
)

const mediaJSON = "application/json"

func newDocument(version string) *huma.OpenAPI {
	schemas := huma.NewMapRegistry("#/components/schemas/", huma.DefaultSchemaNamer)
	schemas.RegisterTypeAlias(reflect.TypeFor[jsontext.Value](), reflect.TypeFor[any]())
	return &huma.OpenAPI{
		Info:     &huma.Info{Title: "katacron", Version: version},
		Security: []map[string][]string{{"bearer": {}}},
		Components: &huma.Components{
			Schemas:         schemas,
			SecuritySchemes: map[string]*huma.SecurityScheme{"bearer": {Type: "http", Scheme: "bearer"}},
		},
	}
}

func param(in, kind, name, description string) *huma.Param {
	return &huma.Param{
		In:          in,
		Name:        name,
		Description: description,
		Required:    in == "path",
		Schema:      &huma.Schema{Type: kind},
	}
}

func query(kind, name, description string) *huma.Param {
	return param("query", kind, name, description)
}

var (
	pathParams = regexp.MustCompile(`\{(\w+)\}`)
	pathHelp   = map[string]string{
		"project_id": "The project's integer ID, ULID or name.",
		"ref":        "A short ID, project#short ID (with # written as %23), or ULID.",
	}
	reachHelp = map[auth.Reach]string{
		auth.Daemon:  "on a token without a scope",
		auth.Project: "on a token that is not confined to an issue subtree",
		auth.Subtree: "on any token",
	}

	limitParam   = query(huma.TypeInteger, "limit", "The page size, at most 1000.")
	cursorParam  = query(huma.TypeString, "cursor", "The next_cursor of the page before.")
	deletedParam = query(huma.TypeBoolean, "include_deleted", "Also list tombstones.")
	ifMatchParam = param("header", huma.TypeString, "If-Match", `"rev-N": refuse unless the record is at revision N.`)
)

// document adds a route to the OpenAPI document.
func (s *server) document(o op, in, out reflect.Type) *huma.Operation {
	doc := s.api.OpenAPI()
	content := func(t reflect.Type) map[string]*huma.MediaType {
		if t == nil {
			return map[string]*huma.MediaType{o.produces: {}}
		}
		return map[string]*huma.MediaType{mediaJSON: {Schema: doc.Components.Schemas.Schema(t, true, o.id)}}
	}
	operation := &huma.Operation{
		OperationID: o.id,
		Method:      o.method,
		Path:        o.path,
		Summary:     o.summary,
		Description: fmt.Sprintf("Needs the %s role, %s.", o.need.Role, reachHelp[o.need.Reach]),
		Responses: map[string]*huma.Response{
			strconv.Itoa(max(o.status, http.StatusOK)): {Description: "Success.", Content: content(out)},
			"default": {Description: "A refusal or failure.", Content: content(reflect.TypeFor[proto.ErrorResponse]())},
		},
	}
	for _, match := range pathParams.FindAllStringSubmatch(o.path, -1) {
		name := match[1]
		operation.Parameters = append(operation.Parameters, param("path", huma.TypeString, name, pathHelp[name]))
	}
	operation.Parameters = append(operation.Parameters, o.params...)
	if in != nil {
		operation.RequestBody = &huma.RequestBody{Content: content(in)}
	}
	doc.AddOperation(operation)
	return operation
}
