package dispatch

import (
	"slices"
	"time"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/instant"
	"github.com/katacron/katacron/proto"
)

// version is a job as it was defined for a time.
type version struct {
	proto.Job
	// until is when the next version was written, or zero for the present one.
	until time.Time
}

func (v *version) active() bool { return v.Definition.Enabled && !v.Deleted() }

// sameOccurrences reports whether the two versions are due at the same instants, in the same ledger.
func (v *version) sameOccurrences(other *version) bool {
	a, b := &v.Definition, &other.Definition
	return a.Trigger.Equal(b.Trigger) && a.Placement() == b.Placement()
}

func neverEdited(job *proto.Job) bool { return job.Revision == 1 && job.UpdatedAt.Equal(job.CreatedAt) }

// versionsOf returns a job's versions, oldest first. The UpdatedAt of each is when it came into force.
func versionsOf(v *fold.View, project proto.UID, job *proto.Job) []version {
	if neverEdited(job) {
		only := version{Job: *job}
		only.UpdatedAt = v.WrittenAt(job.DefinitionEventUID, job.UpdatedAt)
		return []version{only}
	}
	events := fold.Versions[proto.JobDefinition](v, project, job.UID)
	versions := make([]version, len(events))
	for i, event := range events {
		_ = proto.Decode(event.Payload, &versions[i].Document) // the fold has read it
		versions[i].DefinitionEventUID = event.UID
		versions[i].UpdatedAt = v.WrittenAt(event.UID, event.CreatedAt)
		if i > 0 {
			versions[i].UpdatedAt = versions[i].inForceAfter(&versions[i-1])
			versions[i-1].until = versions[i].UpdatedAt
		}
	}
	return versions
}

// inForceAfter returns when a version took over from the one before it. A pause for a time is over at its end, also
// if the hub was down then, and resumed the job later.
func (v *version) inForceAfter(before *version) time.Time {
	if before.Definition.PausedUntil.IsZero() || before.Deleted() || !v.active() || !v.sameOccurrences(before) {
		return v.UpdatedAt
	}
	return instant.Earliest(v.UpdatedAt, before.Definition.LastPausedInstant(before.UpdatedAt))
}

// everClaimable reports whether any version of a job was claimable. Gaps are looked for in all of those.
func everClaimable(v *fold.View, project proto.UID, job *proto.Job) bool {
	return claimable(&job.Definition) ||
		slices.ContainsFunc(versionsOf(v, project, job), func(old version) bool { return claimable(&old.Definition) })
}

// WatchedSince returns when a job got the monitor that it has or, without one, the on-failure policy.
// It is zero for a job that has neither.
func WatchedSince(v *fold.View, project proto.UID, job *proto.Job) (since time.Time) {
	if !job.Definition.Watched() {
		return since
	}
	for _, version := range slices.Backward(versionsOf(v, project, job)) {
		if !version.Definition.Watched() || version.Definition.Monitor == nil && job.Definition.Monitor != nil {
			break
		}
		since = version.UpdatedAt
	}
	return since
}
