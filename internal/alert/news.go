package alert

import (
	"cmp"
	"slices"
	"time"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/instant"
	"github.com/katacron/katacron/proto"
)

// This file decides when an alert opens, changes and closes, and which changes people are told of.

// updateWaits are the pauses before people are told again that an alert has spread. The last one repeats.
var updateWaits = []time.Duration{time.Minute, 5 * time.Minute, 30 * time.Minute}

// An edit that tells nobody waits this long after the last one, and longer for each name that it lists,
// since every spoke is sent it.
const editWait, editWaitPerName = time.Second, 30 * time.Millisecond

// An alert's detail follows the latest run at growing pauses within these bounds, since edits are never pruned.
const firstRefresh, lastRefresh = time.Minute, time.Hour

func (p *project) editsFor(g *grouping, wanted map[fold.AlertID]*wantedAlert) (edits []edit) {
	// Whoever holds a lease on an open alert's issue is at work on it, and it stays as it is until then.
	leased := func(issue *alertIssue) bool { return g.view.Lease(p.uid, issue.UID) != nil }
	for _, issue := range p.issues.duplicates {
		if !leased(issue) {
			edits = append(edits, edit{project: p.uid, issue: issue, reason: DuplicateReason})
		}
	}
	for id, issue := range p.issues.open {
		if wanted[id] == nil && !leased(issue) {
			edits = append(edits, edit{project: p.uid, issue: issue, reason: g.whyResolved(id, issue.record)})
		}
	}
	for id, w := range wanted {
		if !slices.ContainsFunc(w.troubles, g.isDue) {
			continue
		}
		e := edit{project: p.uid, issue: p.issues.open[id]}
		troubles := g.listed(w, e.issue)
		e.record = outline(w.family, troubles)
		var needed bool
		if e.issue == nil {
			e.issue = findIssue(g.view, p.uid, id)
			needed = g.prepareRaise(&e, troubles)
		} else {
			needed = g.prepareUpdate(&e, id, w.family, troubles) && !leased(e.issue)
		}
		if needed {
			e.body = g.describe(e.record, w.family, troubles)
			edits = append(edits, e)
		}
	}
	slices.SortStableFunc(edits, func(a, b edit) int { return a.since().Compare(b.since()) })
	return edits
}

func (e edit) since() time.Time { return cmp.Or(e.record, &Record{}).Since }

func (g *grouping) earliest(troubles []trouble) time.Time {
	since := g.now
	for _, t := range troubles {
		since = instant.Earliest(since, t.since)
	}
	return since
}

// prepareRaise reports whether an alert that is not open should open. Whoever closed or deleted it has
// seen it, so it opens again only for a relapse, a new cause or another machine.
func (g *grouping) prepareRaise(e *edit, troubles []trouble) bool {
	r, old := e.record, e.issue
	r.Since, r.News = g.earliest(troubles), NewsRaised
	r.ToldAt, r.ToldCauses = g.now, causesOf(troubles)
	closedByDaemon := !old.ClosedAt.IsZero() && g.view.ClosedBy(g.project.uid, old.UID) == proto.SystemActor
	if old.UID.IsZero() || closedByDaemon {
		return true
	}
	seenAt := instant.Earliest(old.ClosedAt, old.DeletedAt)
	if slices.ContainsFunc(troubles, func(t trouble) bool { return t.renewedAt.After(seenAt) }) {
		return true
	}
	return old.record != nil && (hasNewCause(old.record, troubles) || hasSpread(old.record, r, troubles))
}

// prepareUpdate reports whether an open alert needs an edit now.
func (g *grouping) prepareUpdate(e *edit, id fold.AlertID, f family, troubles []trouble) bool {
	r, old := e.record, e.issue.record
	if old == nil {
		// An earlier version has told of it.
		r.Since = instant.Earliest(g.earliest(troubles), e.issue.UpdatedAt)
		r.ToldAt, r.ToldCauses = e.issue.UpdatedAt, causesOf(troubles)
		return true
	}
	r.Since, r.ToldAt, r.Updates = old.Since, old.ToldAt, old.Updates
	r.ToldTitle, r.ToldCauses = old.ToldTitle, old.ToldCauses
	r.Untold = old.Untold || hasSpread(old, r, troubles)
	mayEdit := g.hasWaited(e.issue.UpdatedAt, editWait+time.Duration(r.MachineCount+r.JobCount)*editWaitPerName)
	mayTell := g.hasWaited(old.ToldAt, updateWaits[max(min(old.Updates, len(updateWaits)-1), 0)])
	// News that a silence holds back bothers nobody. If it waited its turn, it would repeat what is sent at the end.
	silenced := !old.HeldUntil(g.silences, g.project.uid, id).IsZero()
	if silenced {
		mayTell = mayEdit
	}
	tellsOfSpread := r.Untold && mayTell
	if tellsOfSpread || hasNewCause(old, troubles) || isNew(old.Recipients, r.Recipients) {
		r.News, r.Untold, r.ToldAt = NewsUpdated, false, g.now
		r.ToldCauses = slices.Compact(slices.Sorted(slices.Values(append(causesOf(troubles), old.ToldCauses...))))
		if tellsOfSpread && !silenced {
			r.Updates++
		}
		return true
	}
	// The functions that are short of a slot differ at each turn, which is not worth an edit.
	sameJobs := f == familySlots && r.JobCount <= old.JobCount || sameNames(old.Jobs, r.Jobs, old.JobCount)
	sameMachines := sameNames(old.Machines, r.Machines, old.MachineCount)
	if r.Cause != old.Cause || r.Job != old.Job || !sameJobs || !sameMachines {
		return mayEdit
	}
	refresh := min(max(e.issue.UpdatedAt.Sub(old.ToldAt), firstRefresh), lastRefresh)
	return g.hasWaited(e.issue.UpdatedAt, refresh) && g.detail(r, f, troubles) != old.Detail
}

// hasWaited is also true of a time that lies ahead, so that a clock which was set back holds nothing up.
func (g *grouping) hasWaited(since time.Time, wait time.Duration) bool {
	return g.now.Sub(since) >= wait || since.After(g.now)
}

// causesOf counts a job that is offline as late, so that a spoke which comes and goes is no news.
func causesOf(troubles []trouble) (all []proto.AlertCause) {
	for _, t := range troubles {
		cause := t.cause
		if t.job != nil && cause == proto.AlertOffline {
			cause = proto.AlertLate
		}
		if !slices.Contains(all, cause) {
			all = append(all, cause)
		}
	}
	return all
}

// hasNewCause ignores the reports that are overdue on a spoke that is away, which has an alert for that.
func hasNewCause(old *Record, troubles []trouble) bool {
	return slices.ContainsFunc(troubles, func(t trouble) bool {
		return (t.job == nil || t.cause != proto.AlertOffline) && !slices.Contains(old.ToldCauses, t.cause)
	})
}

// hasSpread reports whether an alert has reached a machine or a job that it did not list.
func hasSpread(old, r *Record, troubles []trouble) bool {
	if r.Job != "" && troubles[0].job.takesTurns {
		return false
	}
	spread := func(before, now []string, countBefore int) bool {
		return len(now) > countBefore || len(before) == countBefore && isNew(before, now)
	}
	// Jobs go without saying where the alert is about the machine itself.
	aboutMachine := troubles[0].job == nil || r.Cause == proto.AlertOverloaded
	return spread(old.Machines, r.Machines, old.MachineCount) || !aboutMachine && spread(old.Jobs, r.Jobs, old.JobCount)
}

// isNew reports whether now has a name that before, which is sorted, lacks.
func isNew(before, now []string) bool {
	return slices.ContainsFunc(now, func(name string) bool { return !isAmong(before, name) })
}

func isAmong(sorted []string, name string) bool {
	_, found := slices.BinarySearch(sorted, name)
	return found
}

// sameNames compares a stored list, which may have been shortened, with a whole one.
func sameNames(stored, whole []string, storedCount int) bool {
	return storedCount == len(whole) && len(stored) <= len(whole) && slices.Equal(stored, whole[:len(stored)])
}
