package console

import (
	"cmp"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/katacron/katacron/cron"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/textio"
	"github.com/katacron/katacron/proto"
)

func jobPath(uid proto.UID) string { return "/cron/jobs/" + uid.String() }

// namedJob returns the job that the address names.
func (v *pageRequest) namedJob() (job proto.Job, err error) {
	uid, err := v.uid()
	if err != nil {
		return job, err
	}
	err = v.Store.View(func(view *fold.View) (err error) {
		job, err = cron.Get[proto.JobDefinition](view, v.Project.UID, uid)
		return err
	})
	return job, err
}

// doneWithJob leads to a job's page, with a notice that stays for as long as the job is at this version.
func (v *pageRequest) doneWithJob(job *proto.Job, text string) error {
	return v.done(jobLink(job.UID), text, v.isStillAt(job))
}

func (v *pageRequest) isStillAt(job *proto.Job) condition {
	project, uid, version := v.Project.UID, job.UID, job.DefinitionEventUID
	return func(view *fold.View) bool {
		now, _ := fold.Definition[proto.JobDefinition](view, project, uid)
		return now.DefinitionEventUID == version
	}
}

// lastChangeOf says who made a job's present version and what that did, as in "ops changed it just now (paused)".
func (v *pageRequest) lastChangeOf(view *fold.View, job *proto.Job) string {
	events := fold.Versions[proto.JobDefinition](view, v.Project.UID, job.UID)
	return describeChange(view, cron.VersionAt(events, len(events)-1))
}

// describeConflict tells of the changes to a job after the version that an editor was opened with, newest first.
func (v *pageRequest) describeConflict(view *fold.View, job, opened proto.UID) string {
	const most = 4
	events := fold.Versions[proto.JobDefinition](view, v.Project.UID, job)
	var changes []string
	for i := len(events) - 1; i >= 0 && events[i].UID != opened; i-- {
		if len(changes) == most {
			changes = append(changes, "there were other changes before")
			break
		}
		changes = append(changes, describeChange(view, cron.VersionAt(events, i)))
	}
	return "Since you opened this job, " + joinWithAnd(changes) + "."
}

func describeChange(view *fold.View, version proto.Version) string {
	when := relative(version.CreatedAt.Sub(view.Now()))
	if version.Type == proto.JobUpdated {
		return fmt.Sprintf("%s changed it %s (%s)", version.Author, when, versionInWords(&version))
	}
	return fmt.Sprintf("%s %s it %s", version.Author, versionInWords(&version), when)
}

// alreadyDone answers an action that somebody has been quicker with, who may be the same person with a double click.
func (v *pageRequest) alreadyDone(job *proto.Job, state string) error {
	return v.Store.View(func(view *fold.View) error {
		return v.doneWithJob(job, "It was "+state+" already: "+v.lastChangeOf(view, job)+".")
	})
}

// explainRefusal says who has deleted or changed a job, if that is why the API has refused a request about it.
func (v *pageRequest) explainRefusal(err error, seen *proto.Job) error {
	now, lookupErr := v.namedJob()
	changed := now.Deleted() && !seen.Deleted() || now.DefinitionEventUID != seen.DefinitionEventUID
	if lookupErr != nil || proto.AsError(err).Code != proto.CodeCronConflict || !changed {
		return err
	}
	return v.Store.View(func(view *fold.View) error {
		return proto.Errorf(proto.CodeCronConflict, "nothing was done to the job, since %s", v.lastChangeOf(view, &now))
	})
}

// liveJob is namedJob for an action that a deleted job does not take.
func (v *pageRequest) liveJob() (proto.Job, error) {
	job, err := v.namedJob()
	if err != nil || !job.Deleted() {
		return job, err
	}
	return job, v.explainRefusal(proto.Errorf(proto.CodeCronConflict, "the job is deleted"), new(proto.Job))
}

// secondsIn reads a length of time as people type it. Nothing means zero.
func secondsIn(label, typed string) (int64, error) {
	if typed == "" {
		return 0, nil
	}
	length, err := textio.ParsePeriod(typed)
	if err != nil || length < time.Second || length%time.Second != 0 {
		return 0, invalid("%s: %.40q is not a length of time in whole seconds, such as 90s, 2h or 7d", label, typed)
	}
	return int64(length / time.Second), nil
}

func (v *pageRequest) trigger() error {
	job, err := v.liveJob()
	if err != nil {
		return err
	}
	return v.sendTrigger(&job, proto.TriggerRequest{})
}

func (v *pageRequest) sendTrigger(job *proto.Job, request proto.TriggerRequest) error {
	// The form's ID makes a double click one trigger.
	request.Actor, request.ID = v.Actor, v.field("id")
	var out proto.SignalResponse
	if err := v.post(jobPath(job.UID)+"/trigger", request, &out); err != nil {
		return v.explainRefusal(err, job)
	}
	project, uid, key := v.Project.UID, job.UID, proto.ManualKeyPrefix+out.Signal.ID
	isUnchanged := v.isStillAt(job)
	text := cmp.Or(strings.Replace(out.Detail, "Trigger "+out.Signal.ID, "The trigger", 1), "Triggered.")
	return v.done(jobLink(uid), text, func(view *fold.View) bool {
		return isUnchanged(view) && (out.Signal.Suspended || !view.Handled(project, uid, key))
	})
}

func (v *pageRequest) pause() error {
	job, err := v.liveJob()
	if err != nil {
		return err
	}
	seconds, err := secondsIn("pause for", v.field("for"))
	if err != nil {
		return err
	}
	if seconds, err = v.choosePauseLength(&job, seconds); err != nil {
		return err
	}
	var out proto.JobResponse
	request := proto.PauseRequest{Actor: v.Actor, ForSeconds: seconds}
	if err := v.post(jobPath(job.UID)+"/pause", request, &out); err != nil {
		return v.explainRefusal(err, &job)
	}
	switch until := out.Job.Definition.PausedUntil; {
	case len(out.Events) == 0:
		return v.alreadyDone(&out.Job, "paused")
	case until.IsZero():
		return v.doneWithJob(&out.Job, "Paused. It does not run until it is resumed.")
	default:
		return v.doneWithJob(&out.Job, "Paused until "+v.stamp(until)+".")
	}
}

func (v *pageRequest) resume() error {
	job, err := v.liveJob()
	if err != nil {
		return err
	}
	discard, err := v.chooseBacklog("Resume", job)
	if err != nil {
		return err
	}
	var out proto.JobResponse
	request := proto.ResumeRequest{Actor: v.Actor, DiscardMissed: discard}
	if err := v.post(jobPath(job.UID)+"/resume", request, &out); err != nil {
		return v.explainRefusal(err, &job)
	}
	if len(out.Events) == 0 {
		return v.alreadyDone(&out.Job, "resumed")
	}
	return v.doneWithJob(&out.Job, withBacklog("Resumed", discard))
}

func (v *pageRequest) deleteJob() error {
	job, err := v.namedJob()
	if err != nil {
		return err
	}
	if job.Deleted() {
		return v.alreadyDone(&job, "deleted")
	}
	var downstream []string
	if err := v.Store.View(func(view *fold.View) error {
		for uid := range view.JobsAfter(v.Project.UID, job.UID) {
			downstream = append(downstream, jobLinkOf(view, v.Project.UID, uid).Text)
		}
		return nil
	}); err != nil {
		return err
	}
	consequence := "It starts no more runs. Its history stays, and you can restore it from its page."
	if len(downstream) > 0 {
		consequence += "\nWhat comes after it no longer starts either: " + joinSome(downstream) + "."
	}
	if err := v.confirm("Delete "+job.Name+"?", consequence, "Delete"); err != nil {
		return err
	}
	// The version that was on the page is the one to delete.
	if job.DefinitionEventUID, err = parseUID(v.field("expected")); err != nil {
		return err
	}
	var out proto.JobResponse
	request := proto.LifecycleRequest{Actor: v.Actor, ExpectedEventUID: job.DefinitionEventUID}
	if err := v.call(http.MethodDelete, v.inProject(jobPath(job.UID)), request, &out); err != nil {
		return v.explainRefusal(err, &job)
	}
	return v.doneWithJob(&out.Job, "Deleted.")
}

func (v *pageRequest) restoreJob() error {
	job, err := v.namedJob()
	if err != nil {
		return err
	}
	if !job.Deleted() {
		return v.alreadyDone(&job, "restored")
	}
	request := proto.LifecycleRequest{Actor: v.Actor, ExpectedEventUID: job.DefinitionEventUID, UniqueName: true}
	if request.DiscardMissed, err = v.chooseBacklogOfSave("Restore", &job, new(proto.Job)); err != nil {
		return err
	}
	var out proto.JobResponse
	if err := v.post(jobPath(job.UID)+"/restore", request, &out); err != nil {
		return v.explainRefusal(err, &job)
	}
	return v.doneWithJob(&out.Job, withBacklog("Restored", request.DiscardMissed))
}
