package ledger

import (
	"github.com/katacron/katacron/internal/table"
	"github.com/katacron/katacron/proto"
)

// In format version 1 a ledger also held each job's outcomes and its last 50 skips.
var (
	version1Jobs  = table.Named[version1Row]("ledger.jobs")
	version1Skips = table.Named[[]proto.FireSkip]("ledger.skips")
)

type version1Row struct {
	proto.FireState
	Issued  int64 `json:"issued"`
	Settled int64 `json:"settled"`
}

// Upgrade converts the rows of at most limit jobs from format version 1, and returns the history
// that they held. The caller turns that into events in the same transaction. When nothing is
// returned, nothing is left to convert.
func (l Ledger) Upgrade(limit int) map[proto.UID]proto.FireState {
	rows := map[proto.UID]version1Row{}
	for key, row := range version1Jobs.Entries(l.Tx, nil, nil) {
		if len(rows) == limit {
			break
		}
		rows[proto.UID(key)] = row
	}
	history := map[proto.UID]proto.FireState{}
	for job, row := range rows {
		row.Skips, _ = version1Skips.Get(l.Tx, job[:])
		history[job] = row.FireState
		claimedTable.Put(l.Tx, job[:], &jobRow{
			Through: row.LastScheduleTime, Granted: row.LastScheduleTime, LastTicket: row.Issued,
		})
		version1Jobs.Delete(l.Tx, job[:])
		version1Skips.Delete(l.Tx, job[:])
	}
	return history
}
