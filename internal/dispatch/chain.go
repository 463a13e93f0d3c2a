package dispatch

import (
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/katacron/katacron/cron"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

// One commit gives a job at most this many triggers, so that a spoke's backlog holds up no other write.
const maxLinksAtOnce = 200

// Chains is the agenda work that triggers each job when the jobs that it comes after have run. A trigger's ID
// follows from the upstream run, so the same run cannot start a job twice. A hub that is recovering does no
// agenda work, and so hears of the triggers that it has lost before it gives new ones.
type Chains struct{}

// All implements agenda.Work.
func (Chains) All(v *fold.View, project proto.UID) iter.Seq[proto.UID] {
	return v.JobsAfter(project, proto.UID{})
}

// MayAdvanceDue implements agenda.Work.
func (Chains) MayAdvanceDue(change fold.Change) bool {
	return change.Type == proto.RunObserved && !change.Job.IsZero()
}

// Affected implements agenda.Work.
func (Chains) Affected(v *fold.View, project, job proto.UID) iter.Seq[proto.UID] {
	return v.JobsAfter(project, job)
}

// Due implements agenda.Work.
func (Chains) Due(v *fold.View, project, uid proto.UID) (time.Time, error) {
	job, _ := fold.Definition[proto.JobDefinition](v, project, uid)
	if len(dueRounds(v, project, &job)) == 0 {
		return time.Time{}, nil
	}
	return v.Now(), nil
}

// Do implements agenda.Work.
func (Chains) Do(tx *fold.Tx, project, uid proto.UID) (int, error) {
	job, _ := fold.Definition[proto.JobDefinition](tx.View, project, uid)
	rounds := dueRounds(tx.View, project, &job)
	// Edits on two daemons can close a cycle that each would have refused. Its jobs would then run without end.
	cycle := cron.CycleOf(tx.View, project, &job)
	for _, runs := range rounds {
		link := linkOf(tx.View, project, &job, runs)
		if cycle != "" {
			link.Unmet = fmt.Sprintf("the jobs form a cycle: %.200s", cycle)
		}
		trigger := proto.Signal{
			JobUID:    uid,
			ID:        proto.ChainKey(link.Last().RunUID),
			Suspended: job.Definition.IsPausedAt(tx.Now()),
			After:     link,
		}
		at := cron.Target{Project: project, UID: uid, Actor: proto.SystemActor}
		if _, err := emitSignal(tx, at, trigger.TriggerType(), &trigger); err != nil {
			return 0, err
		}
	}
	return len(rounds), nil
}

// dueRounds returns the upstream runs of each trigger that a job is owed, oldest first.
func dueRounds(v *fold.View, project proto.UID, job *proto.Job) [][]fold.AwaitedRun {
	after := job.Definition.Trigger.After
	if after == nil || !v.IsActiveOwner(project) {
		return nil
	}
	var runs []fold.AwaitedRun
	for _, upstream := range after.JobUIDs {
		if _, ok := v.LatestAwaitedRun(project, job.UID, upstream); !ok {
			return nil
		}
	}
	for _, upstream := range after.JobUIDs {
		for run := range v.AwaitedRuns(project, job.UID, upstream) {
			runs = append(runs, run)
			if len(after.JobUIDs) == 1 && len(runs) == maxLinksAtOnce {
				break
			}
		}
	}
	rounds := roundsOf(after, runs)
	return rounds[:min(len(rounds), maxLinksAtOnce)]
}

// roundsOf goes through the runs in the order they ended, so that the result is the same however late some arrived.
// A round holds the latest run of each upstream job, and is over once all of those have the wanted outcome.
//
// A round in which all have run and one has the wrong outcome stays open for somebody to run that job again. The next
// run that nobody asked for ends it, unmet. Otherwise yesterday's run of one job would be paired with today's of
// another, and stay a day behind for good. The last run of each round is the one that ended last.
func roundsOf(after *proto.After, runs []fold.AwaitedRun) (rounds [][]fold.AwaitedRun) {
	slices.SortStableFunc(runs, func(a, b fold.AwaitedRun) int { return a.EndedAt.Compare(b.EndedAt) })
	isUnwanted := func(run fold.AwaitedRun) bool { return !after.Accepts(run.Status) }
	var round []fold.AwaitedRun
	for _, run := range runs {
		if len(round) == len(after.JobUIDs) && !run.ByHand {
			rounds, round = append(rounds, round), nil
		}
		round = slices.DeleteFunc(round, func(earlier fold.AwaitedRun) bool { return earlier.Job == run.Job })
		round = append(round, run)
		if len(round) == len(after.JobUIDs) && !slices.ContainsFunc(round, isUnwanted) {
			rounds, round = append(rounds, round), nil
		}
	}
	return rounds
}

func linkOf(v *fold.View, project proto.UID, job *proto.Job, round []fold.AwaitedRun) *proto.ChainLink {
	link := &proto.ChainLink{Settled: true}
	for trigger := range v.PendingTriggers(project, job.UID) {
		if trigger.After != nil {
			link.Settled = false
			break
		}
	}
	for _, awaited := range round {
		run, _ := v.Run(project, awaited.UID)
		run = v.WithNames(project, run)
		link.Runs = append(link.Runs, proto.UpstreamRun{
			JobUID:     awaited.Job,
			JobName:    run.JobName,
			RunUID:     awaited.UID,
			Occurrence: run.OccurrenceKey,
			Status:     awaited.Status,
			EndedAt:    awaited.EndedAt,
		})
		if !job.Definition.Trigger.After.Accepts(awaited.Status) {
			link.Unmet = fmt.Sprintf("it comes after job %.100q, whose run %s %s", run.JobName, run.UID, awaited.Status)
		}
	}
	return link
}

// DescribeChain sets what a job's status says of the jobs that it comes after, and of those that come after it.
func DescribeChain(v *fold.View, project proto.UID, status *proto.JobStatus) {
	nameOf := func(uid proto.UID) string {
		job, _ := fold.Definition[proto.JobDefinition](v, project, uid)
		return job.Name
	}
	for _, upstream := range status.Job.Definition.Trigger.Upstream() {
		latest, _ := v.LatestAwaitedRun(project, status.Job.UID, upstream)
		status.After = append(status.After, proto.UpstreamStatus{
			JobUID: upstream, JobName: nameOf(upstream), RunUID: latest.UID, Status: latest.Status,
		})
	}
	for follower := range v.JobsAfter(project, status.Job.UID) {
		status.Before = append(status.Before, nameOf(follower))
	}
	slices.Sort(status.Before)
}
