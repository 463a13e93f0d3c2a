package fold

import (
	"slices"
	"time"

	"github.com/katacron/katacron/internal/instant"
	"github.com/katacron/katacron/internal/table"
	"github.com/katacron/katacron/proto"
)

// Pruning cannot be undone, so it waits for a day of running time after a restore and after a jump of the clock.

var (
	pruneHoldsTable = table.Named[pruneHoldRow]("retention.holds") // by project
	// A row of format version 1 is the time at which a restore's hold ends, or zero if the hold has yet to begin.
	version1PruneHolds = table.Named[time.Time](pruneHoldsTable.Name)
)

type pruneHoldRow struct {
	// RestoredMS is the running time at which the project was restored.
	RestoredMS *int64 `json:"restored_ms,omitzero"`
	// Accepted is the last jump before the retention was set. Neither it nor an earlier one holds pruning.
	Accepted clockJump `json:"accepted,omitzero"`
}

func (v *View) pruneHoldRow(project proto.UID) pruneHoldRow {
	until, isVersion1 := version1PruneHolds.GetIfReadable(v.tx, project[:])
	switch {
	case !isVersion1:
		row, _ := pruneHoldsTable.Get(v.tx, project[:])
		return row
	case until.IsZero() || until.After(v.SettledNow()):
		return pruneHoldRow{RestoredMS: new(int64(0))} // running time counts from the upgrade
	default:
		return pruneHoldRow{}
	}
}

// HoldPruning makes the pruning of a restored project wait. Its retention may have been lengthened since the
// backup, and the wait gives spokes time to send that change back, and an admin time to notice.
func (t *Tx) HoldPruning(project proto.UID) {
	pruneHoldsTable.Put(t.Side(), project[:], &pruneHoldRow{RestoredMS: new(t.clock.ran.Milliseconds())})
}

// EndPruneHold lets a project's pruning go on, until the clock jumps again.
func (t *Tx) EndPruneHold(project proto.UID) {
	jumps := t.clock.unsettledJumps()
	if len(jumps) == 0 {
		pruneHoldsTable.Delete(t.Side(), project[:])
		return
	}
	pruneHoldsTable.Put(t.Side(), project[:], &pruneHoldRow{Accepted: jumps[len(jumps)-1]})
	t.SaveClock(t.now) // or the next start might take the same gap for a new one
}

// PruneLimit returns the time by which a project's runs must have expired to be pruned, and the hold if pruning
// waits. Jumps of the clock up to the length of harmless do not count.
//
// What had expired before a jump does not rest on it, and is still pruned. So a daemon that is switched off every
// night prunes too, though it is never without a hold.
func (v *View) PruneLimit(project proto.UID, harmless time.Duration) (time.Time, *proto.PruneHold) {
	row, limit := v.pruneHoldRow(project), v.now
	var hold proto.PruneHold
	var remaining time.Duration
	jumps := v.clock.unsettledJumps()
	for _, jump := range jumps[slices.IndexFunc(jumps, row.Accepted.equal)+1:] {
		if jump.To.Sub(jump.From) > harmless {
			limit, remaining = instant.Earliest(limit, jump.From), v.clock.settlesIn(jump.RanMS)
			hold.Reason = proto.PruneHeldByClockJump
			hold.Jump.From = instant.Earliest(hold.Jump.From, jump.From)
			hold.Jump.To = instant.Latest(hold.Jump.To, jump.To)
		}
	}
	if row.RestoredMS != nil && v.clock.settlesIn(*row.RestoredMS) > 0 {
		limit, remaining = time.Time{}, max(remaining, v.clock.settlesIn(*row.RestoredMS))
		hold.Reason = proto.PruneHeldByRestore
	}
	if remaining == 0 {
		return limit, nil
	}
	hold.RemainingSeconds = int64((remaining + time.Second - 1) / time.Second)
	return limit, &hold
}
