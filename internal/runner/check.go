package runner

import (
	"context"
	"time"

	"github.com/katacron/katacron/proto"
)

// CheckRequest asks about the minute that holds At, or the present one.
type CheckRequest struct {
	At  time.Time `json:"at,omitzero"`
	Job string    `json:"job,omitzero"`
}

// Check is what a runner would do in one minute, as things stand.
type Check struct {
	At     time.Time  `json:"at"`
	Cached string     `json:"cached,omitzero"`
	Jobs   []Decision `json:"jobs"`
}

// Decision is what would become of one job.
type Decision struct {
	Project string    `json:"project"`
	Name    string    `json:"name"`
	UID     proto.UID `json:"uid"`
	// Decision is fire, skip, wait or not_due.
	Decision string `json:"decision"`
	// DueAt is its first occurrence in that minute or, if it is not due, after it.
	DueAt  time.Time            `json:"due_at,omitzero"`
	Reason proto.FireSkipReason `json:"reason,omitzero"`
	Detail string               `json:"detail,omitzero"`
}

// Check decides as the runner would at that time, but ignores what may be in flight then. It starts and records
// nothing.
func (r *Runner) Check(ctx context.Context, req CheckRequest) (Check, error) {
	var check Check
	if err := r.readAllRosters(ctx); err != nil {
		check.Cached = err.Error()
	}
	check.At = req.At.UTC()
	if req.At.IsZero() {
		check.At = r.now()
	}
	found, err := r.findJobs(req.Job)
	for _, job := range found {
		check.Jobs = append(check.Jobs, r.decision(job.job, check.At.Truncate(time.Minute)))
	}
	return check, err
}

func (r *Runner) decision(d *assignedJob, minute time.Time) Decision {
	decision := Decision{Project: d.ProjectName, Name: d.Job.Name, UID: d.Job.UID, Decision: "not_due"}
	due, ok := d.datedOccurrence()
	if d.schedule != nil {
		due.Key = ""
		due.At, ok = d.schedule.Next(minute.Add(-time.Nanosecond))
	}
	if !ok && d.missingZone != "" {
		decision.Decision, decision.Reason = "skip", proto.Unmapped
		decision.Detail = proto.MissingZoneText(d.missingZone)
	}
	if !ok || due.At.Before(minute) {
		return decision
	}
	decision.DueAt = due.At
	if !due.At.Before(minute.Add(time.Minute)) {
		return decision
	}
	block := &blocker{reason: proto.Suspended, detail: "the job is paused"}
	if !d.Job.Definition.IsPausedAt(due.At) {
		block = r.findBlocker(d, due, due.At)
	}
	if block == nil {
		if valid := r.specValid(d); valid.Message != "" {
			block = &blocker{reason: proto.DispatchStartFailed, detail: valid.Message}
		}
	}
	switch {
	case block == nil:
		decision.Decision = "fire"
		return decision
	case block.waits:
		decision.Decision = "wait"
	default:
		decision.Decision = "skip"
	}
	decision.Reason = block.reason
	decision.Detail = block.detail
	return decision
}
