package cron

import (
	"cmp"
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/textio"
	"github.com/katacron/katacron/proto"
)

// PauseFor switches a job off for as long as a valid request says: with an empty one, until it is resumed. Pausing a
// job that is already paused so emits nothing.
func PauseFor(tx *fold.Tx, at Target, req *proto.PauseRequest) (proto.Job, error) {
	until, err := endOfPause(tx.Now(), req)
	if err != nil {
		return proto.Job{}, err
	}
	return setEnabled(tx, at, false, until)
}

// endOfPause returns zero for a pause that does not end by itself.
func endOfPause(now time.Time, req *proto.PauseRequest) (time.Time, error) {
	switch {
	case req.ForSeconds != 0:
		// The end is shown in whole seconds, and an occurrence at the second that is shown must run.
		return now.Add(time.Duration(req.ForSeconds+1)*time.Second - time.Nanosecond).Truncate(time.Second), nil
	case !req.Until.IsZero() && !req.Until.After(now):
		return time.Time{}, proto.Errorf(proto.CodeValidation, "until: %s has passed; the daemon's time is %s",
			req.Until.Format(time.RFC3339), now.Format(time.RFC3339))
	default:
		return req.Until.UTC(), nil
	}
}

// Resume switches a job on. With discardMissed, a native job first skips the occurrences that it has missed.
func Resume(tx *fold.Tx, at Target, discardMissed bool) (proto.Job, error) {
	job, err := getLive(tx.View, at)
	if err != nil {
		return job, err
	}
	if discardMissed {
		if err := discardBacklog(tx, at, job); err != nil {
			return job, err
		}
	}
	return setEnabled(tx, at, true, time.Time{})
}

// DiscardBacklogs skips what the native jobs of a parent have missed or, if parent is zero, those of the whole
// project. It resumes nothing, and leaves alone a job that is deleted, paused or broken.
//
// A pause whose end has passed does not count: the job is about to be resumed, and would then deliver its backlog.
func DiscardBacklogs(tx *fold.Tx, project, parent proto.UID, actor string) error {
	for _, uid := range slices.Collect(tx.NativeJobs(project, parent)) {
		job, err := Get[proto.JobDefinition](tx.View, project, uid)
		if err != nil {
			return err
		}
		if job.Deleted() || job.Definition.IsPausedAt(tx.Now()) || StateOf(tx.View, project, job).broken != nil {
			continue
		}
		if err := discardBacklog(tx, Target{Project: project, UID: uid, Actor: actor}, job); err != nil {
			return err
		}
	}
	return nil
}

// discardBacklog skips the occurrences that a native job has missed.
func discardBacklog(tx *fold.Tx, at Target, job proto.Job) error {
	s, err := nativeState(tx.View, at.Project, job)
	if err != nil {
		return err
	}
	if s.broken != nil {
		return conflict(job, "has no backlog to discard: "+s.Holds[len(s.Holds)-1].Message)
	}
	if skip := s.skipped(tx.Now(), proto.SkipDiscarded); skip != nil {
		return s.advance(tx, at.Project, at.Actor, skip.Last, skip)
	}
	return nil
}

func setEnabled(tx *fold.Tx, at Target, enabled bool, pausedUntil time.Time) (proto.Job, error) {
	job, err := getLive(tx.View, at)
	if err != nil || job.Definition.Enabled == enabled && job.Definition.PausedUntil.Equal(pausedUntil) {
		return job, err
	}
	next := job.Document
	next.Definition.Enabled, next.Definition.PausedUntil = enabled, pausedUntil
	return writeVersion(tx, at, proto.JobUpdated, &job.Document, next)
}

// selectedJob is a live job that a JobSelection names or, if named is false, only fits with a pattern.
type selectedJob struct {
	proto.Job
	named bool
}

// selectJobs returns the jobs by name. It refuses an entry that selects none, since that is most often mistyped.
func selectJobs(v *fold.View, project proto.UID, refs []string) ([]selectedJob, error) {
	live := slices.DeleteFunc(slices.Collect(fold.Definitions[proto.JobDefinition](v, project)),
		func(job proto.Job) bool { return job.Deleted() })
	selected := map[proto.UID]selectedJob{}
	for _, ref := range refs {
		uid, _ := proto.ParseUID(ref) // most are no ULID
		var named, fitting []*proto.Job
		for i := range live {
			if job := &live[i]; job.Name == ref || job.UID == uid {
				named = append(named, job)
			} else if textio.Matches(ref, job.Name) {
				fitting = append(fitting, job)
			}
		}
		switch {
		case len(named) > 1:
			return nil, proto.Errorf(proto.CodeValidation, "%d jobs are named %.80q; use a ULID", len(named), ref)
		case len(named) == 1:
			selected[named[0].UID] = selectedJob{*named[0], true}
		case len(fitting) == 0:
			return nil, proto.Errorf(proto.CodeNotFound, "no job fits %.80q, so none was changed", ref).
				WithHint("`kata cron job list` shows the names")
		default:
			for _, job := range fitting {
				selected[job.UID] = selectedJob{*job, selected[job.UID].named}
			}
		}
	}
	return slices.SortedFunc(maps.Values(selected), func(a, b selectedJob) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), slices.Compare(a.UID[:], b.UID[:]))
	}), nil
}

// switchJobs applies change to each selected job.
func switchJobs(
	tx *fold.Tx, project proto.UID, actor string, selection proto.JobSelection,
	change func(Target, *selectedJob) (proto.Job, error),
) (out proto.SwitchedJobs, err error) {
	jobs, err := selectJobs(tx.View, project, selection.Jobs)
	if err != nil {
		return out, err
	}
	for _, before := range jobs {
		after := before.Job
		if !selection.DryRun {
			after, err = change(Target{Project: project, UID: before.UID, Actor: actor}, &before)
		}
		if err != nil {
			return out, err
		}
		out.Jobs = append(out.Jobs, proto.SwitchedJob{
			UID:         after.UID,
			Name:        after.Name,
			Native:      after.Definition.Native(),
			Paused:      !after.Definition.Enabled,
			PausedUntil: after.Definition.PausedUntil,
			Changed:     after.DefinitionEventUID != before.DefinitionEventUID,
		})
	}
	return out, nil
}

// PauseJobs pauses the jobs that a valid request selects. A pattern never shortens a pause, since the end of some
// maintenance must not start a job that was paused for another reason.
func PauseJobs(tx *fold.Tx, project proto.UID, actor string, req *proto.PauseJobsRequest) (proto.SwitchedJobs, error) {
	until, err := endOfPause(tx.Now(), &req.PauseRequest)
	if err != nil {
		return proto.SwitchedJobs{}, err
	}
	return switchJobs(tx, project, actor, req.JobSelection, func(at Target, job *selectedJob) (proto.Job, error) {
		if !job.named && !until.IsZero() && job.Definition.IsPausedAt(until) {
			return job.Job, nil
		}
		return setEnabled(tx, at, false, until)
	})
}

// ResumeJobs resumes the jobs that a valid request selects.
func ResumeJobs(
	tx *fold.Tx, project proto.UID, actor string, req *proto.ResumeJobsRequest,
) (proto.SwitchedJobs, error) {
	return switchJobs(tx, project, actor, req.JobSelection, func(at Target, job *selectedJob) (proto.Job, error) {
		return Resume(tx, at, req.DiscardMissed && job.Definition.Native())
	})
}

// TimedPauses is the agenda work that resumes each job at the end of its pause.
type TimedPauses struct{}

// All implements agenda.Work.
func (TimedPauses) All(v *fold.View, project proto.UID) iter.Seq[proto.UID] {
	return v.JobsPausedForATime(project)
}

// MayAdvanceDue implements agenda.Work.
func (TimedPauses) MayAdvanceDue(change fold.Change) bool {
	return change.Type == proto.JobCreated || change.Type == proto.JobUpdated || change.Type == proto.JobRestored
}

// Affected implements agenda.Work.
func (TimedPauses) Affected(_ *fold.View, _, job proto.UID) iter.Seq[proto.UID] {
	return slices.Values([]proto.UID{job})
}

// Due implements agenda.Work.
func (TimedPauses) Due(v *fold.View, project, uid proto.UID) (time.Time, error) {
	job, ok := fold.Definition[proto.JobDefinition](v, project, uid)
	if !ok || job.Deleted() || !v.IsActiveOwner(project) {
		return time.Time{}, nil
	}
	return job.Definition.PausedUntil, nil
}

// Do implements agenda.Work.
func (p TimedPauses) Do(tx *fold.Tx, project, uid proto.UID) (int, error) {
	if due, err := p.Due(tx.View, project, uid); err != nil || due.IsZero() || due.After(tx.Now()) {
		return 0, err
	}
	_, err := Resume(tx, Target{Project: project, UID: uid, Actor: proto.SystemActor, yields: true}, false)
	return 1, err
}
