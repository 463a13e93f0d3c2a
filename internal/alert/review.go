package alert

import (
	"cmp"
	"slices"
	"time"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/alert/health"
	"github.com/katacron/katacron/internal/dispatch"
	"github.com/katacron/katacron/internal/instant"
	"github.com/katacron/katacron/proto"
)

// watch is the part of a job that one alert covers: all of it, one actor's machines, or one machine.
type watch struct {
	id fold.AlertID
	// scope tells it from the job's other watches, and where is what a title calls it.
	scope, where string
	findings     []*health.Finding
	// deleted is the alert's last issue that people have deleted.
	issue, deleted proto.Issue
	// problem is what the alert should say, if anything. raised says that its issue has said so.
	problem *health.Problem
	raised  bool
}

// review is one look at a job's alerts, which says what must change. It writes nothing.
type review struct {
	Alerts
	view    *fold.View
	project proto.Project
	job     proto.Job

	watches     []*watch
	toRaise     []*watch
	toResolve   []proto.UID
	whyResolved string
	recheckAt   time.Time
}

// kindOf returns the kind of a job's alerts, or "" if it is not watched. A job with a monitor opens no
// on-failure issue.
func kindOf(job *proto.Job) fold.AlertKind {
	switch d := &job.Definition; {
	case job.Deleted() || !d.Watched():
		return ""
	case d.Monitor != nil:
		return fold.MonitorAlert
	default:
		return fold.OnFailureAlert
	}
}

func (a Alerts) review(v *fold.View, project, job proto.UID) *review {
	r := &review{Alerts: a, view: v}
	var known bool
	r.project, _ = v.Project(project)
	r.job, known = fold.Definition[proto.JobDefinition](v, project, job)
	if !known || !v.IsActiveOwner(project) {
		return r
	}
	wanted := map[fold.AlertID]bool{}
	if kindOf(&r.job) != "" {
		r.findProblems()
	}
	for _, w := range r.watches {
		wanted[w.id] = w.problem != nil
		w.raised = w.problem != nil && r.isRaised(w)
		if w.problem != nil && !w.raised && r.mayChange(w.issue.UID) {
			r.toRaise = append(r.toRaise, w)
		}
	}
	for issue, id := range v.OpenAlerts(project, job) {
		if !wanted[id] && r.mayChange(issue) {
			r.toResolve = append(r.toResolve, issue)
		}
	}
	r.whyResolved = whyResolved(&r.job)
	return r
}

func (r *review) recheck(at time.Time) { r.recheckAt = instant.Earliest(r.recheckAt, at) }

// mayChange reports whether the daemon can edit an issue now. One that is leased waits for the lease to end.
func (r *review) mayChange(issue proto.UID) bool {
	if issue.IsZero() || r.view.Lease(r.project.UID, issue) == nil {
		return true
	}
	r.recheck(r.view.Now().Add(recheckEvery))
	return false
}

// assess judges the job as its monitor does, which expects nothing of the time before it was set.
func (r *review) assess(from time.Time) *health.Assessment {
	since := dispatch.MonitoredSince(r.view, r.project.UID, &r.job)
	assessment := r.Rule.AssessFrom(r.view, r.project, &r.job, instant.Latest(since, from))
	if kindOf(&r.job) == fold.MonitorAlert {
		r.recheck(assessment.RecheckAt)
	}
	return assessment
}

func (r *review) findProblems() {
	findings := r.assess(time.Time{}).Findings
	// The daemon's own downtime makes every job late at once. That is one alert for the project, so
	// a job gets its own only for an occurrence since the start.
	sinceStart := findings
	if slices.ContainsFunc(findings, r.missedBeforeStart) {
		sinceStart = r.assess(r.Started).Findings
	}
	byID := map[fold.AlertID]*watch{}
	for i := range findings {
		w := r.watchOf(findings[i].Status.Machine, byID)
		w.findings = append(w.findings, &findings[i])
		problem := r.alarming(w, &findings[i], &sinceStart[i])
		if problem != nil && (w.problem == nil || urgency(problem) < urgency(w.problem)) {
			w.problem = problem
		}
	}
}

func (r *review) missedBeforeStart(f health.Finding) bool {
	return !f.Expected.IsZero() && f.Expected.Before(r.Started)
}

func (r *review) watchOf(machine proto.Machine, byID map[fold.AlertID]*watch) *watch {
	kind := kindOf(&r.job)
	scope, where := machine.Actor, machine.Actor
	if kind == fold.OnFailureAlert && machine != (proto.Machine{}) {
		scope, where = machine.Actor+"/"+machine.Label, machine.Name()
	}
	id := fold.NewAlertID(kind, r.job.UID, scope)
	if byID[id] == nil {
		byID[id] = &watch{id: id, scope: scope, where: where}
		byID[id].issue, byID[id].deleted, _ = findIssue(r.view, r.project.UID, id)
		r.watches = append(r.watches, byID[id])
	}
	return byID[id]
}

// causes lists the problems that a monitor alerts of, the most urgent first. A job that is blocked
// is alerted of once that has made it late, since until then another machine may run it.
var causes = []proto.HealthState{proto.HealthLate, proto.HealthOffline, proto.HealthFailing, proto.HealthStuck}

func urgency(problem *health.Problem) int { return slices.Index(causes, problem.State) }

// alarming returns the problem of a finding that its watch should alert of, or nil.
func (r *review) alarming(w *watch, f, sinceStart *health.Finding) *health.Problem {
	isOpen := w.issue.Status == proto.StatusOpen
	saysLate := isOpen && (r.says(w, proto.HealthLate) || r.says(w, proto.HealthOffline))
	if !saysLate {
		f = sinceStart
	}
	for _, problem := range f.Problems {
		switch {
		case w.id.Kind == fold.OnFailureAlert && problem.State != proto.HealthFailing:
		case urgency(&problem) < 0:
		case problem.State != proto.HealthFailing && !isOpen && r.settling(&problem):
		default:
			// What was found while the spoke was connected stands, or each break in its connection would ask again.
			if problem.State == proto.HealthOffline && isOpen && r.says(w, problem.WhenConnected) {
				problem.State = problem.WhenConnected
			}
			if w.id.Kind == fold.MonitorAlert || f.Status.Machine != (proto.Machine{}) {
				r.recheck(r.view.Now().Add(recheckEvery))
			}
			return &problem
		}
	}
	return nil
}

// settling reports whether a problem began before the daemon did, which has only just started.
func (r *review) settling(problem *health.Problem) bool {
	settled := r.Started.Add(settleTime)
	if !problem.WellAt.Before(r.Started) || !r.view.Now().Before(settled) {
		return false
	}
	r.recheck(settled)
	return true
}

// says reports whether a watch's issue, open or closed, gives a state as its cause.
func (r *review) says(w *watch, state proto.HealthState) bool {
	return w.issue.Title == r.title(w, state)
}

// isRaised reports whether a watch's problem has been told, so that its issue needs no change.
func (r *review) isRaised(w *watch) bool {
	// Whoever closed or deleted a monitor's alert has seen it, so it opens again only after a recovery
	// and a relapse. An on-failure issue opens again at the next failure.
	news := w.problem.WellAt
	if w.id.Kind == fold.OnFailureAlert {
		news = w.problem.Since
	}
	switch {
	case w.issue.UID.IsZero():
		return w.deleted.Title == r.title(w, w.problem.State) && !news.After(w.deleted.DeletedAt)
	case !r.says(w, w.problem.State):
		return false
	case w.issue.Status == proto.StatusOpen:
		return true
	default:
		closedByDaemon := r.view.ClosedBy(r.project.UID, w.issue.UID) == proto.SystemActor
		return !closedByDaemon && !news.After(w.issue.ClosedAt)
	}
}

func (r *review) title(w *watch, state proto.HealthState) string {
	var where string
	if w.where != "" {
		where = " on " + w.where
	}
	switch state {
	case proto.HealthLate:
		return r.job.Name + " did not run" + where
	case proto.HealthOffline:
		return r.job.Name + " has not reported" + where + ": the spoke is offline, and evidence may be waiting"
	default:
		return r.job.Name + " is " + string(state) + where
	}
}

func (r *review) messageFor(w *watch) message {
	return message{
		title:     r.title(w, w.problem.State),
		body:      w.problem.Detail + "\n\nThis issue closes by itself when the job recovers.",
		recipient: recipientOf(&r.job),
	}
}

func recipientOf(job *proto.Job) string {
	if monitor := job.Definition.Monitor; monitor != nil {
		return cmp.Or(monitor.Notify, job.Author)
	}
	return job.Author
}

func whyResolved(job *proto.Job) string {
	switch {
	case kindOf(job) == "":
		return "the job is no longer watched"
	case !job.Definition.Enabled:
		return "the job was paused"
	default:
		return "the job has recovered, or its machine is no longer expected"
	}
}
