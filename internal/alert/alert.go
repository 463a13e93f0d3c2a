// Package alert turns the health of jobs into alerts, on the daemon that owns their project.
//
// It keeps no state. What is wrong comes from package health, and what has been said is in the
// alerts, which are ordinary issues. So a restart or a restore repeats no alert and loses none.
package alert

import (
	"cmp"
	"iter"
	"slices"
	"time"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/agenda"
	"github.com/katacron/katacron/internal/alert/health"
	"github.com/katacron/katacron/proto"
)

const (
	// Runs that arrive within this time are judged together.
	batchTime = 250 * time.Millisecond
	// After its start, the daemon gives spokes and runners this long to come back.
	settleTime = 30 * time.Second
	// An open alert is looked at this often, since a spoke's revocation or a lease's end is no event of its job.
	recheckEvery = 15 * time.Second
	// Judging a job takes about as long as writing this many events.
	reviewCost = 20
)

// Alerts keeps each watched job's alerts in line with its health.
type Alerts struct {
	Rule health.Rule
	// Started is when the daemon begins to watch: at its start, or when the hold on its scheduled work ends.
	Started time.Time
}

// Kind returns the agenda work, whose tasks are jobs.
func (a Alerts) Kind() agenda.Kind {
	return agenda.Kind{Name: "alerts", Work: a, Batch: batchTime}
}

// All implements agenda.Work.
func (Alerts) All(v *fold.View, project proto.UID) iter.Seq[proto.UID] { return v.JobUIDs(project) }

// MayAdvanceDue implements agenda.Work.
func (Alerts) MayAdvanceDue(change fold.Change) bool {
	return !change.Job.IsZero() && change.Type != proto.IssueCheckpointed
}

// Affected implements agenda.Work.
func (Alerts) Affected(_ *fold.View, _, job proto.UID) iter.Seq[proto.UID] {
	return slices.Values([]proto.UID{job})
}

// Due implements agenda.Work.
func (a Alerts) Due(v *fold.View, project, job proto.UID) (time.Time, error) {
	r := a.review(v, project, job)
	if len(r.toRaise)+len(r.toResolve) > 0 {
		return v.Now(), nil
	}
	return r.recheckAt, nil
}

// Do implements agenda.Work.
func (a Alerts) Do(tx *fold.Tx, project, job proto.UID) (int, error) {
	r := a.review(tx.View, project, job)
	for _, issue := range r.toResolve {
		if err := resolve(tx, project, issue, r.whyResolved); err != nil {
			return 0, err
		}
	}
	for _, w := range r.toRaise {
		if err := raise(tx, project, w.id, r.messageFor(w)); err != nil {
			return 0, err
		}
	}
	return reviewCost, nil
}

// Watches returns what a job's monitor knows, or nothing if this daemon keeps no monitor for it.
func (a Alerts) Watches(v *fold.View, project proto.UID, job *proto.Job) []proto.Watch {
	if job.Definition.Monitor == nil {
		return nil
	}
	var all []proto.Watch
	for _, w := range a.review(v, project, job.UID).watches {
		shown := proto.Watch{JobUID: job.UID, Actor: w.scope, Retired: true}
		for _, f := range w.findings {
			if start := f.Status.LastRun().StartedAt; start.After(shown.LastEvidenceAt) {
				shown.LastEvidenceAt = start
			}
			shown.Failures = max(shown.Failures, int(f.Status.Failures))
			shown.Retired = shown.Retired && f.Retired
		}
		if w.raised {
			shown.Cause = proto.AlertCause(w.problem.State)
			shown.Detail = w.problem.Detail
			shown.Since = w.problem.Since
			shown.IssueUID = w.issue.UID
		}
		all = append(all, shown)
	}
	slices.SortFunc(all, func(x, y proto.Watch) int { return cmp.Compare(x.Actor, y.Actor) })
	return all
}

// Retire ends what is expected of a machine, or of all an actor's machines, until it reports again.
func Retire(tx *fold.Tx, project, job proto.UID, actor, retiree string) (proto.SignalResponse, error) {
	if !tx.Binding(project).Owns() {
		err := proto.Errorf(proto.CodeFederatedReadOnly, "only the daemon that owns a project watches its jobs")
		return proto.SignalResponse{}, err.WithHint("make this change on the hub")
	}
	found, _ := fold.Definition[proto.JobDefinition](tx.View, project, job)
	named := func(s fold.Status) bool { return slices.Contains(health.NamesOf(s.Machine), retiree) }
	takesTurns := found.Definition.Placement() == proto.PlaceOne
	if retiree == "" || takesTurns || !slices.ContainsFunc(tx.Statuses(project, job), named) {
		err := proto.Errorf(proto.CodeNotFound, "this job expects no runs of a machine or actor named %.80q", retiree)
		return proto.SignalResponse{}, err.WithHint("`kata cron job status` lists its machines")
	}
	s := proto.Signal{JobUID: job, Retiree: retiree, CreatedAt: tx.Now()}
	s.UID = s.Identify()
	err := tx.Emit(fold.Draft{Project: project, Type: proto.JobActorRetired, Actor: actor, Payload: &s})
	return proto.SignalResponse{Signal: s, Events: tx.Receipts()}, err
}
