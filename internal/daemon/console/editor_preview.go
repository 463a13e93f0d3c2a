package console

import (
	"net/http"
	"net/url"

	"github.com/katacron/katacron/cron"
	"github.com/katacron/katacron/cron/schedule"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

const previewRuns = 5

// draftPreview is what saving a draft would do.
type draftPreview struct {
	// IsBlank says that a new job has yet to be filled in, which is no reason to complain.
	IsBlank bool
	Problem *proto.Error
	// Conflict says who has changed the job since the editor was opened, and Backlog what would be delivered.
	Conflict, Backlog string
	Words             string
	Next              []string
	Paused            bool
	// AsksOnSave says that saving asks about the backlog. Otherwise resuming does.
	AsksOnSave bool
	Changes    []change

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
		out.Conflict = v.describeConflict(view, d.job.UID, d.job.DefinitionEventUID)
	}
	if err := d.check(view, v.Project.UID); err != nil {
		lacksWork := workOf(&definition.Action) == workCommand && definition.Action.Command == ""
		out.Problem, out.IsBlank = proto.AsError(err), d.current.UID.IsZero() && (d.job.Name == "" || lacksWork)
		return out
	}
	out.Words, out.Paused, out.Changes = jobInWords(definition), !definition.Enabled, d.changes()
	if backlog := cron.BacklogOf(view, v.Project.UID, d.job); backlog.Children > 0 {
		out.Backlog = v.describeBacklog("With this definition, the job", backlog)
		out.AsksOnSave = definition.MayStartBacklog()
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
