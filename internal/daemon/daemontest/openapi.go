package daemontest

import (
	"bytes"
	"cmp"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

// contract checks replies against the OpenAPI document. Every daemon of a test binary serves the same one.
type contract struct {
	// routes finds the document's path for a request.
	routes   *http.ServeMux
	document map[string]any

	mu       sync.Mutex
	compiler *jsonschema.Compiler
}

const documentURL = "urn:openapi"

var shared struct {
	sync.Mutex
	contract *contract
}

// sharedContract reads the document from the first daemon that starts.
func sharedContract(t testing.TB, d *Daemon) *contract {
	t.Helper()
	shared.Lock()
	defer shared.Unlock()
	if shared.contract == nil {
		// The test's own client may have to be set up first, as for TLS.
		running, _ := d.Config.Home.Running()
		transport := &http.Transport{TLSClientConfig: running.Pinned(), DisableKeepAlives: true}
		reader := d.Caller
		reader.HTTP = &http.Client{Transport: transport, Timeout: Patience}
		c, err := newContract(reader.Get("/openapi.json").Body)
		if err != nil {
			t.Fatalf("read the OpenAPI document: %v", err)
		}
		shared.contract = c
	}
	return shared.contract
}

func newContract(served string) (*contract, error) {
	parsed, err := jsonschema.UnmarshalJSON(strings.NewReader(served))
	if err != nil {
		return nil, err
	}
	c := &contract{routes: http.NewServeMux(), document: object(parsed), compiler: jsonschema.NewCompiler()}
	for path, methods := range object(c.document["paths"]) {
		for method := range object(methods) {
			c.routes.Handle(strings.ToUpper(method)+" "+path, http.NotFoundHandler())
		}
	}
	// The document allows fields that a later daemon adds. This daemon must send none that it leaves out.
	for _, schema := range object(object(c.document["components"])["schemas"]) {
		if fields := object(schema); fields["properties"] != nil {
			fields["additionalProperties"] = false
		}
	}
	c.compiler.AssertFormat()
	return c, c.compiler.AddResource(documentURL, parsed)
}

func object(value any) map[string]any {
	members, _ := value.(map[string]any)
	return members
}

// check returns how a reply departs from the document. The document says nothing of a route that it lacks.
func (c *contract) check(req *http.Request, res *http.Response, body []byte) error {
	_, route := c.routes.Handler(req)
	method, path, documented := strings.Cut(route, " ")
	if !documented || method != req.Method {
		return nil
	}
	method = strings.ToLower(method)
	responses := object(object(object(object(c.document["paths"])[path])[method])["responses"])
	status := "default"
	if res.StatusCode < http.StatusBadRequest {
		status = strconv.Itoa(res.StatusCode)
	}
	media, _, _ := strings.Cut(res.Header.Get("Content-Type"), ";")
	content, known := object(object(responses[status])["content"])[media]
	if !known {
		return fmt.Errorf("it has no response %s of type %s", status, media)
	}
	if object(content)["schema"] == nil {
		return nil
	}
	schema, err := c.schemaAt("paths", path, method, "responses", status, "content", media, "schema")
	instance, badJSON := jsonschema.UnmarshalJSON(bytes.NewReader(body))
	if err := cmp.Or(err, badJSON); err != nil {
		return err
	}
	return schema.Validate(instance)
}

func (c *contract) schemaAt(keys ...string) (*jsonschema.Schema, error) {
	location := documentURL + "#"
	for _, key := range keys {
		location += "/" + url.PathEscape(strings.ReplaceAll(key, "/", "~1"))
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.compiler.Compile(location)
}
