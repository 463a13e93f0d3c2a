package fold

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/katacron/katacron/proto"
)

// A job's status must not change because its runs were pruned: a failing job would look new, and
// a trigger would run again. So a prune that removes runs or skips which a status depends on is
// followed by a summary, which keeps just what the status needs of them.

// maxSummaryKeyBytes keeps a summary within the size of an event, even if every byte of its keys is escaped.
const maxSummaryKeyBytes = 64 << 10

func (h historyID) emptySummary() *proto.HistorySummary {
	return &proto.HistorySummary{JobUID: h.job, Machine: h.machine}
}

// summary returns the latest summary of a history, which is empty if there is none.
func (v *View) summary(h historyID) *proto.HistorySummary {
	summary := h.emptySummary()
	if row, ok := v.documentRow(h.project, summaryKind, summary.Identify()); ok {
		return &eventAt[proto.HistorySummary](v, row.Seq).Payload
	}
	return summary
}

// SummarizedMachine returns the machine whose history the summary with this UID is of.
func (v *View) SummarizedMachine(project, uid proto.UID) proto.Machine {
	row, ok := v.documentRow(project, summaryKind, uid)
	if !ok {
		return proto.Machine{}
	}
	return eventAt[proto.HistorySummary](v, row.Seq).Payload.Machine
}

func (t *Tx) applySummary(e *decodedEvent, summary *proto.HistorySummary) {
	uid := summary.Identify()
	t.applyDocument(e, summaryKind, uid)
	t.ensureStatusRow(historyID{e.project, summary.JobUID, summary.Machine})
	for _, key := range summary.Keys {
		t.markHandled(e.project, summary.JobUID, key, uid)
	}
}

// removeSummaryRows removes the projections of the summaries with this UID, if there are any.
func (t *Tx) removeSummaryRows(project, uid proto.UID) {
	t.tx.Delete(documentsTable, summaryKind.key(project, uid))
	versions, _ := t.takePrefix(versionsTable, summaryKind.key(project, uid))
	for _, version := range versions {
		summary := eventAt[proto.HistorySummary](t.View, t.recordWithUID(proto.UID(version)).Seq).Payload
		for _, key := range summary.Keys {
			t.unmarkHandled(project, summary.JobUID, key, uid)
		}
		t.dropEmptyStatusRow(historyID{project, summary.JobUID, summary.Machine})
	}
}

// historyBeforePrune is how a history stood before some of it was removed.
type historyBeforePrune struct {
	status  Status
	through time.Time
	keys    []string
	// lastFailure is the latest of the failed runs that were removed.
	lastFailure proto.HistoryEntry
}

// Prune removes finished runs and skips from the log, with one event for each actor, and leaves
// every job's status as it was.
func (t *Tx) Prune(project proto.UID, candidates []PruneCandidate) error {
	prunes := map[string]*proto.Prune{}
	before := map[historyID]*historyBeforePrune{}
	var histories []historyID
	for _, c := range candidates {
		if prunes[c.actor] == nil {
			prunes[c.actor] = &proto.Prune{Actor: c.actor, Runs: map[proto.UID]proto.ClockPair{}}
		}
		prunes[c.actor].Runs[c.uid] = proto.ClockPair{c.clock.PhysicalMS, c.clock.Counter}
		if c.item == nil {
			continue
		}
		h := c.item.historyID
		if before[h] == nil {
			before[h] = &historyBeforePrune{status: t.Status(project, h.job, h.machine), through: t.scheduledThrough(h)}
			histories = append(histories, h)
		}
		if c.item.handledKey != "" {
			before[h].keys = append(before[h].keys, c.item.handledKey)
		}
		if c.item.kind == proto.HistoryFailed && c.item.entry.After(before[h].lastFailure) {
			before[h].lastFailure = c.item.entry
		}
	}
	for _, actor := range slices.Sorted(maps.Keys(prunes)) {
		draft := Draft{Project: project, Type: proto.RunsPruned, Actor: proto.SystemActor, Payload: prunes[actor]}
		if err := t.Emit(draft); err != nil {
			return err
		}
	}
	for _, h := range histories {
		if err := t.summarizePruned(h, before[h]); err != nil {
			return err
		}
	}
	return nil
}

func (t *Tx) summarizePruned(h historyID, before *historyBeforePrune) error {
	lost := proto.HistorySummary{
		JobUID:  h.job,
		Machine: h.machine,
		Latest:  map[proto.HistoryKind]proto.HistoryEntry{},
		Through: before.through,
		Keys:    before.keys,
	}
	for kind, entry := range before.status.latest {
		lost.Latest[kind] = entry.HistoryEntry
	}
	lost.Failures = before.status.Failures
	return t.keepInSummary(h, &lost, before.lastFailure)
}

// KeepStatus makes a job's status on one machine say at least what known says. It writes a
// summary of whatever the log's runs and skips do not show, and nothing if they show it all.
// known.Failures counts every failure in a row, those in the log too.
func (t *Tx) KeepStatus(project proto.UID, known *proto.HistorySummary) error {
	return t.keepInSummary(historyID{project, known.JobUID, known.Machine}, known, known.Latest[proto.HistoryFailed])
}

// keepInSummary is KeepStatus. lastFailure is the latest failed run that is missing from the log.
func (t *Tx) keepInSummary(h historyID, known *proto.HistorySummary, lastFailure proto.HistoryEntry) error {
	old, held := t.summary(h), t.Status(h.project, h.job, h.machine)
	next := *old
	next.Latest = map[proto.HistoryKind]proto.HistoryEntry{}
	maps.Copy(next.Latest, old.Latest)
	changed := false
	for kind, entry := range known.Latest {
		if entry.After(held.Last(kind).HistoryEntry) {
			next.Latest[kind] = entry
			held.keepLatest(kind, Entry{HistoryEntry: entry, Machine: h.machine})
			changed = true
		}
	}
	if changed || known.Failures != held.Failures {
		success := held.Last(proto.HistorySucceeded).HistoryEntry
		next.Failures = max(known.Failures-t.countFailuresAfter(h, success), 0)
		if next.Failures > 0 && lastFailure.After(next.Latest[proto.HistoryFailed]) {
			next.Latest[proto.HistoryFailed] = lastFailure
		}
		changed = changed || next.Failures != old.Failures || known.Failures > held.Failures
	}
	if known.Through.After(t.scheduledThrough(h)) {
		next.Through = known.Through
		changed = true
	}
	isHandled := func(key string) bool { return t.Handled(h.project, h.job, key) }
	keys := slices.DeleteFunc(slices.Clone(known.Keys), isHandled)
	for changed || len(keys) > 0 {
		n := 0
		for size := 0; n < len(keys) && size < maxSummaryKeyBytes; n++ {
			size += len(keys[n])
		}
		part := next
		part.Keys, keys = keys[:n], keys[n:]
		actor := cmp.Or(h.machine.Actor, proto.SystemActor)
		draft := Draft{Project: h.project, Type: proto.HistorySummarized, Actor: actor, Payload: &part}
		if err := t.Emit(draft); err != nil {
			return err
		}
		changed = false
	}
	return nil
}
