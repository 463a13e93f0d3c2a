// Package outbox gets what is known of a run to a daemon, however long the daemon is away.
//
// Report holds the rule for sending, which the runner, `kata cron wrap` and `kata cron run observe` share. Records
// that cannot be sent at once wait on disk: a wrapper's as files in a Dir, and a runner's in its own database, from
// where a Flusher sends them.
package outbox

import (
	"context"

	"github.com/go-json-experiment/json"

	"github.com/katacron/katacron/proto"
)

// maxAttempts bounds the requests of one Send. Each conflict costs one: a restored daemon, a run that exists
// already, or another sender that got in first.
const maxAttempts = 4

// Project is one project of a daemon. A client.Project satisfies it, and so does the daemon's own store.
type Project interface {
	Observe(ctx context.Context, run proto.UID, o proto.Observation) (proto.ObserveResponse, error)
	Run(ctx context.Context, run proto.UID) (proto.RunResponse, error)
	Job(ctx context.Context, job proto.UID) (proto.JobResponse, error)
}

// Report is what a sender has to say about one run.
type Report struct {
	UID      proto.UID
	Identity proto.RunIdentity
	Evidence proto.Evidence
	// Revision is the daemon's revision of the run as the sender last saw it, or zero if it has seen none.
	Revision int64
	// HasNews lets a report that the run is still going replace another that says so, for the sake of its summary.
	HasNews bool

	// held is the evidence that the daemon was last seen to hold. It has no status if none was seen.
	held proto.Evidence
}

// Lookup returns a report that starts from the run as the daemon holds it. It calls newIdentity only if the daemon
// has no such run, so an existing run keeps its identity even if its job has been edited or renamed since.
func Lookup(
	ctx context.Context, p Project, uid proto.UID, newIdentity func() (proto.RunIdentity, error),
) (*Report, error) {
	report := &Report{UID: uid}
	found, err := p.Run(ctx, uid)
	switch {
	case err == nil:
		report.adopt(&found.Run)
		report.Evidence = found.Run.Evidence
	case proto.AsError(err).Code == proto.CodeNotFound:
		report.Identity, err = newIdentity()
	}
	return report, err
}

// Send makes the daemon hold the report's evidence, unless it holds something that the evidence must not replace.
// It takes one request if the report's revision is current, and updates the report's identity and revision from
// the daemon's answers. Sending a report again is harmless.
func (r *Report) Send(ctx context.Context, p Project) (err error) {
	if !r.replaces(r.held) {
		return nil
	}
	for range maxAttempts {
		_, err = r.Overwrite(ctx, p)
		if err == nil || proto.AsError(err).Code != proto.CodeCronConflict {
			return err
		}
		switch current, exists := conflictingRun(err); {
		case exists && !r.replaces(current.Evidence):
			// The revision stays stale, so that a later report built on it meets the same conflict and is checked too.
			return nil
		case exists:
			r.adopt(&current)
		case r.Revision != 0:
			// The daemon was restored to a time before the run, so the run is new to it.
			r.Revision = 0
			r.held = proto.Evidence{}
		default:
			// The UID is refused even for a new run, so the run had arrived and has been pruned since.
			return nil
		}
	}
	return err
}

// Overwrite sends the report exactly once and as it is, for a person who corrects a run. Any status may then follow
// any other, and every conflict is returned.
func (r *Report) Overwrite(ctx context.Context, p Project) (proto.ObserveResponse, error) {
	observation := proto.Observation{RunIdentity: r.Identity, Evidence: r.Evidence, ExpectedRevision: r.Revision}
	answer, err := p.Observe(ctx, r.UID, observation)
	if err == nil {
		r.Revision = answer.Run.Revision
		r.held = answer.Run.Evidence
	}
	return answer, err
}

// adopt takes over the identity and the revision of the run as the daemon holds it.
func (r *Report) adopt(current *proto.Run) {
	r.Identity = current.RunIdentity
	r.Revision = current.Revision
	r.held = current.Evidence
}

// replaces reports whether the report should take the place of the evidence that the daemon holds. A run only
// moves forward, from running through unknown to an outcome, whatever the order in which its reports arrive. The
// outcome that the sender saw also replaces a different one, which can only have been somebody's guess.
func (r *Report) replaces(held proto.Evidence) bool {
	switch next := r.Evidence; {
	case held.Status == "":
		return true
	case next.Status.Finished():
		return next.UTC() != held.UTC()
	default:
		return (next.Status == proto.RunUnknown || r.HasNews) && held.Status == proto.RunRunning
	}
}

// conflictingRun returns the run that a conflict carries, which it does if the project has one with that UID.
func conflictingRun(conflict error) (run proto.Run, exists bool) {
	var data struct {
		Current proto.Run `json:"current"`
	}
	_ = json.Unmarshal(proto.AsError(conflict).Data, &data) // a conflict without data carries no run
	return data.Current, !data.Current.UID.IsZero()
}
