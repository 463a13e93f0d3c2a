package console

import (
	"bytes"
	"cmp"
	"net/http"
	"strings"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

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
	if request.DiscardMissed, err = v.chooseBacklogOfSave("Save", &d.job, &d.current); err != nil {
		return err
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
			Text:      v.describeConflict(view, d.job.UID, d.job.DefinitionEventUID),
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
