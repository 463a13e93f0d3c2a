package alert

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/dispatch"
	"github.com/katacron/katacron/internal/tracker"
	"github.com/katacron/katacron/proto"
)

// An alert is looked at this often, since a spoke's connection can change its cause with no event.
const alertRecheck = 15 * time.Second

// review is one look at one job, in a transaction that may write.
type review struct {
	tx       *fold.Tx
	project  proto.Project
	timezone string
	started  time.Time
	spokes   map[string]Presence
}

// outcome is when to look at a job again, and whether it missed an occurrence before the daemon's start.
type outcome struct {
	recheck time.Time
	excused bool
}

func (r *review) alert(job proto.UID, actor string) tracker.Alert {
	return tracker.Alert{Tx: r.tx, Project: r.project.UID, Actor: proto.SystemActor, Kind: "monitor", Subject: job, Scope: actor}
}

func (r *review) job(uid proto.UID) (out outcome) {
	key := keyOf(r.project.UID, uid, "")
	job, _ := fold.Definition[proto.JobDefinition](r.tx.View, r.project.UID, uid)
	row, known := load[watched](r.tx.View, jobsTable, key)
	wanted, perActor := job.Definition.Monitor != nil && !job.Deleted(), job.Definition.Placement() != proto.PlaceOne
	if known && (!wanted || row.PerActor != perActor) {
		if known = false; !r.forget(uid) {
			return outcome{recheck: r.tx.Now().Add(alertRecheck)}
		}
	}
	if !wanted {
		return out
	}
	if !known {
		row = watched{Since: monitoredSince(r.tx.View, r.project.UID, uid), PerActor: perActor}
		save(r.tx, jobsTable, key, &row)
		record(r.tx, r.project.UID, latestRuns(r.tx.View, r.project.UID, &job))
	}
	duty := dispatch.DutyOf(tracker.Reader{View: r.tx.View, Project: r.project, Timezone: r.timezone}, job)
	j := &judge{duty: &duty, since: row.Since, started: r.started, now: r.tx.Now()}
	j.schedule, _ = job.Definition.Trigger.Schedule(job.CreatedAt) // it has been validated
	watches := watchesOf(r.tx.View, r.project.UID, uid)
	// Until some actor reports, the job as a whole is watched: one that never runs must not pass for healthy.
	if len(watches) == 0 {
		watches = []watch{{Watch: proto.Watch{JobUID: uid}}}
	}
	var all finding
	if !job.Definition.Trigger.IssueUID.IsZero() || job.Definition.Issue != nil && !job.Definition.Issue.UID.IsZero() {
		all.recheckAt(j.now.Add(alertRecheck)) // its issue may change
	}
	for _, w := range watches {
		f := r.watch(j, w, perActor && w.Actor == "" && len(watches) > 1)
		if out.excused = out.excused || f.excused; !f.recheck.IsZero() {
			all.recheckAt(f.recheck)
		}
	}
	out.recheck = all.recheck
	return out
}

func monitoredSince(v *fold.View, project, job proto.UID) (since time.Time) {
	for _, event := range slices.Backward(fold.Versions[proto.JobDefinition](v, project, job)) {
		var version proto.Document[proto.JobDefinition]
		if proto.Decode(event.Payload, &version) != nil || version.Definition.Monitor == nil {
			break
		}
		since = event.CreatedAt
	}
	return since
}

// forget ends a job's watches, and reports whether their alerts could be closed.
func (r *review) forget(job proto.UID) bool {
	for _, w := range watchesOf(r.tx.View, r.project.UID, job) {
		if !r.drop(&w, "the job is no longer monitored so") {
			return false
		}
	}
	r.tx.Side().Delete(jobsTable, keyOf(r.project.UID, job, ""))
	return true
}

func (r *review) drop(w *watch, reason string) bool {
	if !r.alert(w.JobUID, w.Actor).Resolve(reason) {
		return false
	}
	r.tx.Side().Delete(watchesTable, keyOf(r.project.UID, w.JobUID, w.Actor))
	r.tx.Side().Delete(alertsTable, keyOf(r.project.UID, w.JobUID, w.Actor))
	return true
}

// retired reports whether an actor has not been heard from since it was retired, or is a spoke that was revoked.
func (r *review) retired(w *watch) bool {
	if w.Actor == "" {
		return false
	}
	signal, ok := r.tx.Signal(r.project.UID, (&proto.Signal{JobUID: w.JobUID, Retiree: w.Actor}).Identify())
	return ok && !signal.CreatedAt.Before(w.HeardAt) || r.spokes[w.Actor] == Revoked
}

// watch brings one alert in line with what is found. replaced says that actors have their own watches by now.
func (r *review) watch(j *judge, w watch, replaced bool) (f finding) {
	if replaced {
		if !r.drop(&w, "the job has reported") {
			f.recheckAt(j.now.Add(alertRecheck))
		}
		return f
	}
	before, alert := w.Watch, r.alert(w.JobUID, w.Actor)
	// After a restore, an alert may be open that the watch knows nothing of.
	if issue, open := alert.Open(); open && w.Cause == "" && !w.Reviewed {
		w.Cause, w.IssueUID, w.Since = proto.AlertLate, issue, j.now
	}
	w.Retired = r.retired(&w)
	f = j.find(&w)
	r.explain(j, &w, &f)
	switch _, open := alert.Open(); {
	case f.cause == "" && w.Cause != "" && alert.Resolve(recovery(j, &w)):
		w.Cause, w.Detail, w.Since, w.IssueUID = "", "", time.Time{}, proto.UID{}
	case f.cause == "":
	case w.Cause == f.cause && !open:
		// Whoever closed it has seen it. It opens again for another cause, or after a recovery and a relapse.
		w.Detail = f.detail
	default:
		job := &j.duty.Job
		if issue, ok := alert.Raise(title(job, &w, f.cause), f.detail+"\n\nThis issue closes by itself when the job recovers.", cmp.Or(job.Definition.Monitor.Notify, job.Author)); ok {
			w.Cause, w.Detail, w.Since, w.IssueUID = f.cause, f.detail, cmp.Or(w.Since, j.now), issue
		}
	}
	if f.cause != "" || w.Cause != "" {
		f.recheckAt(j.now.Add(alertRecheck))
	}
	if key := keyOf(r.project.UID, w.JobUID, w.Actor); w.Watch != before || !w.Reviewed {
		w.Reviewed = true
		save(r.tx, watchesTable, key, &w)
		if r.tx.Side().Delete(alertsTable, key); w.Cause != "" {
			r.tx.Side().Put(alertsTable, key, nil)
		}
	}
	return f
}

func recovery(j *judge, w *watch) string {
	switch {
	case w.Retired:
		return w.Actor + " was retired"
	case !j.duty.Job.Definition.Enabled:
		return "the job was paused"
	default:
		return "the job has recovered"
	}
}

// explain adds what the owner knows of why evidence is missing.
func (r *review) explain(j *judge, w *watch, f *finding) {
	if f.cause != proto.AlertLate && f.cause != proto.AlertStuck {
		return
	}
	actor := cmp.Or(w.Actor, w.LastActor)
	fires := dispatch.State(r.tx.View, r.project.UID, &j.duty.Job)
	// A job placed on one runner cannot start without the owner, so nothing of a late one can be waiting.
	// What was found while the spoke was connected stands, or each break in its connection would ask again.
	switch spoke := r.spokes[actor]; {
	case spoke == Offline && w.Cause != f.cause && (fires == nil || f.cause == proto.AlertStuck || fires.LastFireTime.After(w.HeardAt)):
		f.cause, f.detail = proto.AlertOffline, f.detail+" The spoke of "+actor+" is offline, so its evidence may be waiting there."
	case f.cause == proto.AlertStuck:
	case fires != nil && len(fires.Skips) > 0 && fires.LastSkipTime.After(w.LastEvidenceAt):
		skip := fires.Skips[len(fires.Skips)-1]
		f.detail += fmt.Sprintf(" It was skipped: %s, %s.", skip.Reason, skip.Detail)
	case fires != nil && spoke == Offline:
		f.detail += " No runner claimed it, and the spoke of " + actor + ", where it last ran, is offline."
	case fires != nil:
		f.detail += " No runner claimed it."
	case spoke == Connected:
		f.detail += " The spoke of " + actor + " is connected, so no evidence is waiting there."
	case w.LastEvidenceAt.IsZero():
		f.detail += " Nothing has ever reported a run of this job."
	}
}

func title(job *proto.Job, w *watch, cause proto.AlertCause) string {
	where := ""
	if w.Actor != "" {
		where = " on " + w.Actor
	}
	return strings.TrimSpace(job.Name + map[proto.AlertCause]string{
		proto.AlertLate:    " did not run" + where,
		proto.AlertOffline: " has not reported" + where + ": the spoke is offline, and evidence may be waiting",
		proto.AlertStuck:   " is stuck" + where,
		proto.AlertFailing: " is failing" + where,
	}[cause])
}

// Retire ends the watch on one actor of a job, until that actor reports again.
func Retire(tx *fold.Tx, project, job proto.UID, actor, retiree string) (proto.SignalResponse, error) {
	if !tx.Binding(project).Owns() {
		return proto.SignalResponse{}, proto.Errorf(proto.CodeFederatedReadOnly, "only the daemon that owns a project keeps its monitors").WithHint("make this change on the hub")
	}
	if retiree == "" || tx.Side().Get(watchesTable, keyOf(project, job, retiree)) == nil {
		return proto.SignalResponse{}, proto.Errorf(proto.CodeNotFound, "no monitor of this job watches an actor %.80q", retiree).WithHint("`kata cron job status` lists them")
	}
	s := proto.Signal{JobUID: job, Retiree: retiree, CreatedAt: tx.Now()}
	s.UID = s.Identify()
	err := tx.Emit(fold.Draft{Project: project, Type: proto.JobActorRetired, Actor: actor, Payload: &s})
	return proto.SignalResponse{Signal: s, Events: tx.Receipts()}, err
}
