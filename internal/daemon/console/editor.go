package console

import (
	"cmp"
	"net/http"
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/katacron/katacron/cron"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/jsondiff"
	"github.com/katacron/katacron/proto"
)

const previewRuns = 5

type jobRequest = proto.DefinitionRequest[proto.JobDefinition]

// draft is the editor's form. A plain cron trigger has fields of its own, and is left out of Definition.
type draft struct {
	UID, Expected                    string
	Name, Cron, Timezone, Definition string
	// Refusal is why it was not saved.
	Refusal string
	Preview draftPreview
}

// draftPreview is what saving a draft would do.
type draftPreview struct {
	Problem *proto.Error
	Words   string
	Next    []string
	Paused  bool
	Changes []proto.FieldChange
}

func newDraft(job *proto.Job) (draft, error) {
	d := draft{UID: job.UID.String(), Name: job.Name}
	if !job.DefinitionEventUID.IsZero() {
		d.Expected = job.DefinitionEventUID.String()
	}
	var members map[string]jsontext.Value
	data, err := proto.Encode(job.Definition)
	if err = cmp.Or(err, proto.Decode(data, &members)); err != nil {
		return d, err
	}
	if t := job.Definition.Trigger; t.Kind == proto.TriggerCron && t.DST == "" {
		d.Cron, d.Timezone = t.Cron, t.Timezone
		delete(members, "trigger")
	}
	text, err := proto.Encode(members)
	err = cmp.Or(err, (*jsontext.Value)(&text).Indent(jsontext.WithIndent("  ")))
	d.Definition = string(text)
	return d, err
}

func (v *pageRequest) postedDraft() draft {
	field := v.r.PostFormValue
	return draft{
		UID:        field("uid"),
		Expected:   field("expected"),
		Name:       field("name"),
		Definition: field("definition"),
		Cron:       strings.TrimSpace(field("cron")),
		Timezone:   strings.TrimSpace(field("timezone")),
	}
}

func (d *draft) request() (uid proto.UID, req jobRequest, err error) {
	req = jobRequest{Name: d.Name, Definition: new(proto.JobDefinition)}
	uid, badUID := proto.ParseUID(d.UID)
	req.ExpectedEventUID, err = optionalUID(d.Expected)
	if err = cmp.Or(badUID, err, proto.Decode([]byte(d.Definition), req.Definition)); err != nil {
		return uid, req, err
	}
	switch trigger := &req.Definition.Trigger; {
	case *trigger == proto.Trigger{}:
		*trigger = proto.Trigger{Kind: proto.TriggerCron, Cron: d.Cron, Timezone: d.Timezone}
	case d.Cron != "" || d.Timezone != "":
		return uid, req, proto.Errorf(proto.CodeValidation,
			`the definition has a "trigger"; remove it, or empty the schedule and the time zone`)
	}
	return uid, req, req.Validate()
}

func (v *pageRequest) previewOf(d *draft) (out draftPreview) {
	uid, req, err := d.request()
	var current proto.Job
	if err == nil {
		err = v.Store.View(func(view *fold.View) error {
			current, _ = fold.Definition[proto.JobDefinition](view, v.Project.UID, uid)
			if workflow := req.Definition.Action.WorkflowUID; !workflow.IsZero() {
				w, ok := fold.Definition[proto.WorkflowDefinition](view, v.Project.UID, workflow)
				if !ok || w.Deleted() {
					return proto.Errorf(proto.CodeValidation,
						"definition.action.workflow_uid: this project has no live workflow %s", workflow)
				}
			}
			return nil
		})
	}
	if err != nil {
		return draftPreview{Problem: proto.AsError(err)}
	}
	trigger, now, zone := req.Definition.Trigger, v.Store.Now(), v.zone
	out.Words = inWords(trigger)
	out.Paused = !req.Definition.Enabled
	anchor := now
	if !current.UID.IsZero() {
		anchor = current.CreatedAt
		before, after := canonical(current.Name, &current.Definition), canonical(req.Name, req.Definition)
		out.Changes = jsondiff.Changes(before, after)
	}
	occurrences, _ := trigger.Schedule(anchor) // it has been validated
	if trigger.Kind == proto.TriggerCron {
		if own, err := time.LoadLocation(occurrences.Timezone()); err == nil {
			zone = own
		}
	}
	for _, at := range req.Definition.NextOccurrences(occurrences, now, previewRuns) {
		out.Next = append(out.Next, at.In(zone).Format("Mon 2 Jan 2006 15:04:05 MST")+", "+relative(at.Sub(now)))
	}
	return out
}

func canonical(name string, d *proto.JobDefinition) []byte {
	data, _ := proto.Encode(jobRequest{Name: name, Definition: d}) // it was read from JSON
	data, _ = proto.Canonical(data)
	return data
}

func (v *pageRequest) editor() error {
	if !v.CanWrite {
		return proto.Errorf(proto.CodeForbidden,
			"editing needs the write role, and this session's token has %s", v.Role)
	}
	uid, err := optionalUID(v.query("job"))
	if err != nil {
		return err
	}
	var job proto.Job
	if uid.IsZero() {
		job.UID = proto.NewUID(v.Store.Now())
		job.Name = "new-job"
		job.Definition = proto.JobDefinition{
			Version: 1,
			Kind:    "job",
			Enabled: true,
			Overlap: proto.OverlapForbid,
			Catchup: "skip",
			Trigger: proto.Trigger{Kind: proto.TriggerCron, Cron: "0 3 * * *", Timezone: v.zone.String()},
			Action:  proto.Action{Kind: proto.ActionExecute, Command: "echo hello"},
			Issue:   &proto.IssuePolicy{Kind: proto.IssueOnFailure},
		}
	} else if job, err = v.findJob(uid); err != nil {
		return err
	}
	d, err := newDraft(&job)
	if err != nil {
		return err
	}
	return v.showEditor(http.StatusOK, &d)
}

func (v *pageRequest) findJob(uid proto.UID) (job proto.Job, err error) {
	err = v.Store.View(func(view *fold.View) (err error) {
		job, err = cron.Get[proto.JobDefinition](view, v.Project.UID, uid)
		return err
	})
	return job, err
}

func (v *pageRequest) showEditor(status int, d *draft) error {
	v.Section = "jobs"
	v.Static = true
	d.Preview = v.previewOf(d)
	return v.page(status, "editor", "Edit "+d.Name, d)
}

func (v *pageRequest) preview() error {
	v.render(v.w, http.StatusOK, "verdict", v.previewOf(new(v.postedDraft())))
	return nil
}

// save answers a refusal with the editor again, so that nothing typed is lost.
func (v *pageRequest) save() error {
	d := v.postedDraft()
	uid, req, err := d.request()
	req.Actor = v.Actor
	if err == nil {
		err = v.call(http.MethodPut, v.inProject("/cron/jobs/"+uid.String()), req, nil)
	}
	if err == nil {
		redirect(v.w, v.Base+"jobs/"+uid.String()+"?done=save")
		return nil
	}
	refusal := proto.AsError(err)
	d.Refusal = refusal.Message
	job, err := v.findJob(uid)
	editedMeanwhile := err == nil && !job.Deleted() && job.DefinitionEventUID != req.ExpectedEventUID
	if refusal.Code == proto.CodeCronConflict && editedMeanwhile {
		d.Expected = job.DefinitionEventUID.String()
		d.Refusal = "the job was changed while you edited it. " +
			"The preview now compares your text with that version, which saving again replaces."
	}
	return v.showEditor(refusal.Code.Status(), &d)
}
