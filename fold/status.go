package fold

import (
	"iter"
	"slices"
	"time"

	"github.com/katacron/katacron/internal/instant"
	"github.com/katacron/katacron/proto"
)

// Status sums up a job's runs and skips, on one machine or on several. Health, alerts and every
// other report on a job are derived from it alone.
type Status struct {
	// Machine is empty in the status of the job as a whole, and in a combined one.
	Machine proto.Machine
	// Failures counts the failed runs since the last success. Cancelled and unknown runs neither add to
	// the count nor reset it.
	Failures int64

	latest map[proto.HistoryKind]Entry
}

// Entry is a run or a skip, with the machine whose history it is in.
type Entry struct {
	proto.HistoryEntry
	Machine proto.Machine
	// AsDated is set if the entry was dated by a clock that has since been set back. It has those dates.
	AsDated *proto.HistoryEntry
}

var (
	endedKinds   = []proto.HistoryKind{proto.HistorySucceeded, proto.HistoryFailed, proto.HistoryInterrupted}
	runKinds     = append([]proto.HistoryKind{proto.HistoryRunning}, endedKinds...)
	missKinds    = []proto.HistoryKind{proto.HistoryBlocked, proto.HistoryMissed}
	skipKinds    = append([]proto.HistoryKind{proto.HistoryExcused}, missKinds...)
	historyKinds = slices.Concat(runKinds, skipKinds, []proto.HistoryKind{proto.HistoryTriggered})
)

// Last returns the latest entry that has one of the kinds. It is zero if there is none.
func (s *Status) Last(kinds ...proto.HistoryKind) Entry {
	var last Entry
	for _, kind := range kinds {
		if entry := s.latest[kind]; entry.After(last.HistoryEntry) {
			last = entry
		}
	}
	return last
}

// LastRun returns the latest run, whether it has ended or not.
func (s *Status) LastRun() Entry { return s.Last(runKinds...) }

// IsRunning reports whether there is a latest run, and it has not ended.
func (s *Status) IsRunning() bool {
	run := s.LastRun()
	return !run.IsZero() && run == s.Last(proto.HistoryRunning)
}

// LastEnded returns the latest run that is no longer running.
func (s *Status) LastEnded() Entry { return s.Last(endedKinds...) }

// LastSkip returns the latest skip.
func (s *Status) LastSkip() Entry { return s.Last(skipKinds...) }

// LastMiss returns the latest skip that was not asked for.
func (s *Status) LastMiss() Entry { return s.Last(missKinds...) }

func (s *Status) keepLatest(kind proto.HistoryKind, entry Entry) {
	if !entry.After(s.latest[kind].HistoryEntry) {
		return
	}
	if s.latest == nil {
		s.latest = map[proto.HistoryKind]Entry{}
	}
	s.latest[kind] = entry
}

// Status returns a job's status on one machine.
func (v *View) Status(project, job proto.UID, machine proto.Machine) Status {
	h := historyID{project, job, machine}
	row, ok := statusTable.Get(v.tx, h.key())
	if !ok {
		return Status{Machine: machine}
	}
	return v.status(h, row, v.summary(h))
}

// Statuses returns a job's status on each machine that has run or skipped it, in no useful order.
// The skips that are about the job as a whole are in a status whose Machine is empty.
func (v *View) Statuses(project, job proto.UID) []Status {
	var all []Status
	_, hasSummaries := first(uids(v.tx.Ascend(documentsTable, summaryKind.key(project), nil)))
	for row := range statusTable.Rows(v.tx, pair(project, job), nil) {
		h := historyID{project, job, row.Machine}
		summary := h.emptySummary()
		if hasSummaries {
			summary = v.summary(h)
		}
		all = append(all, v.status(h, row, summary))
	}
	return all
}

// CountStatuses returns how many statuses a job has, at a small part of the cost of reading them.
func (v *View) CountStatuses(project, job proto.UID) int {
	return int(v.countKeys(statusTable.Table, pair(project, job)))
}

func (v *View) status(h historyID, row statusRow, summary *proto.HistorySummary) Status {
	status := Status{Machine: h.machine, Failures: row.Failures}
	for kind, last := range v.lastEntries(h) {
		status.keepLatest(kind, v.latestEntry(h, kind, last))
	}
	for kind, entry := range summary.Latest {
		status.keepLatest(kind, v.redate(h, entry))
	}
	// The stored count goes by the order in which entries are filed, and knows no summary.
	success := status.Last(proto.HistorySucceeded).HistoryEntry
	lastFailure := status.Last(proto.HistoryFailed)
	if !lastFailure.After(success) {
		status.Failures = 0
	} else if success != v.lastEntry(h, proto.HistorySucceeded) || v.clock.mayBeMisdated(success.At) {
		status.Failures = v.failuresSince(h, success)
	}
	status.Failures += v.summarizedFailures(h, summary, success)
	return status
}

// summarizedFailures counts the pruned failures after a success. A summary keeps the time of only its last
// failure, so all of its failures count if that one does.
func (v *View) summarizedFailures(h historyID, summary *proto.HistorySummary, success proto.HistoryEntry) int64 {
	if v.redate(h, summary.Latest[proto.HistoryFailed]).After(success) {
		return summary.Failures
	}
	return 0
}

// CombineStatuses returns the status of a job whose machines take turns, so that a success on
// one ends the failures on all.
func (v *View) CombineStatuses(project, job proto.UID, statuses []Status) Status {
	var combined Status
	for _, status := range statuses {
		for kind, entry := range status.latest {
			combined.keepLatest(kind, entry)
		}
	}
	success := combined.Last(proto.HistorySucceeded)
	for _, status := range statuses {
		if status.Last(proto.HistoryFailed).After(success.HistoryEntry) {
			combined.Failures += v.failuresAfter(historyID{project, job, status.Machine}, &status, success)
		}
	}
	return combined
}

// failuresAfter counts a machine's failures after a success that may be another machine's.
func (v *View) failuresAfter(h historyID, status *Status, success Entry) int64 {
	if success == status.Last(proto.HistorySucceeded) {
		return status.Failures
	}
	return v.failuresSince(h, success.HistoryEntry) + v.summarizedFailures(h, v.summary(h), success.HistoryEntry)
}

// RunningAfter yields a job's runs on one machine that are still running, in order, from the first past an entry.
func (v *View) RunningAfter(project, job proto.UID, machine proto.Machine, after Entry) iter.Seq[proto.HistoryEntry] {
	h := historyID{project, job, machine}
	running := v.entriesAfter(h, proto.HistoryRunning, entryKey(after.HistoryEntry))
	return each(running, func(stored proto.HistoryEntry) (proto.HistoryEntry, bool) {
		entry := v.redate(h, stored)
		return entry.HistoryEntry, entry.After(after.HistoryEntry)
	})
}

// NewestInterrupted yields a job's runs on one machine that were cancelled or are unknown, from the latest back.
// It leaves out those that are misdated, whose order is not known.
func (v *View) NewestInterrupted(project, job proto.UID, machine proto.Machine) iter.Seq[proto.HistoryEntry] {
	h := historyID{project, job, machine}
	return each(v.entriesUpToNow(h, proto.HistoryInterrupted), func(e proto.HistoryEntry) (proto.HistoryEntry, bool) {
		return e, v.redate(h, e).AsDated == nil
	})
}

// NewestEntries yields one kind of a job's runs or skips on one machine, from the latest back.
func (v *View) NewestEntries(
	project, job proto.UID, machine proto.Machine, kind proto.HistoryKind,
) iter.Seq[proto.HistoryEntry] {
	return v.entriesUpToNow(historyID{project, job, machine}, kind)
}

// RunsBetween returns those of a job's occurrences from first to last that have a run on any machine, in order.
func (v *View) RunsBetween(project, job proto.UID, first, last time.Time) (occurrences []time.Time) {
	for row := range statusTable.Rows(v.tx, pair(project, job), nil) {
		for _, kind := range runKinds {
			for entry := range v.entriesAfter(historyID{project, job, row.Machine}, kind, timeKey(first)) {
				if entry.At.After(last) {
					break
				}
				occurrences = append(occurrences, entry.At)
			}
		}
	}
	slices.SortFunc(occurrences, time.Time.Compare)
	return slices.CompactFunc(occurrences, time.Time.Equal)
}

// ScheduledRuns yields a job's runs of one kind on any machine, for the occurrences of its schedule in [from, to).
func (v *View) ScheduledRuns(project, job proto.UID, kind proto.HistoryKind, from, to time.Time) iter.Seq[Entry] {
	return func(yield func(Entry) bool) {
		for row := range statusTable.Rows(v.tx, pair(project, job), nil) {
			for entry := range v.entriesAfter(historyID{project, job, row.Machine}, kind, timeKey(from)) {
				if !entry.At.Before(to) {
					break
				}
				if entry.Scheduled && !yield(Entry{HistoryEntry: entry, Machine: row.Machine}) {
					return
				}
			}
		}
	}
}

// MissedBetween reports whether a skip that was not asked for ends in (after, until], in the
// history that one machine's status sums up.
func (v *View) MissedBetween(project, job proto.UID, status *Status, after, until time.Time) bool {
	h := historyID{project, job, status.Machine}
	return slices.ContainsFunc(missKinds, func(kind proto.HistoryKind) bool {
		// The latest may have been pruned, and is then in the status alone.
		if last := status.Last(kind).At; !last.After(until) {
			return last.After(after)
		}
		for entry := range v.entriesAfter(h, kind, timeKey(after)) {
			if entry.At.After(after) {
				return !entry.At.After(until)
			}
		}
		return false
	})
}

// ScheduledThrough returns the last occurrence of a job's schedule that a run or a skip accounts for, or zero.
func (v *View) ScheduledThrough(project, job proto.UID) time.Time {
	var through time.Time
	for row := range statusTable.Rows(v.tx, pair(project, job), nil) {
		through = instant.Latest(through, v.scheduledThrough(historyID{project, job, row.Machine}))
	}
	return through
}

// ScheduledThroughAsDated is ScheduledThrough without allowing for a clock that was set back. It is for a
// ledger, which has its own rule for that.
func (v *View) ScheduledThroughAsDated(project, job proto.UID) time.Time {
	return v.Trusting(endOfTime).ScheduledThrough(project, job)
}

var endOfTime = time.Date(9999, time.January, 1, 0, 0, 0, 0, time.UTC)

// MachineProgress returns how far one machine has got with a job, and whether it has handled an occurrence key.
func (v *View) MachineProgress(project, job proto.UID, machine proto.Machine, key string) proto.MachineProgress {
	h := historyID{project, job, machine}
	progress := proto.MachineProgress{Through: v.scheduledThrough(h)}
	if at := v.Restore(project).RestoredAt; !v.IsAhead(at) {
		progress.RestoredAt = at
	}
	progress.KeyHandled = v.handledOn(h, key)
	for run := range v.RunningAfter(project, job, machine, Entry{}) {
		if len(progress.Running) == proto.MaxPageSize {
			break
		}
		progress.Running = append(progress.Running, run.UID)
	}
	return progress
}

// handledOn reports whether the history's machine has run or skipped the occurrence with a key.
func (v *View) handledOn(h historyID, key string) bool {
	for handler := range v.HandlersOf(h.project, h.job, key) {
		if v.isInHistory(h, handler) {
			return true
		}
	}
	return false
}

// isInHistory reports whether the run, skip or summary with this UID is of the history's machine.
func (v *View) isInHistory(h historyID, uid proto.UID) bool {
	if run, ok := v.Run(h.project, uid); ok {
		return run.Machine() == h.machine
	}
	if skip, ok := v.Skip(h.project, uid); ok {
		return skipMachine(skip.Actor, &skip.SkippedSpan) == h.machine
	}
	return uid == h.emptySummary().Identify()
}

func (v *View) scheduledThrough(h historyID) time.Time {
	// Without a limit, the whole history of a job that is only ever triggered would be read.
	const maxRead = 1000
	through := v.summary(h).Through
	through = v.NotAhead(through)
	for _, kind := range slices.Concat(runKinds, skipKinds) {
		read := 0
		for entry := range v.entriesUpToNow(h, kind) {
			if v.redate(h, entry).Scheduled {
				through = instant.Latest(through, entry.At)
			}
			read++
			if !entry.At.After(through) || read == maxRead {
				break
			}
		}
	}
	return through
}
