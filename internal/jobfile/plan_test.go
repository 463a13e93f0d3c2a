package jobfile

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/katacron/katacron/proto"
)

func newUID() proto.UID { return proto.NewUID(time.Now()) }

func record[D proto.Definition](name string, definition *D) proto.Record[D] {
	return proto.Record[D]{
		Document:           proto.Document[D]{UID: newUID(), Name: name, Definition: *definition},
		DefinitionEventUID: newUID(),
	}
}

// target returns a project that holds the documents.
func target(documents []*Document) Target {
	t := Target{NewUID: newUID}
	for _, d := range documents {
		if d.Job != nil {
			t.Jobs = append(t.Jobs, record(d.Name, d.Job))
		} else {
			t.Workflows = append(t.Workflows, record(d.Name, d.Workflow))
		}
	}
	return t
}

func TestAPlanMatchesByName(t *testing.T) {
	a, b, w := commandJob("a"), commandJob("b"), workflowJSON("w")
	with := func(more string) string { return jobJSON("a", `"command":"true"`, more) }
	function := func(more string) string { return jobJSON("a", `"function":{"name":"f"`+more+`}`, "") }
	once := func(at string) string { return strings.Replace(a, `"manual"`, `"once","at":"`+at+`"`, 1) }
	uses := jobJSON("a", `"workflow":"w"`, "")
	const defaults = `,"enabled":false,"options":null,"runner":{"env":{}},` +
		`"secret_refs":{},"checkout_key":"","grace_seconds":null`
	for _, c := range []struct {
		live, files string
		prune       bool
		want        string
	}{
		{"", uses + w, false, "created w, created a"},
		{w, uses, false, "created a"},
		{workflowJSON("a"), a + workflowJSON("a"), false, "unchanged a, created a"},
		{a + b + b, a, false, "unchanged a"},
		{w + a + b + b, a, true, "unchanged a, deleted b, deleted b, deleted w"},
		{a, with(defaults), false, "unchanged a"},
		{with(`,"options":{ }`), a, false, "unchanged a"},
		{with(`,"options":{"x":1,"y":"\u0041"}`), with(`,"options":{"y":"A", "x":1}`), false, "unchanged a"},
		{function(""), function(`,"input":{}`), false, "unchanged a"},
		{w, strings.Replace(w, `"key"`, `"after":[],"options":{},"retries":0,"key"`, 1), false, "unchanged w"},
		{once("2030-01-01T12:00:00Z"), once("2030-01-01T13:00:00+01:00"), false, "unchanged a"},
		{a, with(`,"grace_seconds":0`), false, "updated a"},
		{with(`,"options":{"x":1}`), with(`,"options":{"x":1.0}`), false, "updated a"},
		{with(`,"options":{"x":{"y":1}}`), with(`,"options":{"x.y":1}`), false, "updated a"},

		{
			"", a + "\n" + a, false,
			`line 2 (document 2): name: the job "a" is defined twice; the first is in f.json, line 1`,
		},
		{a + a, a, false, `name: 2 live jobs are named "a"`},
		{w + w, uses, false, `definition.action.workflow: 2 live workflows are named "w"`},
		{"", uses, false, `definition.action.workflow: neither the files nor the project`},
		{w, uses, true, `pruning would delete it`},
		{"", jobJSON("a", `"workflow_uid":"01ARZ3NDEKTSV4RRFFQ69G5FAA"`, ""), false, "is not a live workflow"},
		{"", `{"expected_event_uid":"01ARZ3NDEKTSV4RRFFQ69G5FAA",` + a[1:], false, "expected_event_uid: no live job"},
	} {
		project := target(read(t, "f.json", c.live))
		project.Prune = c.prune
		plan, err := project.Plan(read(t, "f.json", c.files))
		if err != nil {
			wantRefusal(t, err, c.want)
			continue
		}
		var got []string
		for _, step := range slices.Concat(plan.Stages()...) {
			got = append(got, fmt.Sprint(step.Action, " ", step.Name))
		}
		if strings.Join(got, ", ") != c.want {
			t.Errorf("%s: got %q, want %q", c.files, got, c.want)
		}
	}
}

func TestAPlanShowsAChangeBetweenANestedNameAndADottedOne(t *testing.T) {
	withOptions := func(options string) []*Document {
		return read(t, "f.json", jobJSON("a", `"command":"true"`, `,"options":`+options))
	}
	plan, err := target(withOptions(`{"log":{"level":"info"}}`)).Plan(withOptions(`{"log.level":"info"}`))
	if err != nil {
		t.Fatal(err)
	}
	want := []proto.FieldChange{
		{Field: `definition.options.log.level`, From: `"info"`},
		{Field: `definition.options["log.level"]`, To: `"info"`},
	}
	if step := plan.Jobs[0]; step.Action != Updated || !slices.Equal(step.Changes, want) {
		t.Errorf("the job is %s with %v, want it updated with %v", step.Action, step.Changes, want)
	}
}

func TestOfTwoRecordsWithOneNameTheLaterIsTheTwin(t *testing.T) {
	jobs := target(read(t, "f.json", commandJob("a")+commandJob("a")+commandJob("b"))).Jobs
	jobs[0].ID, jobs[1].ID, jobs[2].ID = 7, 5, 9
	if twins := LaterTwins(jobs); len(twins) != 1 || twins[jobs[0].UID] != jobs[0].DefinitionEventUID {
		t.Errorf("got %v", twins)
	}
}
