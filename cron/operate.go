package cron

import (
	"time"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/instant"
	"github.com/katacron/katacron/proto"
)

const statusOccurrences = 5

// Status says when a job is next due, what it has missed, and every reason why
// this daemon is not delivering it.
func Status(v *fold.View, project, uid proto.UID) (proto.JobStatus, error) {
	job, err := Get[proto.JobDefinition](v, project, uid)
	if err != nil {
		return proto.JobStatus{}, err
	}
	s, now := StateOf(v, project, job), v.Now()
	status := proto.JobStatus{Job: job, Native: job.Definition.Native(), Delivering: len(s.Holds) == 0, Holds: s.Holds}
	after := now
	if status.Native && s.Schedule != nil {
		status.Progress = &s.checkpoint.Progress
		status.LastSkipped = s.checkpoint.Skipped
		status.Backlog = s.backlog(now)
		if through := s.checkpoint.Progress.Through; through.After(now) {
			after = through
		}
	}
	status.Next = job.Definition.NextOccurrences(s.Schedule, after, statusOccurrences)
	return status, nil
}

// BacklogOf returns what a native job has missed, and nothing for any other. The job may be given with a definition
// that it does not have yet, to learn what saving that would deliver.
func BacklogOf(v *fold.View, project proto.UID, job proto.Job) proto.Backlog {
	if !job.Definition.Native() {
		return proto.Backlog{}
	}
	s := StateOf(v, project, job)
	if s.Schedule == nil {
		return proto.Backlog{}
	}
	return s.backlog(v.Now())
}

func (s *JobState) backlog(now time.Time) proto.Backlog {
	return s.job.Definition.CountBacklog(s.Schedule, s.Through(), now)
}

func getLive(v *fold.View, at Target) (proto.Job, error) {
	job, err := Get[proto.JobDefinition](v, at.Project, at.UID)
	if err != nil {
		return job, err
	}
	return getExpected[proto.JobDefinition](v, at, job.DefinitionEventUID, false)
}

func nativeState(v *fold.View, project proto.UID, job proto.Job) (*JobState, error) {
	if !job.Definition.Native() {
		return nil, proto.Errorf(proto.CodeValidation,
			"job %s is not native, so the daemon keeps no progress for it", job.UID)
	}
	return StateOf(v, project, job), nil
}

// Repair replaces a native job's progress, with an event that records who did it.
// Even if the progress is moved back, a child that already exists is not made again.
func Repair(tx *fold.Tx, at Target, req proto.RepairRequest) (proto.JobResponse, error) {
	job, err := Get[proto.JobDefinition](tx.View, at.Project, at.UID)
	if err != nil {
		return proto.JobResponse{}, err
	}
	s, err := nativeState(tx.View, at.Project, job)
	if err != nil {
		return proto.JobResponse{}, err
	}
	progress, err := repairedProgress(tx.View, at, s, req.Through)
	if err != nil {
		return proto.JobResponse{}, err
	}
	var backlog proto.Backlog
	// A schedule that cannot be read delivers nothing, and is no reason to refuse the repair.
	if schedule, err := job.Definition.Trigger.Schedule(progress.Anchor); err == nil {
		backlog = job.Definition.CountBacklog(schedule, progress.Through, tx.Now())
	}
	if req.DryRun {
		return proto.JobResponse{Job: job, Backlog: backlog}, nil
	}
	// A broken entry may have lost its generation. The time in milliseconds is higher than any it can have had.
	generation := max(s.checkpoint.Generation+1, tx.Now().UnixMilli())
	err = tx.Emit(fold.Draft{
		Project: at.Project, Issue: s.parent.UID, Type: proto.IssueCheckpointRepaired, Actor: at.Actor,
		Payload: &proto.Checkpoint{JobUID: job.UID, Progress: progress, Generation: generation, Note: req.Note},
	})
	if err == nil && req.DiscardMissed && backlog.Missed > 0 {
		err = discardBacklog(tx, at, job)
	}
	return proto.JobResponse{Job: job, Events: tx.Receipts()}, err
}

// repairedProgress returns the progress that a repair gives a job. through is zero unless the operator chose it.
func repairedProgress(v *fold.View, at Target, s *JobState, through time.Time) (proto.Progress, error) {
	progress := s.checkpoint.Progress
	if _, broken := v.Checkpoint(at.Project, s.parent.UID, at.UID); broken != nil {
		progress = proto.Progress{Version: 1, Anchor: bindingTime(v, at)}
		progress.Through = newestDelivery(v, at, s.parent.UID, progress.Anchor)
	} else if through.IsZero() && !v.IsAhead(progress.Through) {
		return progress, conflict(s.job, "has sound progress, through "+progress.Through.Format(time.RFC3339)).
			WithHint("to move it all the same, say where to with --through")
	}
	if through.After(v.Now()) {
		return progress, proto.Errorf(proto.CodeValidation,
			"through: %s is after the daemon's time, %s; to hold a job, pause it",
			through.Format(time.RFC3339), v.Now().Format(time.RFC3339))
	}
	if !through.IsZero() {
		progress.Through = through.UTC().Truncate(time.Second)
	}
	// A clock that ran ahead may have dated the binding too.
	now := v.Now().Truncate(time.Second)
	progress.Through = instant.Earliest(progress.Through, now)
	if progress.Anchor.After(now) {
		progress.Anchor = progress.Through
	}
	return progress, nil
}

// bindingTime is when the job's first native version was written, which is where bind anchored it.
func bindingTime(v *fold.View, at Target) time.Time {
	for _, event := range fold.Versions[proto.JobDefinition](v, at.Project, at.UID) {
		var version proto.Document[proto.JobDefinition]
		if proto.Decode(event.Payload, &version) == nil && version.Definition.Native() {
			return event.CreatedAt.Truncate(time.Second)
		}
	}
	return time.Time{}
}

// newestDelivery returns the occurrence of the job's newest child, or anchor if it has none. A child's
// UID starts with its occurrence and issues are listed in descending order, so the first match is the newest.
func newestDelivery(v *fold.View, at Target, parent proto.UID, anchor time.Time) time.Time {
	for child := range v.Issues(at.Project, fold.IssueQuery{Open: true, Closed: true, Deleted: true, Parent: parent}) {
		if occurrence, ok := v.OccurrenceOf(at.Project, child); ok && occurrence.JobUID == at.UID {
			return occurrence.ScheduledAt
		}
	}
	return anchor
}
