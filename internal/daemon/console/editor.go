package console

import (
	"bytes"
	"cmp"
	"net/http"
	"net/url"
	"strings"

	"github.com/katacron/katacron/cron"
	"github.com/katacron/katacron/cron/schedule"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/jobfile"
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
	d.fieldsChanged, err = v.fieldMapper(view).apply(typedFields{v.r.PostForm, shown}, &d.job.Definition)
	return d, err
}

// check finds what the API would refuse, as far as that takes no write.
func (d *draft) check(v *fold.View, project proto.UID) error {
	request := proto.DefinitionRequest[proto.JobDefinition]{Name: d.job.Name, Definition: &d.job.Definition}
	if err := request.Validate(); err != nil {
		return err
	}
	return cmp.Or(
		cron.CheckNameIsFree(v, project, &d.job.Document),
		cron.CheckJob(v, project, d.current.Definition, &d.job.Document),
	)
}

type editorPage struct {
	UID      proto.UID
	Name     string
	Expected string
	// GoingBack is the number of the earlier version that the form was filled from, if it was.
	GoingBack  string
	Definition string
	Fields     url.Values
	Workflows  []link
	Preview    draftPreview
}

func (v *pageRequest) editor() error {
	uid, err := optionalUID(v.query("job"))
	earlier, badVersion := optionalUID(v.query("version"))
	if err := cmp.Or(err, badVersion); err != nil {
		return err
	}
	var p editorPage
	if err := v.Store.View(func(view *fold.View) error {
		d, err := v.startDraft(view, uid, earlier)
		if err = cmp.Or(err, v.checkMayEdit(&d.current)); err != nil {
			return err
		}
		p = editorPage{UID: d.job.UID, Name: d.job.Name, Definition: definitionText(&d.job.Definition)}
		p.Fields, p.Workflows = v.fieldMapper(view).fieldsOf(&d.job.Definition), liveWorkflows(view, v.Project.UID)
		p.Preview = v.previewOf(view, &d)
		if !uid.IsZero() {
			p.Expected = d.job.DefinitionEventUID.String()
		}
		if !earlier.IsZero() {
			p.GoingBack = v.stamp(earlier.Time())
		}
		return nil
	}); err != nil {
		return err
	}
	v.Section, v.Static = "jobs", true
	return v.show("editor", "Edit "+p.Name, &p)
}

func (v *pageRequest) checkMayEdit(job *proto.Job) error {
	switch {
	case v.can.withJob(job).EditJobs:
		return nil
	case v.can.OnSpoke:
		return proto.Errorf(proto.CodeForbidden, "this spoke, or this session's token, may not make this change").
			WithHint("make it on the hub, with a token that has the write role")
	case !v.Project.ArchivedAt.IsZero():
		return proto.Errorf(proto.CodeProjectArchived, "the jobs of an archived project cannot be edited")
	default:
		return proto.Errorf(proto.CodeForbidden, "editing needs the write role, and this session's token has %s", v.Role)
	}
}

// startDraft returns a new job, a job as it is, or a job with the name and definition of an earlier version.
func (v *pageRequest) startDraft(view *fold.View, uid, earlier proto.UID) (d draft, err error) {
	if uid.IsZero() {
		d.job.UID, d.job.Name, d.job.CreatedAt = proto.NewUID(view.Now()), "new-job", view.Now()
		d.job.Definition = *jobfile.NewJob()
		d.job.Definition.Trigger = proto.Trigger{Kind: proto.TriggerCron, Cron: "0 3 * * *", Timezone: v.zone.String()}
		d.job.Definition.Action.Command = "echo hello"
		return d, nil
	}
	if d.current, err = cron.Get[proto.JobDefinition](view, v.Project.UID, uid); err != nil {
		return d, err
	}
	if d.current.Deleted() {
		return d, v.errDeleted(view, &d.current)
	}
	d.job = d.current
	if earlier.IsZero() {
		return d, nil
	}
	then, found := fold.DefinitionAt[proto.JobDefinition](view, v.Project.UID, uid, earlier)
	if !found {
		return d, proto.Errorf(proto.CodeNotFound, "the job has no version %s", earlier)
	}
	// To go back to an old command is no reason to start a job that is paused, or to pause one that runs.
	now := &d.current.Definition
	d.job.Name, d.job.Definition = then.Name, then.Definition
	d.job.Definition.Enabled, d.job.Definition.PausedUntil = now.Enabled, now.PausedUntil
	return d, nil
}

func (v *pageRequest) errDeleted(view *fold.View, job *proto.Job) error {
	return proto.Errorf(proto.CodeCronConflict, "the job is deleted: %s", v.lastChangeOf(view, job)).
		WithHint("restore it from its page first")
}

const previewRuns = 5

// draftPreview is what saving a draft would do.
type draftPreview struct {
	Problem *proto.Error
	// Conflict says who has changed the job since the editor was opened, and Backlog what would be delivered.
	Conflict, Backlog string
	Words             string
	Next              []string
	Paused            bool
	Changes           []change

	// Fields is what the form's fields should show, and Definition its JSON if a field has changed that.
	Fields     url.Values
	Definition string
}

func (v *pageRequest) previewOf(view *fold.View, d *draft) (out draftPreview) {
	definition := &d.job.Definition
	out.Fields = v.fieldMapper(view).fieldsOf(definition)
	if d.fieldsChanged {
		out.Definition = definitionText(definition)
	}
	if d.isOutdated() && !d.current.UID.IsZero() {
		out.Conflict = "Since you opened this job, " + v.lastChangeOf(view, &d.current) + "."
	}
	if err := d.check(view, v.Project.UID); err != nil {
		out.Problem = proto.AsError(err)
		return out
	}
	out.Words, out.Paused, out.Changes = jobInWords(definition), !definition.Enabled, d.changes()
	if backlog := cron.BacklogOf(view, v.Project.UID, d.job); backlog.Children > 0 {
		out.Backlog = v.describeBacklog("With this definition, the job", backlog)
	}
	occurrences, zone := cron.StateOf(view, v.Project.UID, d.job).Schedule, v.zone
	if occurrences == nil {
		occurrences, _ = definition.Trigger.Schedule(d.job.CreatedAt) // it has been validated
	}
	if definition.Trigger.Kind == proto.TriggerCron {
		if own, err := schedule.Zone(occurrences.Timezone()); err == nil {
			zone = own
		}
	}
	for _, at := range definition.NextOccurrences(occurrences, view.Now(), previewRuns) {
		out.Next = append(out.Next, at.In(zone).Format("Mon 2 Jan 2006 15:04:05 MST")+", "+relative(at.Sub(view.Now())))
	}
	return out
}

func (v *pageRequest) preview() error {
	var out draftPreview
	if err := v.Store.View(func(view *fold.View) error {
		if d, err := v.postedDraft(view); err != nil {
			out.Problem = proto.AsError(err)
		} else {
			out = v.previewOf(view, &d)
		}
		return nil
	}); err != nil {
		return err
	}
	v.render(v.w, http.StatusOK, "verdict", &out)
	return nil
}

func (v *pageRequest) save() error {
	d, isSaved, err := v.checkedDraft()
	if err != nil {
		return notSaved(err)
	}
	if isSaved {
		return v.doneWithJob(&d.current, "The job has this definition already, so nothing was changed.")
	}
	request := proto.DefinitionRequest[proto.JobDefinition]{
		Actor:            v.Actor,
		Name:             d.job.Name,
		Definition:       &d.job.Definition,
		ExpectedEventUID: d.job.DefinitionEventUID,
		UniqueName:       true,
	}
	if d.job.Definition.Enabled {
		if request.DiscardMissed, err = v.chooseBacklog("Save", d.job); err != nil {
			return err
		}
	}
	var out proto.JobResponse
	if refusal := v.call(http.MethodPut, v.inProject(jobPath(d.job.UID)), request, &out); refusal != nil {
		// Somebody may have been quicker just now, and that may be this same form, sent twice.
		if d, isSaved, err = v.checkedDraft(); isSaved {
			return v.doneWithJob(&d.current, "Saved.")
		}
		return notSaved(cmp.Or(err, refusal))
	}
	return v.doneWithJob(&out.Job, withBacklog("Saved", request.DiscardMissed)+describeAim(&out))
}

// checkedDraft returns the posted draft, and whether the job is like that already.
func (v *pageRequest) checkedDraft() (d draft, isSaved bool, err error) {
	err = v.Store.View(func(view *fold.View) (err error) {
		if d, err = v.postedDraft(view); err != nil {
			return err
		}
		exists := !d.current.UID.IsZero()
		switch {
		case !v.can.EditJobs:
			return v.checkMayEdit(&d.current)
		case d.current.Deleted():
			return v.errDeleted(view, &d.current)
		case exists && bytes.Equal(contentOf(&d.current), contentOf(&d.job)):
			isSaved = true
			return nil
		}
		if err := d.check(view, v.Project.UID); err != nil || !exists || !d.isOutdated() {
			return err
		}
		replace := choice{Label: "Replace that version", Name: "expected", Value: d.current.DefinitionEventUID.String()}
		replace.IsDangerous = true
		return &answer{
			Title:     "Not saved",
			Text:      "Since you opened this job, " + v.lastChangeOf(view, &d.current) + ".",
			Hint:      "To replace that version with yours would make these changes:",
			IsRefusal: true,
			Changes:   d.changes(),
			Choices:   []choice{replace},
			status:    http.StatusConflict,
		}
	})
	return d, isSaved, err
}

func notSaved(err error) error {
	if asked, isAnswer := err.(*answer); isAnswer { //nolint:errorlint // an answer is never wrapped
		return asked
	}
	e := proto.AsError(err)
	if isSignedOut(e) {
		return e
	}
	refusal := refusalOf(e)
	refusal.Title, refusal.status = "Not saved", e.Code.Status()
	return refusal
}

// describeAim warns of a target that is probably mistyped.
func describeAim(saved *proto.JobResponse) string {
	switch {
	case len(saved.UnknownTags) > 0:
		return " No machine has a tag named " + strings.Join(saved.UnknownTags, " or ") + "."
	case saved.MatchingMachines != nil && *saved.MatchingMachines == 0:
		return " No machine matches its target."
	default:
		return ""
	}
}
