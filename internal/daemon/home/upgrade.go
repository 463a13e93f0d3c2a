package home

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/katacron/katacron/cron"
	"github.com/katacron/katacron/eventlog"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/dispatch/ledger"
	"github.com/katacron/katacron/internal/instant"
	"github.com/katacron/katacron/internal/table"
	"github.com/katacron/katacron/proto"
)

// A database of format version 1 kept skips, outcomes and what its monitors had seen in tables
// beside the log. This file turns them into events. Each commit converts some rows and removes
// them, so an upgrade that is cut short goes on at the next start.

const upgradeJobsPerCommit = 100

// OpenStore prepares a daemon's log for use, upgrading what an earlier version stored in it.
func OpenStore(ctx context.Context, log *eventlog.Log, opts fold.Options) (*fold.Store, error) {
	// The upgrade is not subject to the features that the daemon holds back.
	store, err := fold.Open(ctx, log, fold.Options{Now: opts.Now})
	if err != nil {
		return nil, err
	}
	var outdated bool
	if err := store.View(func(v *fold.View) error { outdated = v.HasObsoleteTables(); return nil }); err != nil {
		return nil, err
	}
	for outdated {
		err := store.Update(ctx, func(tx *fold.Tx) (err error) {
			outdated, err = upgradeSome(tx)
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	return fold.Open(ctx, log, opts)
}

func upgradeSome(tx *fold.Tx) (more bool, err error) {
	l := ledger.Ledger{Tx: tx.Side(), Now: tx.Now()}
	history := l.Upgrade(upgradeJobsPerCommit)
	projects := slices.Collect(tx.Projects())
	for _, uid := range slices.SortedFunc(maps.Keys(history), proto.UID.Compare) {
		for _, project := range projects {
			job, ok := fold.Definition[proto.JobDefinition](tx.View, project.UID, uid)
			if !ok || tx.Binding(project.UID).Role == proto.RoleSpoke {
				continue
			}
			if err := upgradeJob(tx, l, project.UID, &job, history[uid]); err != nil {
				return false, err
			}
		}
	}
	if len(history) > 0 {
		return true, nil
	}
	if more, err := upgradeWatches(tx); more || err != nil {
		return more, err
	}
	tx.DropObsoleteTables()
	return false, nil
}

func upgradeJob(tx *fold.Tx, l ledger.Ledger, project proto.UID, job *proto.Job, old proto.FireState) error {
	statuses := tx.Statuses(project, job.UID)
	for _, skip := range old.Skips {
		// The table has a runner's label but not its actor, which its runs may tell.
		actor := proto.SystemActor
		for _, status := range statuses {
			if skip.Runner != "" && status.Machine.Label == skip.Runner {
				actor = status.Machine.Actor
			}
		}
		if _, err := cron.RecordSkip(tx, project, actor, skip.Of(job)); err != nil {
			return err
		}
	}
	known := &proto.HistorySummary{JobUID: job.UID, Through: old.LastScheduleTime}
	for trigger := range tx.Triggers(project, job.UID) {
		if key := proto.ManualKeyPrefix + trigger.ID; l.Handled(job.UID, proto.Due{Key: key}) {
			known.Keys = append(known.Keys, key)
		}
	}
	// Unless runs were pruned, those that the log lacks are still on their way from a spoke.
	if tx.EverPruned(project) {
		inLog := tx.CombineStatuses(project, job.UID, statuses)
		addPrunedOutcomes(known, &inLog, &old)
	}
	if !known.Through.After(tx.ScheduledThrough(project, job.UID)) {
		known.Through = time.Time{}
	}
	return tx.KeepStatus(project, known)
}

// addPrunedOutcomes adds to known the outcomes that an old row has and the log no longer shows.
func addPrunedOutcomes(known *proto.HistorySummary, inLog *fold.Status, old *proto.FireState) {
	known.Latest = map[proto.HistoryKind]proto.HistoryEntry{}
	add := func(outcome proto.FireOutcome, run proto.UID, at time.Time) {
		if run.IsZero() {
			run = proto.DeriveUID(known.JobUID, at, "pruned", string(outcome)) // the row does not name it
		}
		known.Latest[outcome.Status().HistoryKind()] = proto.HistoryEntry{
			UID: run, At: at.UTC(), StartedAt: at.UTC(), EndedAt: at.UTC(), Result: string(outcome),
		}
	}
	if !old.LastSuccessTime.IsZero() && inLog.Last(proto.HistorySucceeded).IsZero() {
		add(proto.FireSucceeded, proto.UID{}, old.LastSuccessTime)
	}
	known.Failures = max(old.ConsecutiveFailures-inLog.Failures, 0)
	if known.Failures > 0 {
		add(proto.FireFailed, proto.UID{}, instant.Latest(old.LastSuccessTime, time.Unix(0, 0)).Add(time.Millisecond))
	}
	if old.LastOutcome != "" && inLog.LastRun().IsZero() {
		at := instant.Latest(old.LastFireTime, old.LastSuccessTime)
		if old.LastOutcome != proto.FireSucceeded && at.Equal(old.LastSuccessTime) {
			at = at.Add(time.Millisecond) // it came after the success, whatever the clocks said
		}
		add(old.LastOutcome, old.LastInvocationID, at)
	}
}

// The key of a watch is its project, its job and its actor, if it has one.
var version1Watches = table.Named[jsontext.Value]("monitor.watches")

type version1Watch struct {
	proto.Watch
	SucceededAt time.Time `json:"succeeded_at"`
}

// upgradeWatches records a summary for each actor whose runs have all been pruned, so that its runs are still
// expected. For the other actors, the log has all that is needed.
func upgradeWatches(tx *fold.Tx) (more bool, err error) {
	watches := map[string]version1Watch{}
	for key, row := range version1Watches.Entries(tx.Side(), nil, nil) {
		var watch version1Watch
		_ = json.Unmarshal(row, &watch) // a row that cannot be read counts as one with no runs
		watches[string(key)] = watch
		if len(watches) == upgradeJobsPerCommit {
			break
		}
	}
	for _, key := range slices.Sorted(maps.Keys(watches)) {
		version1Watches.Delete(tx.Side(), []byte(key))
		project, watch := proto.UID([]byte(key)), watches[key]
		inLog := slices.ContainsFunc(tx.Statuses(project, watch.JobUID), func(s fold.Status) bool {
			return !s.LastRun().IsZero() && (watch.Actor == "" || s.Machine.Actor == watch.Actor)
		})
		_, exists := fold.Definition[proto.JobDefinition](tx.View, project, watch.JobUID)
		if inLog || !exists || watch.LastEvidenceAt.IsZero() || tx.Binding(project).Role == proto.RoleSpoke {
			continue
		}
		old := proto.FireState{
			LastFireTime:        watch.LastEvidenceAt,
			LastSuccessTime:     watch.SucceededAt,
			ConsecutiveFailures: int64(watch.Failures),
			LastOutcome:         proto.FireUnknown,
		}
		if watch.Failures > 0 {
			old.LastOutcome = proto.FireFailed
		} else if watch.SucceededAt.Equal(watch.LastEvidenceAt) {
			old.LastOutcome = proto.FireSucceeded
		}
		known := &proto.HistorySummary{JobUID: watch.JobUID, Machine: proto.Machine{Actor: watch.Actor}}
		addPrunedOutcomes(known, new(fold.Status), &old)
		if err := tx.KeepStatus(project, known); err != nil {
			return false, err
		}
	}
	return len(watches) > 0, nil
}
