package dispatch

import (
	"cmp"
	"slices"
	"time"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/tracker"
	"github.com/katacron/katacron/proto"
)

// Roster returns what a project has for runners to do: all of it, or one job.
func Roster(r tracker.Reader, only proto.UID) proto.Roster {
	v, project := r.View, r.Project.UID
	roster := proto.Roster{Project: r.Project, Role: v.Binding(project).Role, Now: v.Now(), AfterID: v.Head().Seq}
	jobs := fold.Definitions[proto.JobDefinition](v, project)
	if only.IsZero() {
		roster.Signals = slices.DeleteFunc(slices.Collect(v.Signals(project)), func(s proto.Signal) bool {
			run, known := v.Run(project, s.RunUID)
			return s.Retiree != "" || s.JobUID.IsZero() && (!known || run.Status.Finished())
		})
	} else if job, ok := fold.Definition[proto.JobDefinition](v, project, only); ok {
		jobs = slices.Values([]proto.Job{job})
	} else {
		return roster
	}
	listed := map[proto.UID]bool{{}: true}
	for job := range jobs {
		if job.Deleted() {
			roster.Deleted = append(roster.Deleted, job.UID)
		} else if ForRunners(&job.Definition) == nil && r.Project.ArchivedAt.IsZero() {
			roster.Duties = append(roster.Duties, DutyOf(r, job))
			if uid := job.Definition.Action.WorkflowUID; !listed[uid] {
				workflow, _ := fold.Definition[proto.WorkflowDefinition](v, project, uid)
				roster.Workflows, listed[uid] = append(roster.Workflows, workflow), true
			}
		}
	}
	return roster
}

// ForRunners says why no runner takes a job, if none does.
func ForRunners(d *proto.JobDefinition) error {
	switch {
	case d.Native():
		return proto.Errorf(proto.CodeValidation, "no runner takes a native job, which the daemon delivers by its schedule")
	case d.Swept():
		return proto.Errorf(proto.CodeValidation, "no runner takes this job, since the daemon already asks the issue's owner when that date is reached")
	case d.Placement() == proto.PlaceExternal:
		return proto.Errorf(proto.CodeValidation, "no runner takes a job whose placement is external")
	default:
		return nil
	}
}

// DutyOf returns a job with all that decides when it is due.
func DutyOf(r tracker.Reader, job proto.Job) proto.Duty {
	d := proto.Duty{Job: job, Since: job.CreatedAt, Recipient: job.Definition.Action.Recipient}
	if !job.UpdatedAt.Equal(job.CreatedAt) {
		readHistory(r, &d)
	}
	if trigger := job.Definition.Trigger; !trigger.IssueUID.IsZero() {
		dates, _ := r.PlanningDates(trigger.IssueUID.String()) // an issue that is gone has none
		key := proto.KeyScheduledOn
		if trigger.Kind == proto.TriggerIssueDeadline {
			dates.ScheduledOn, key = dates.DeadlineOn, proto.KeyDeadlineOn
		}
		if dates.ScheduledOn != nil {
			d.DateAt, d.DatedAt = dates.ScheduledOn.Instant, r.View.IssueValueSetAt(r.Project.UID, trigger.IssueUID, key)
		}
		readIssue(r, &d, trigger.IssueUID)
	}
	if policy := job.Definition.Issue; policy != nil && !policy.UID.IsZero() {
		readIssue(r, &d, policy.UID)
	}
	return d
}

func readHistory(r tracker.Reader, d *proto.Duty) {
	var before proto.Document[proto.JobDefinition]
	for i, event := range fold.Versions[proto.JobDefinition](r.View, r.Project.UID, d.Job.UID) {
		var after proto.Document[proto.JobDefinition]
		_ = proto.Decode(event.Payload, &after) // the fold has read it
		was, is := &before.Definition, &after.Definition
		if was.Trigger.At, is.Trigger.At = was.Trigger.At.UTC(), is.Trigger.At.UTC(); i > 0 {
			if was.Trigger != is.Trigger || was.Placement() != is.Placement() {
				d.Former, d.FormerSince, d.Since = new(was.Trigger), d.Since, event.CreatedAt
			}
			if was.Placement() != is.Placement() {
				d.Former, d.FormerSince, d.PlacedAt = nil, time.Time{}, event.CreatedAt
			}
			if (!was.Enabled || before.Deleted()) && is.Enabled && !after.Deleted() {
				d.ResumedAt = event.CreatedAt
			}
		}
		before = after
	}
}

// readIssue applies an issue's readiness. A date or someday defers work, but no notification.
func readIssue(r tracker.Reader, d *proto.Duty, uid proto.UID) {
	issue, ok := r.View.Issue(r.Project.UID, uid)
	switch {
	case !ok || issue.Deleted():
		d.Unready = "its issue was deleted or moved away"
	case issue.Status == proto.StatusClosed:
		d.Unready = "its issue " + issue.QualifiedID + " is closed"
	case d.Job.Definition.Action.Kind == proto.ActionNotify:
		if d.Lease = r.View.Lease(r.Project.UID, uid); d.Recipient == proto.OwnerOrAuthor {
			d.Recipient = cmp.Or(issue.Owner, issue.Author)
		}
	case issue.Metadata[proto.KeySomeday].Kind() == 't':
		d.Unready = "its issue " + issue.QualifiedID + " is put off until someday"
	default:
		if dates, _ := r.PlanningDates(uid.String()); dates.ScheduledOn != nil && dates.ScheduledOn.Instant.After(d.ReadyAt) {
			d.ReadyAt = dates.ScheduledOn.Instant
		}
	}
}
