package federation

import (
	"time"

	"github.com/katacron/katacron/eventlog"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/table"
	"github.com/katacron/katacron/proto"
)

var cursorsTable = table.Named[cursor]("federation.cursors") // by project

// cursor is how far a spoke has synced one project. It commits with the events it covers.
type cursor struct {
	Push    int64             `json:"push"` // in this log
	Pull    int64             `json:"pull"` // in the hub's
	Seen    eventlog.Position `json:"seen"`
	SeenTag eventlog.Tag      `json:"seen_tag,omitzero"`
	// ResendThrough is how far in this log the hub's own events are pushed too,
	// because the hub may have lost them.
	ResendThrough int64 `json:"hand_back"`
	// BaselineThrough is the hub's head when a baseline began. It is zero once the baseline is complete.
	BaselineThrough int64     `json:"horizon,omitzero"`
	HubRestoredAt   time.Time `json:"hub_restored_at,omitzero"`
	// HubReadsMachineEvents is what the hub said in its last reply. Until it says so, such events are
	// not pushed, and Withheld is the first of them: the push goes back there once the hub can read it.
	HubReadsMachineEvents bool  `json:"hub_reads_machine_events,omitzero"`
	Withheld              int64 `json:"withheld,omitzero"`
	// Removed says that the hub has removed this machine.
	Removed bool `json:"removed,omitzero"`
	// Epoch is that of the hub which gave the last reply.
	Epoch       proto.UID        `json:"epoch,omitzero"`
	Revocations revocationCursor `json:"revocations,omitzero"`
}

// revocationCursor is how far revocations have been exchanged. Its zero value exchanges them all.
type revocationCursor struct {
	Pull int64 `json:"pull,omitzero"` // in the hub's log
	// HandedBack is the last that was handed back, and AllHandedBack says that none is left.
	HandedBack    proto.UID `json:"handed_back,omitzero"`
	AllHandedBack bool      `json:"all_handed_back,omitzero"`
}

// initialCursor returns a cursor that pulls and pushes everything, and so relies on nothing that the hub has said.
func initialCursor(v *fold.View) cursor { return cursor{ResendThrough: v.Head().Seq} }

// loadCursor returns a project's cursor. No backup holds it, so after an import the sync starts over.
func loadCursor(v *fold.View, project proto.UID) cursor {
	if c, ok := cursorsTable.GetIfReadable(v.Side(), project[:]); ok {
		return c
	}
	return initialCursor(v)
}

func (c cursor) save(tx *fold.Tx, project proto.UID) { cursorsTable.Put(tx.Side(), project[:], &c) }

// mustPush reports whether the hub should be sent an event that lies past the push cursor.
func (c cursor) mustPush(r eventlog.Record) bool {
	return r.Tag == eventlog.Tag{} || r.Seq <= c.ResendThrough
}

// pending counts the spoke's own events that the hub has not acknowledged.
func pending(v *fold.View, project proto.UID, c cursor) (n int64) {
	for record := range v.ProjectRecords(project, c.Push) {
		if record.Tag == (eventlog.Tag{}) {
			n++
		}
	}
	return n
}
