package cron

import (
	"cmp"
	"fmt"
	"time"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/jsondiff"
	"github.com/katacron/katacron/proto"
)

// Revert makes a project's jobs and workflows what they were at an instant, by new versions. If one of them cannot be
// reverted, it returns an error. A dry run writes like any other, so its caller must not commit.
//
// It needs no check that a spoke is shut out: a project goes on requiring the features of every version it has held.
func Revert(tx *fold.Tx, project proto.Project, actor string, req proto.RevertRequest) (proto.RevertResponse, error) {
	req.To = req.To.UTC()
	if err := cmp.Or(req.Validate(), checkRevertInstant(tx.View, &project, req.To)); err != nil {
		return proto.RevertResponse{}, err
	}
	plan, err := planRevert(tx.View, project.UID, &req)
	if err != nil {
		return proto.RevertResponse{}, err
	}
	r := &reverter{tx: tx, project: project.UID, actor: actor, req: &req, plan: plan}
	if err := r.writeAll(); err != nil {
		return proto.RevertResponse{}, err
	}
	out := proto.RevertResponse{To: req.To, DryRun: req.DryRun, Results: r.results}
	out.Late = append(lateVersions(plan.jobs, req.To), lateVersions(plan.workflows, req.To)...)
	if len(out.Results) > 0 && !req.DryRun {
		out.UndoTo = tx.Now().Add(-time.Millisecond)
	}
	return out, nil
}

func checkRevertInstant(v *fold.View, project *proto.Project, to time.Time) error {
	switch created := v.ProjectWrittenAt(project.UID); {
	case to.After(v.Now()):
		return proto.Errorf(proto.CodeValidation, "to: %s is after the daemon's time, %s",
			to.Format(time.RFC3339Nano), v.Now().Format(time.RFC3339Nano))
	case to.Before(created):
		return proto.Errorf(proto.CodeValidation, "to: %s is before the project %s was created, at %s",
			to.Format(time.RFC3339Nano), project.Name, created.Format(time.RFC3339Nano))
	default:
		return nil
	}
}

// cannotRevert gives an error the name of the job or workflow that it is about.
func cannotRevert(ref proto.DefinitionRef, cause error) error {
	e := *proto.AsError(cause)
	e.Message = fmt.Sprintf("nothing was reverted, because of the %s %q (%s): %s",
		ref.Kind, ref.Name, ref.UID, e.Message)
	e.Hint = cmp.Or(e.Hint, "put that right first, or select the other jobs with --job")
	return e.WithData("refused", ref)
}

type reverter struct {
	tx      *fold.Tx
	project proto.UID
	actor   string
	req     *proto.RevertRequest
	plan    *revertPlan
	results []proto.RevertChange
}

// writeAll writes in an order in which no live job ever names a deleted workflow, also on a spoke that has
// pulled only some of the events.
func (r *reverter) writeAll() error {
	var unused []*reversion[proto.WorkflowDefinition]
	for _, workflow := range r.plan.workflows {
		if workflow.after() == nil {
			unused = append(unused, workflow)
		} else if err := revertOne(r, workflow, r.addOtherJobs); err != nil {
			return err
		}
	}
	for _, job := range r.plan.jobs {
		addBacklog := func(change *proto.RevertChange) error { return r.addBacklog(change, &job.now) }
		if err := revertOne(r, job, addBacklog); err != nil {
			return err
		}
	}
	for _, workflow := range unused {
		if err := revertOne(r, workflow, r.addOtherJobs); err != nil {
			return err
		}
	}
	return r.checkChains()
}

// checkChains comes last, since a revert of several jobs may pass through a state in which a chain is broken.
func (r *reverter) checkChains() error {
	for _, change := range r.results {
		if job, isJob := fold.Definition[proto.JobDefinition](r.tx.View, r.project, change.UID); isJob {
			if err := checkChain(r.tx.View, r.project, &job); err != nil {
				return cannotRevert(change.DefinitionRef, err)
			}
		}
	}
	return nil
}

// revertOne writes one job or workflow if it must change. addEffects then completes its result.
func revertOne[D proto.Definition](r *reverter, one *reversion[D], addEffects func(*proto.RevertChange) error) error {
	change := proto.RevertChange{DefinitionRef: one.ref(), Action: one.action()}
	if change.Action == "" {
		return nil
	}
	kind, next := lifecycleOf[D](), one.now
	event := map[proto.RevertAction]proto.EventType{
		proto.RevertRestored: kind.restored, proto.RevertUpdated: kind.updated, proto.RevertDeleted: kind.deleted,
	}[change.Action]
	if after := one.after(); after == nil {
		next.DeletedAt = r.tx.Now()
	} else {
		next.Name, next.Definition, next.DeletedAt = after.Name, after.Definition, time.Time{}
		change.Changes = jsondiff.Changes(contentOf(&one.now), contentOf(&next))
	}
	_, err := writeVersion(r.tx, r.target(next.UID), event, &one.now, next)
	if err == nil {
		err = addEffects(&change)
	}
	if err != nil {
		return cannotRevert(change.DefinitionRef, err)
	}
	r.results = append(r.results, change)
	return nil
}

func (r *reverter) target(uid proto.UID) Target {
	return Target{Project: r.project, UID: uid, Actor: r.actor}
}

func (r *reverter) addOtherJobs(change *proto.RevertChange) error {
	for _, job := range r.plan.users[change.UID] {
		if !job.selected {
			change.OtherJobs = append(change.OtherJobs, job.ref())
		}
	}
	return nil
}

// addBacklog says what a job that has just been written will catch up, and discards that if it was asked to.
// A runner catches up no occurrence of a schedule from before a job was restored, resumed or given that schedule.
func (r *reverter) addBacklog(change *proto.RevertChange, before *proto.Document[proto.JobDefinition]) error {
	job, err := Get[proto.JobDefinition](r.tx.View, r.project, change.UID)
	if err != nil || job.Deleted() || !job.Definition.Enabled {
		return err
	}
	if !job.Definition.Native() {
		change.Overdue = r.overdue(before, &job.Document)
		if before.Deleted() && job.Definition.Placement() == proto.PlaceOne {
			for range r.tx.PendingTriggers(r.project, job.UID) {
				change.PendingTriggers++
			}
		}
		return nil
	}
	change.Backlog = BacklogOf(r.tx.View, r.project, job)
	if r.req.DiscardMissed && change.Backlog.Missed > 0 {
		_, err = Resume(r.tx, r.target(job.UID), true)
	}
	return err
}

// overdue returns a one-shot's occurrence if the revert has brought it back too late.
func (r *reverter) overdue(before, job *proto.Document[proto.JobDefinition]) *proto.OverdueOccurrence {
	trigger := job.Definition.Trigger
	wasOff := before.Deleted() || !before.Definition.Enabled
	if trigger.Kind != proto.TriggerOnce || trigger.At.After(r.tx.Now()) ||
		!wasOff && before.Definition.Trigger.At.Equal(trigger.At) ||
		r.tx.Handled(r.project, job.UID, trigger.KeyAt(trigger.At)) {
		return nil
	}
	return &proto.OverdueOccurrence{At: trigger.At.UTC(), Skipped: wasOff}
}

// lateVersions returns the versions that the revert goes by, and that this daemon did not have at the instant.
// If their author's clock was behind, they may be the very edits that were to be undone.
func lateVersions[D proto.Definition](all []*reversion[D], to time.Time) (late []proto.LateVersion) {
	for _, r := range all {
		if r.selected && r.existed && r.then.ReceivedAt.After(to) {
			version := proto.LateVersion{DefinitionRef: r.ref(), WrittenAt: r.then.WrittenAt}
			version.ReceivedAt = r.then.ReceivedAt
			late = append(late, version)
		}
	}
	return late
}
