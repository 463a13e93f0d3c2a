package api

import (
	"fmt"
	"maps"
	"net/http"
	"reflect"
	"regexp"
	"slices"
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

// route is what the document has yet to say of an operation. A nil type means no JSON body.
type route struct {
	op
	in, out reflect.Type
}

const routeKey = "route"

// addOperation lists a route in the OpenAPI document, and leaves its description to encodeDocument. The schemas
// would be half of an idle daemon's heap, and few daemons are ever asked for them.
func (s *server) addOperation(o op, in, out reflect.Type) *huma.Operation {
	operation := &huma.Operation{
		OperationID: o.id,
		Method:      o.method,
		Path:        o.path,
		Metadata:    map[string]any{routeKey: route{o, in, out}},
	}
	s.api.OpenAPI().AddOperation(operation)
	return operation
}

// encodeDocument completes the OpenAPI document and returns it as JSON. It may be called only once.
func (s *server) encodeDocument() ([]byte, error) {
	doc := s.api.OpenAPI()
	for _, operation := range operationsOf(doc) {
		operation.Metadata[routeKey].(route).describe(operation, doc.Components.Schemas)
	}
	loosenReplies(doc)
	return doc.MarshalJSON()
}

// operationsOf returns a document's operations in a fixed order.
func operationsOf(doc *huma.OpenAPI) []*huma.Operation {
	var all []*huma.Operation
	for _, name := range slices.Sorted(maps.Keys(doc.Paths)) {
		path := doc.Paths[name]
		all = append(all, path.Get, path.Post, path.Put, path.Patch, path.Delete)
	}
	return slices.DeleteFunc(all, func(operation *huma.Operation) bool { return operation == nil })
}

func (r route) describe(operation *huma.Operation, schemas huma.Registry) {
	content := func(t reflect.Type) map[string]*huma.MediaType {
		if t == nil {
			return map[string]*huma.MediaType{r.produces: {}}
		}
		return map[string]*huma.MediaType{mediaJSON: {Schema: schemas.Schema(t, true, r.id)}}
	}
	operation.Summary = r.summary
	operation.Description = fmt.Sprintf("Needs %s, %s.", r.need.Roles(), reachHelp[r.need.Reach])
	operation.Responses = map[string]*huma.Response{
		strconv.Itoa(max(r.status, http.StatusOK)): {Description: "Success.", Content: content(r.out)},
		"default": {Description: "A refusal or failure.", Content: content(reflect.TypeFor[proto.ErrorResponse]())},
	}
	for _, match := range pathParams.FindAllStringSubmatch(r.path, -1) {
		name := match[1]
		operation.Parameters = append(operation.Parameters, param("path", huma.TypeString, name, pathHelp[name]))
	}
	operation.Parameters = append(operation.Parameters, r.params...)
	if r.in != nil {
		operation.RequestBody = &huma.RequestBody{Content: content(r.in)}
	}
}
