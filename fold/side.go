package fold

import (
	"fmt"
	"iter"
	"maps"
	"slices"

	"github.com/katacron/katacron/eventlog"
	"github.com/katacron/katacron/internal/table"
)

// sideTable describes a table that is not folded from events. Whatever says what happened belongs
// in the log instead, where backups and replicas have it.
type sideTable struct {
	Holds   string
	Backup  backupPolicy
	Restore restorePolicy
	Cluster clusterPolicy
}

// backupPolicy says what a backup does with a side table.
type backupPolicy string

// The backups that hold a side table.
const (
	leftOut backupPolicy = "left out"
	// withKeys tables are in the backups that hold the daemon's key, since a cursor may be as secret as that.
	// Each of their keys starts with the UID of a project or a job.
	withKeys backupPolicy = "with the keys"
)

// restorePolicy says how a daemon goes on when it has lost a side table, to a restore or to damage.
type restorePolicy string

// The ways to go on without a side table.
const (
	// fenced means that nothing which was due before the loss is granted, since it may have run.
	fenced restorePolicy = "fenced"
	// startsAgain means that the work which the table tracks starts from its beginning.
	startsAgain restorePolicy = "starts again"
	// startsNow means that the table is filled from what happens after the loss.
	startsNow restorePolicy = "starts from the present"
	// ofOneCluster means that the daemon is no longer a member.
	ofOneCluster restorePolicy = "ends with the cluster"
)

// clusterPolicy says what daemons that form one hub must do with a side table.
type clusterPolicy string

// The places of a side table in a cluster.
const (
	// replicated rows commit on every member together with the events of their transaction.
	replicated clusterPolicy = "replicated"
	// memberOnly rows are about one member's own home, and reach no other.
	memberOnly clusterPolicy = "each member's own"
)

// sideTables is every table that a daemon keeps beside its log. View.Side reaches no other.
var sideTables = map[string]sideTable{
	"ledger.claimed":   {"how far each job's schedule has been claimed", withKeys, fenced, replicated},
	"ledger.keys":      {"the claims on triggers and one-shots", withKeys, fenced, replicated},
	"ledger.flying":    {"the locks of runs in flight", withKeys, fenced, replicated},
	"ledger.abandoned": {"the locks that ran out, until their runners answer", withKeys, fenced, replicated},
	"ledger.fences":    {"the time up to which a project's claims are unknown", leftOut, fenced, replicated},
	"ledger.cursors":   {"the cursors of functions", withKeys, startsAgain, replicated},

	"restore.projects": {"each project's epoch, and its last restore", leftOut, fenced, replicated},
	"restore.recovery": {"the projects that wait for their peers", leftOut, fenced, replicated},
	"home.starts":      {"how often the daemon has started in its home", leftOut, fenced, memberOnly},

	"federation.hubs":    {"the epoch that a spoke follows", withKeys, startsNow, replicated},
	"federation.revoked": {"the revocations that a spoke holds for its hub", withKeys, startsAgain, replicated},

	"clock.readings":      {"the clock's last reading and steps, and the time run", leftOut, startsNow, replicated},
	"federation.cursors":  {"how far a spoke has synced", leftOut, startsAgain, replicated},
	"federation.contacts": {"when each spoke was last heard from", leftOut, startsNow, replicated},
	"webhook.cursors":     {"how far each channel has been sent", leftOut, startsNow, replicated},
	"webhook.waiting":     {"what a channel has refused, or a silence holds back", leftOut, startsNow, replicated},
	"webhook.told":        {"the daemon's own alerts that a channel knows of", leftOut, startsNow, replicated},
	"retention.cursors":   {"how far the log holds nothing to prune", leftOut, startsAgain, replicated},
	"retention.holds":     {"what pruning waits for, after a restore or a jump", leftOut, startsNow, replicated},

	"output.ends": {"the ends of failed runs' output, and the bodies of pings", leftOut, startsNow, replicated},

	"console.sessions": {"the sign-ins to the console, by their secrets' hashes", leftOut, startsNow, replicated},

	"cluster.commit":   {"the number of the last commit, which the log keeps", leftOut, ofOneCluster, memberOnly},
	"cluster.members":  {"the daemons that form the hub", leftOut, ofOneCluster, replicated},
	"cluster.invites":  {"the codes with which a daemon may join them", leftOut, ofOneCluster, replicated},
	"cluster.settings": {"the settings for a member that has none of its own", leftOut, ofOneCluster, replicated},
}

// obsoleteTables are those of format version 1 that held history. The upgrade turns them into events and drops them.
var obsoleteTables = map[string]bool{
	"ledger.jobs": true, "ledger.skips": true,
	"monitor.watches": true, "monitor.alerts": true, "monitor.jobs": true, "monitor.cursors": true,
}

// HasObsoleteTables reports whether the upgrade from format version 1 has yet to finish.
func (v *View) HasObsoleteTables() bool {
	return slices.ContainsFunc(v.tx.Tables(), func(t eventlog.Table) bool { return obsoleteTables[t.Name] })
}

// DropObsoleteTables finishes that upgrade.
func (t *Tx) DropObsoleteTables() {
	for name := range obsoleteTables {
		t.tx.Drop(eventlog.Table{Name: name})
	}
}

// NeedsFence reports whether a daemon that has lost the named table must grant nothing that was due before.
func NeedsFence(name string) bool { return sideTables[name].Restore == fenced || name == "ledger.jobs" }

// SideTablesWithKeys returns the names of the side tables that a backup with the daemon's key holds, in order.
func SideTablesWithKeys() []string {
	isLeftOut := func(name string) bool { return sideTables[name].Backup != withKeys }
	return slices.DeleteFunc(slices.Sorted(maps.Keys(sideTables)), isLeftOut)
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

// send takes a change to the other members of a cluster, if they share the table.
func (s sideTx) send(kind stepKind, t eventlog.Table, fields ...[]byte) {
	if s.tx.IsReplicated() && sideTables[t.Name].Cluster == replicated {
		sendStep(s.tx, kind, append([][]byte{[]byte(t.Name)}, fields...)...)
	}
}

func (s sideTx) Get(t eventlog.Table, key []byte) []byte { return s.tx.Get(s.check(t), key) }
func (s sideTx) Fail(err error)                          { s.tx.Fail(err) }

func (s sideTx) Put(t eventlog.Table, key, value []byte) {
	s.tx.Put(s.check(t), key, value)
	s.send(stepPutRow, t, key, value)
}

func (s sideTx) Delete(t eventlog.Table, key []byte) {
	if s.Get(t, key) != nil {
		s.tx.Delete(t, key)
		s.send(stepDeleteRow, t, key)
	}
}

func (s sideTx) Drop(t eventlog.Table) {
	s.tx.Drop(s.check(t))
	s.send(stepDropTable, t)
}

func (s sideTx) Ascend(t eventlog.Table, prefix, after []byte) iter.Seq2[[]byte, []byte] {
	return s.tx.Ascend(s.check(t), prefix, after)
}
