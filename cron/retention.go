package cron

import (
	"cmp"
	"context"
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/agenda"
	"github.com/katacron/katacron/proto"
)

const (
	// One turn looks at this many events, and then other writes get theirs.
	maxPruneScan = 1000
	maxCountScan = 200_000
	// Expired runs wait this long at most, or a tenth of the retention, so that one event names many.
	maxPruneDelay = time.Hour
	// A restored retention may have been lengthened since. This gives spokes time to say so, and an admin to notice.
	restoreHold = 24 * time.Hour
)

// SetRetention sets how long a project keeps finished runs, and has all of them looked at again.
func SetRetention(tx *fold.Tx, project proto.Project, actor string, retention proto.Retention) (proto.Project, error) {
	if err := tx.Emit(fold.Draft{Project: project.UID, Type: proto.RetentionSet, Actor: actor, Payload: &retention}); err != nil {
		return project, err
	}
	tx.SetPruneCursor(project.UID, 0)
	tx.HoldPruning(project.UID, tx.Now())
	project.Retention = retention
	return project, nil
}

// RetentionStatus counts the runs that this daemon would prune now, under the given retention.
func RetentionStatus(v *fold.View, project proto.UID, retention proto.Retention) (proto.RetentionStatus, error) {
	status := proto.RetentionStatus{KeepRunsSeconds: retention.KeepRunsSeconds, Pruning: prunes(v, project)}
	if err := retention.Validate(); err != nil || !status.Pruning {
		return status, err
	}
	scanned := 0
	status.HeldUntil, _ = v.PruneHold(project)
	if !status.HeldUntil.After(v.Now()) {
		status.HeldUntil = time.Time{}
	}
	for event := range expired(v, project, retention) {
		if scanned++; scanned > maxCountScan {
			status.Capped = true
			break
		}
		if !event.Run.IsZero() {
			status.Expired++
		}
	}
	return status, nil
}

func prunes(v *fold.View, uid proto.UID) bool {
	project, ok := v.Project(uid)
	return ok && project.ArchivedAt.IsZero() && v.Binding(uid).Owns()
}

// retentionOf returns the retention that this daemon applies to a project.
func retentionOf(v *fold.View, uid proto.UID) proto.Retention {
	if project, _ := v.Project(uid); prunes(v, uid) && slices.Contains(v.Features(), proto.FeatureCron) {
		return project.Retention
	}
	return proto.Retention{}
}

// expiry returns when an event is older than the retention. One that was received
// under a clock far ahead would hold up all behind it, so it is passed at once, and kept.
func expiry(v *fold.View, event *fold.Aging, retention proto.Retention) time.Time {
	if event.ReceivedAt.After(v.Now().Add(retention.KeepRuns())) {
		event.Run = proto.UID{}
		return v.Now().Add(-maxPruneDelay)
	}
	return event.ReceivedAt.Add(retention.KeepRuns())
}

func expired(v *fold.View, project proto.UID, retention proto.Retention) iter.Seq[fold.Aging] {
	return func(yield func(fold.Aging) bool) {
		if retention.KeepRunsSeconds == 0 {
			return
		}
		for event := range v.Aging(project) {
			if at := expiry(v, &event, retention); at.After(v.Now()) || !yield(event) {
				return
			}
		}
	}
}

// Prune takes one turn at removing a project's expired runs, and returns how many it removed.
// It does nothing on a daemon that does not own the project.
func Prune(tx *fold.Tx, project proto.UID) (runs int, err error) {
	if until, held := tx.PruneHold(project); held {
		if until.IsZero() {
			tx.HoldPruning(project, tx.Now().Add(restoreHold))
		}
		return 0, nil
	}
	byActor, scanned, last := map[string]*proto.Prune{}, 0, int64(0)
	for event := range expired(tx.View, project, retentionOf(tx.View, project)) {
		if last = event.ID; !event.Run.IsZero() {
			if byActor[event.Actor] == nil {
				byActor[event.Actor] = &proto.Prune{Actor: event.Actor, Runs: map[proto.UID]proto.ClockPair{}}
			}
			byActor[event.Actor].Runs[event.Run] = proto.ClockPair{event.Clock.PhysicalMS, event.Clock.Counter}
			runs++
		}
		if scanned++; scanned == maxPruneScan {
			break
		}
	}
	for _, actor := range slices.Sorted(maps.Keys(byActor)) {
		if err := tx.Emit(fold.Draft{Project: project, Type: proto.RunsPruned, Actor: proto.SystemActor, Payload: byActor[actor]}); err != nil {
			return 0, err
		}
	}
	if last != 0 {
		tx.SetPruneCursor(project, last)
	}
	return runs, nil
}

// RunRetention prunes runs as they expire, until ctx ends.
func RunRetention(ctx context.Context, store *fold.Store, opts Options) {
	agenda.Run(ctx, pruning{}, opts.agenda(store))
}

// pruning is agenda work with one task in each project: the project.
type pruning struct{}

func (pruning) All(_ *fold.View, project proto.UID) iter.Seq[proto.UID] {
	return slices.Values([]proto.UID{project})
}

func (pruning) Hastens(change fold.Change) bool { return change.Type == proto.RetentionSet }

func (p pruning) Affected(v *fold.View, project, _ proto.UID) iter.Seq[proto.UID] {
	return p.All(v, project)
}

func (pruning) Due(v *fold.View, project, _ proto.UID) (time.Time, error) {
	retention := retentionOf(v, project)
	if retention.KeepRunsSeconds == 0 {
		return time.Time{}, nil
	}
	if until, held := v.PruneHold(project); held {
		return cmp.Or(until, v.Now()), nil
	}
	for event := range v.Aging(project) {
		return expiry(v, &event, retention).Add(min(retention.KeepRuns()/10, maxPruneDelay)), nil
	}
	return v.Now().Add(retention.KeepRuns()), nil // nothing that arrives from now on expires sooner
}

func (pruning) Do(tx *fold.Tx, project, _ proto.UID) (int, error) { return Prune(tx, project) }
