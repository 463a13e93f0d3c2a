package api_test

import (
	"regexp"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"

	"github.com/katacron/katacron/internal/daemon/daemontest"
)

type operation struct {
	ID         string `json:"operationId"`
	Parameters []struct {
		In   string `json:"in"`
		Name string `json:"name"`
	} `json:"parameters"`
}

// operations returns the served document's operations by "METHOD path".
func operations(t *testing.T, d *daemontest.Daemon) map[string]operation {
	t.Helper()
	var paths map[string]map[string]operation
	if err := json.Unmarshal([]byte(d.Get("/openapi.json").Raw("paths")), &paths); err != nil {
		t.Fatal(err)
	}
	all := map[string]operation{}
	for path, methods := range paths {
		for method, op := range methods {
			all[strings.ToUpper(method)+" "+path] = op
		}
	}
	return all
}

func TestOpenAPINamesEachOperationAndItsPathParameters(t *testing.T) {
	routes := map[string]string{}
	for route, op := range operations(t, start(t)) {
		if op.ID == "" || routes[op.ID] != "" {
			t.Errorf("%s has the ID %q, which is empty or also that of %q", route, op.ID, routes[op.ID])
		}
		routes[op.ID] = route
		for _, p := range op.Parameters {
			if p.In == "path" {
				route = strings.Replace(route, "{"+p.Name+"}", "_", 1)
			}
		}
		if strings.Contains(route, "{") {
			t.Errorf("%s has an undeclared parameter", route)
		}
	}
	if got := routes["observeCronRun"]; got != "PUT /api/v1/projects/{project_id}/cron/runs/{run_uid}" {
		t.Errorf("observeCronRun is %q", got)
	}
}

func TestOpenAPIReferencesResolve(t *testing.T) {
	doc := start(t).Get("/openapi.json")
	if version := doc.Text("openapi"); !strings.HasPrefix(version, "3.") {
		t.Errorf("the document's OpenAPI version is %q", version)
	}
	refs := map[string]bool{}
	for _, match := range regexp.MustCompile(`"\$ref":"([^"]*)"`).FindAllStringSubmatch(doc.Body, -1) {
		refs[match[1]] = true
	}
	if !refs["#/components/schemas/Observation"] {
		t.Error("nothing refers to the schema of an observation")
	}
	for ref := range refs {
		if doc.Raw(strings.ReplaceAll(strings.TrimPrefix(ref, "#"), "/", ".")) == "" {
			t.Errorf("%s does not resolve", ref)
		}
	}
}

func TestOpenAPIGivesTheTypesThatAreOnTheWire(t *testing.T) {
	doc := start(t).Get("/openapi.json")
	for _, field := range []string{
		"Receipt.properties.payload", "Receipt.properties.uid", "Event.properties.content_hash",
		"Observation.properties.job_uid", "Observation.properties.status", "Run.properties.created_at",
	} {
		doc.Want("components.schemas."+field+".type", "string")
	}
	payload := doc.Raw("components.schemas.Event.properties.payload")
	if payload == "" || strings.Contains(payload, `"string"`) {
		t.Errorf("a feed's payload is described as %q", payload)
	}
}

func TestOpenAPILetsRepliesGrowAndKeepsRequestsStrict(t *testing.T) {
	doc := start(t).Get("/openapi.json")
	for schema, want := range map[string]string{
		"Issue": "", "Run": "", "IssueList": "", "JobDefinition": "", "ErrorResponse": "",
		"CreateIssueRequest": "false", "Observation": "false",
	} {
		path := "components.schemas." + schema
		doc.Want(path+".type", "object")
		if got := doc.Raw(path + ".additionalProperties"); got != want {
			t.Errorf("%s has additionalProperties %q, want %q", schema, got, want)
		}
	}
}

// The caller checks each of these replies against the document.
func TestOpenAPIAllowsTheNullsThatAreSent(t *testing.T) {
	d := start(t)
	issue := "projects/main/issues/" + d.Issue("main", "Undated")
	d.Get(issue+"/planning-dates").Want("scheduled_on", "null").Want("deadline_on", "null")
	d.Do("POST "+issue+"/actions/reopen", "").Want("event", "null")
	d.Do("POST "+issue+"/lease", `{}`)
	d.Do("POST "+issue+"/lease", `{"release":true}`).Want("lease", "null")
}
