package console

import (
	"cmp"
	"net/url"
	"strings"

	"github.com/katacron/katacron/cron"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/jsondiff"
	"github.com/katacron/katacron/proto"
)

// draft is a job as the editor would save it.
type draft struct {
	// job has the version that the editor started from as its DefinitionEventUID, which is zero for a new one.
	job proto.Job
	// current is the job as it is now, and is zero if there is none.
	current proto.Job
	// fieldsChanged says that the definition differs from the form's JSON.
	fieldsChanged bool
}

func (d *draft) isOutdated() bool { return d.job.DefinitionEventUID != d.current.DefinitionEventUID }

func contentOf(job *proto.Job) []byte {
	request := proto.DefinitionRequest[proto.JobDefinition]{Name: job.Name, Definition: &job.Definition}
	data, _ := proto.Encode(request) // it was read from JSON
	data, _ = proto.Canonical(data)
	return data
}

func (d *draft) changes() []change {
	if d.current.UID.IsZero() {
		return nil
	}
	return diffOf(jsondiff.Changes(contentOf(&d.current), contentOf(&d.job)), noLimit)
}

func definitionText(d *proto.JobDefinition) string {
	data, _ := proto.Encode(d) // it was read from JSON
	return indented(data)
}

func (v *pageRequest) fieldMapper(view *fold.View) *fieldMapper {
	return &fieldMapper{Console: v.Console, view: view, project: v.Project.UID}
}

// postedDraft reads the editor's form. It leaves the checks of the definition to its caller.
func (v *pageRequest) postedDraft(view *fold.View) (d draft, err error) {
	uid, badUID := parseUID(v.field("uid"))
	expected, badVersion := optionalUID(v.field("expected"))
	shown, _ := url.ParseQuery(v.field("shown")) // without it, every field counts as changed
	if err := cmp.Or(badUID, badVersion); err != nil {
		return d, err
	}
	d.current, _ = fold.Definition[proto.JobDefinition](view, v.Project.UID, uid)
	d.job.UID, d.job.Name, d.job.DefinitionEventUID = uid, v.field("name"), expected
	d.job.CreatedAt = cmp.Or(d.current.CreatedAt, view.Now())
	if err := proto.Decode([]byte(v.field("definition")), &d.job.Definition); err != nil {
		return d, invalid("the JSON cannot be read: %v", err)
	}
	mapper := v.fieldMapper(view)
	mapper.savedTrigger = d.current.Definition.Trigger
	d.fieldsChanged, err = mapper.apply(typedFields{v.r.PostForm, shown}, &d.job.Definition)
	return d, err
}

// check finds what the API would refuse, as far as that takes no write.
func (d *draft) check(v *fold.View, project proto.UID) error {
	request := proto.DefinitionRequest[proto.JobDefinition]{Name: d.job.Name, Definition: &d.job.Definition}
	if err := request.Validate(); err != nil {
		return withFieldLabel(err)
	}
	if err := cron.CheckNameIsFree(v, project, &d.job.Document); err != nil {
		return proto.AsError(err).WithHint("choose another name")
	}
	return cron.CheckJob(v, project, d.current.Definition, &d.job.Document)
}

// fieldLabels says what the form calls the parts of a definition.
var fieldLabels = map[string]string{
	"definition.trigger.cron":             "schedule",
	"definition.trigger.timezone":         "time zone",
	"definition.trigger.interval_seconds": "every",
	"definition.trigger.at":               "at",
	"definition.action":                   "what it does",
	"definition.action.command":           "command",
	"definition.action.prompt":            "prompt",
	"definition.action.recipient":         "notifies",
	"definition.runner.target":            "target",
	"definition.runner.retries":           "retries",
	"definition.timeout_seconds":          "timeout",
}

// withFieldLabel has a refusal name the form's field, in place of the path in the JSON that it starts with.
func withFieldLabel(err error) error {
	refusal := *proto.AsError(err)
	path, why, _ := strings.Cut(refusal.Message, ": ")
	if label, isField := fieldLabels[path]; isField {
		refusal.Message = label + ": " + why
	}
	return &refusal
}
