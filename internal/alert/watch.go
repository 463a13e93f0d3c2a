package alert

import (
	"cmp"
	"maps"
	"slices"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/alert/health"
	"github.com/katacron/katacron/internal/dispatch"
	"github.com/katacron/katacron/internal/instant"
	"github.com/katacron/katacron/proto"
)

// Watches returns what a job's monitor knows of each actor, or nothing if this daemon keeps no monitor for it.
func Watches(v *fold.View, rule health.Rule, project proto.UID, job *proto.Job) []proto.Watch {
	if job.Definition.Monitor == nil || job.Deleted() || !v.IsActiveOwner(project) {
		return nil
	}
	p, _ := v.Project(project)
	a := rule.AssessFrom(v, p, job, dispatch.WatchedSince(v, project, job))
	byActor := map[string]*proto.Watch{}
	var alerts []*alertIssue
	for _, f := range a.Findings {
		actor := f.Status.Machine.Actor
		if byActor[actor] == nil {
			byActor[actor] = &proto.Watch{JobUID: job.UID, Actor: actor, Retired: true}
		}
		w := byActor[actor]
		w.LastEvidenceAt = instant.Latest(w.LastEvidenceAt, f.Status.LastRun().StartedAt)
		w.Failures = max(w.Failures, int(f.Status.Failures))
		w.Retired = w.Retired && f.Retired
		if len(f.Problems) == 0 || w.Cause != "" {
			continue
		}
		if alerts == nil {
			alerts = alertsAbout(v, project, job)
		}
		if problem := f.Problems[0]; len(alerts) > 0 {
			w.Cause, w.Detail, w.Since = proto.AlertCause(problem.State), problem.Detail, problem.Since
			w.IssueUID = alertOn(alerts, a.NameOf(problem.Machine), problem.Machine.Actor).UID
		}
	}
	var all []proto.Watch
	for _, actor := range slices.Sorted(maps.Keys(byActor)) {
		all = append(all, *byActor[actor])
	}
	return all
}

// alertsAbout returns the alerts that tell of a job, starting with its own. That counts too if somebody has
// closed it. The result is never nil.
func alertsAbout(v *fold.View, project proto.UID, job *proto.Job) []*alertIssue {
	all := []*alertIssue{}
	for uid := range v.OpenAlerts(project, job.UID) {
		all = append(all, readIssue(v, project, uid))
	}
	for uid := range v.OpenAlerts(project, project) {
		if issue := readIssue(v, project, uid); issue.record != nil && slices.Contains(issue.record.Jobs, job.Name) {
			all = append(all, issue)
		}
	}
	own := findIssue(v, project, jobAlertID(job.UID))
	if own.key == "" && !own.isOpen() && v.ClosedBy(project, own.UID) != proto.SystemActor {
		all = append(all, own)
	}
	return all
}

// alertOn returns the first of the alerts that names a machine, or else the first.
func alertOn(alerts []*alertIssue, machine, actor string) *alertIssue {
	i := slices.IndexFunc(alerts, func(issue *alertIssue) bool {
		listed := cmp.Or(issue.record, &Record{}).Machines
		return slices.Contains(listed, machine) || slices.Contains(listed, actor)
	})
	return alerts[max(i, 0)]
}
