package fold

import (
	"fmt"
	"iter"

	"github.com/katacron/katacron/eventlog"
	"github.com/katacron/katacron/internal/table"
)

// SideTable describes a table that is not folded from events. Whatever says what happened belongs
// in the log instead, where backups and replicas have it.
type SideTable struct {
	Holds   string
	Backup  BackupPolicy
	Restore RestorePolicy
	Cluster ClusterPolicy
}

// BackupPolicy says what a backup does with a side table.
type BackupPolicy string

// LeftOut is the policy of a table that no backup holds.
const LeftOut BackupPolicy = "left out"

// RestorePolicy says how a daemon goes on when it has lost a side table, to a restore or to damage.
type RestorePolicy string

// The ways to go on without a side table.
const (
	// Fenced means that nothing which was due before the loss is granted, since it may have run.
	Fenced RestorePolicy = "fenced"
	// StartsAgain means that the work which the table tracks starts from its beginning.
	StartsAgain RestorePolicy = "starts again"
	// StartsNow means that the table is filled from what happens after the loss.
	StartsNow RestorePolicy = "starts from the present"
)

// ClusterPolicy says what daemons that form one hub must do with a side table.
type ClusterPolicy string

// The places of a side table in a cluster.
const (
	// Replicated rows commit on every member together with the events of their transaction.
	Replicated ClusterPolicy = "replicated"
	// LeaderOnly rows are kept by the leader, and start afresh with the next one.
	LeaderOnly ClusterPolicy = "leader only"
)

// sideTables is every table that a daemon keeps beside its log. View.Side reaches no other.
var sideTables = map[string]SideTable{
	"ledger.jobs":      {"how far each job's schedule has been claimed", LeftOut, Fenced, Replicated},
	"ledger.keys":      {"the claims on triggers and one-shots", LeftOut, Fenced, Replicated},
	"ledger.flying":    {"the locks of runs in flight", LeftOut, Fenced, Replicated},
	"ledger.abandoned": {"the locks that ran out, until their runners answer", LeftOut, Fenced, Replicated},
	"ledger.fences":    {"the time up to which a project's claims are unknown", LeftOut, Fenced, Replicated},
	"ledger.cursors":   {"the cursors of functions", LeftOut, StartsAgain, Replicated},

	"federation.cursors":  {"how far a spoke has synced", LeftOut, StartsAgain, Replicated},
	"federation.contacts": {"when each spoke was last heard from", LeftOut, StartsNow, LeaderOnly},
	"webhook.cursors":     {"how far each webhook has been sent", LeftOut, StartsNow, Replicated},
	"retention.cursors":   {"how far the log holds nothing to prune", LeftOut, StartsAgain, Replicated},
	"retention.holds":     {"until when pruning waits after a restore", LeftOut, StartsNow, Replicated},
}

// obsoleteTables are those of format version 1 that held history. The upgrade turns them into events and drops them.
var obsoleteTables = map[string]bool{
	"ledger.skips": true, "monitor.watches": true, "monitor.alerts": true, "monitor.jobs": true, "monitor.cursors": true,
}

// DescribeSideTable returns what is known of the side table with the given name.
func DescribeSideTable(name string) (SideTable, bool) {
	described, ok := sideTables[name]
	return described, ok
}

// Side returns the view's transaction, confined to the side tables. Only a command's view can write.
func (v *View) Side() table.Tx { return sideTx{v.tx} }

type sideTx struct{ tx *eventlog.Tx }

func (s sideTx) check(t eventlog.Table) eventlog.Table {
	if _, listed := sideTables[t.Name]; !listed && !obsoleteTables[t.Name] {
		s.tx.Fail(fmt.Errorf("%s is not a side table", t.Name))
	}
	return t
}

func (s sideTx) Get(t eventlog.Table, key []byte) []byte { return s.tx.Get(s.check(t), key) }
func (s sideTx) Put(t eventlog.Table, key, value []byte) { s.tx.Put(s.check(t), key, value) }
func (s sideTx) Delete(t eventlog.Table, key []byte)     { s.tx.Delete(s.check(t), key) }
func (s sideTx) Drop(t eventlog.Table)                   { s.tx.Drop(s.check(t)) }
func (s sideTx) Fail(err error)                          { s.tx.Fail(err) }

func (s sideTx) Ascend(t eventlog.Table, prefix, after []byte) iter.Seq2[[]byte, []byte] {
	return s.tx.Ascend(s.check(t), prefix, after)
}
