package console

import (
	"cmp"
	"net/url"

	"github.com/katacron/katacron/cron"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/jobfile"
	"github.com/katacron/katacron/proto"
)

type editorPage struct {
	UID      proto.UID
	Name     string
	Expected string
	// GoingBack is the time of the earlier version that the form was filled from, if it was.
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
		p.Fields = v.fieldMapper(view).fieldsOf(&d.job.Definition)
		p.Workflows, _ = liveWorkflows(view, v.Project.UID)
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
	title := "Edit " + p.Name
	if uid.IsZero() {
		title = "New job"
	}
	return v.show("editor", title, &p)
}

func (v *pageRequest) checkMayEdit(job *proto.Job) error {
	switch {
	case v.can.withJob(job).EditJobs:
		return nil
	case v.can.OnSpoke:
		return proto.Errorf(proto.CodeForbidden, "this spoke, or your token, may not make this change").
			WithHint("make it on the hub, with a token that has the write role")
	case !v.Project.ArchivedAt.IsZero():
		return proto.Errorf(proto.CodeProjectArchived, "the jobs of an archived project cannot be edited")
	default:
		return proto.Errorf(proto.CodeForbidden, "editing needs the write role, and your token has %s", v.Role)
	}
}

// startDraft returns a new job, a job as it is, or a job with the name and definition of an earlier version.
func (v *pageRequest) startDraft(view *fold.View, uid, earlier proto.UID) (d draft, err error) {
	if uid.IsZero() {
		d.job.UID, d.job.CreatedAt = proto.NewUID(view.Now()), view.Now()
		d.job.Definition = *jobfile.NewJob()
		d.job.Definition.Trigger = proto.Trigger{Kind: proto.TriggerCron, Cron: "0 3 * * *", Timezone: v.zone.String()}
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
