package alert

import (
	"slices"
	"strings"
	"time"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/alert/health"
	"github.com/katacron/katacron/internal/instant"
	"github.com/katacron/katacron/internal/textio"
	"github.com/katacron/katacron/proto"
)

// Silence sets a silence in one project or, if that is zero, in all.
func Silence(tx *fold.Tx, project proto.UID, actor string, req *proto.SilenceRequest) (proto.SilenceResponse, error) {
	silence := proto.Silence{
		ProjectUID: project,
		Job:        req.Job,
		Machine:    req.Machine,
		Until:      tx.Now().Add(time.Duration(req.ForSeconds) * time.Second),
	}
	out := proto.SilenceResponse{Silence: silence}
	var onSpoke, owned, knownOnSpoke bool
	for p := range tx.Projects() {
		if !project.IsZero() && p.UID != project {
			continue
		}
		known := matchesAnything(tx.View, p.UID, &silence)
		if tx.Binding(p.UID).Role == proto.RoleSpoke {
			onSpoke, knownOnSpoke = true, knownOnSpoke || known
		} else {
			owned, out.Known = true, out.Known || known
		}
	}
	if onSpoke && !owned || knownOnSpoke && !out.Known {
		err := proto.Errorf(proto.CodeFederatedReadOnly, "only the daemon that owns a project sends its alerts")
		return out, err.WithHint("set the silence on the hub")
	}
	return out, tx.Emit(fold.Draft{Type: proto.AlertsSilenced, Actor: actor, Payload: &silence})
}

func matchesJob(s *proto.Silence, name string, uid proto.UID) bool {
	return s.Job != "" && (textio.Matches(s.Job, name) || strings.EqualFold(s.Job, uid.String()))
}

func matchesMachine(s *proto.Silence, names []string) bool {
	return s.Machine != "" && slices.ContainsFunc(names, func(name string) bool {
		return name != "" && (strings.EqualFold(s.Machine, name) || textio.Matches(s.Machine, name))
	})
}

func matchesAnything(v *fold.View, project proto.UID, s *proto.Silence) bool {
	for _, m := range v.Machines(project).All() {
		if matchesMachine(s, health.NamesOf(m.Machine)) {
			return true
		}
	}
	for e := range v.Enrollments() {
		if e.ProjectUID == project && !e.IsMachineCode() && matchesMachine(s, []string{e.Name, e.Actor}) {
			return true
		}
	}
	ranThere := func(status fold.Status) bool { return matchesMachine(s, health.NamesOf(status.Machine)) }
	for job := range fold.Definitions[proto.JobDefinition](v, project) {
		if job.Deleted() {
			continue
		}
		if matchesJob(s, job.Name, job.UID) {
			return true
		}
		if s.Machine != "" && slices.ContainsFunc(v.Statuses(project, job.UID), ranThere) {
			return true
		}
	}
	return false
}

// machinesOwnCauses are news whatever becomes of the machine's jobs.
var machinesOwnCauses = []proto.AlertCause{proto.AlertOffline, proto.AlertRefused, proto.AlertSync, proto.AlertNoRunner}

// HeldUntil returns until when silences hold the alert's messages back, or zero if they do not. They do
// while they cover all of its machines, or all of its jobs.
func (r *Record) HeldUntil(silences []proto.Silence, project proto.UID, id fold.AlertID) time.Time {
	coveredUntil := func(names []string, matches func(s *proto.Silence, name string) bool) (until time.Time) {
		for _, name := range names {
			var last time.Time
			for _, s := range silences {
				if (s.ProjectUID.IsZero() || s.ProjectUID == project) && matches(&s, name) {
					last = instant.Latest(last, s.Until)
				}
			}
			if last.IsZero() {
				return last
			}
			until = instant.Earliest(until, last)
		}
		return until
	}
	var jobs []string
	switch {
	case r.Job != "":
		jobs = []string{r.Job}
	case !slices.Contains(machinesOwnCauses, r.Cause):
		jobs = r.Jobs
	}
	return instant.Latest(
		coveredUntil(jobs, func(s *proto.Silence, name string) bool { return matchesJob(s, name, id.Subject) }),
		coveredUntil(r.Machines, func(s *proto.Silence, name string) bool {
			return matchesMachine(s, append([]string{name}, r.Aliases[name]...))
		}),
	)
}
