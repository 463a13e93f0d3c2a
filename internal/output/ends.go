package output

import (
	"crypto/sha256"
	"encoding/binary"
	"iter"
	"slices"

	"github.com/katacron/katacron/eventlog"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/table"
	"github.com/katacron/katacron/proto"
)

// This file stores the ends of failed runs' output, within bounds.

// Each end counts in three groups, whose oldest ends make room for a new one. An actor has a bound of its own
// because it can make up any number of machines.
const (
	maxMachineBytes = 4 << 20
	maxActorBytes   = 16 << 20
	maxTotalBytes   = 64 << 20
	// A shorter end counts as this much, which also bounds their number.
	leastEndBytes = 1 << 10
)

// All rows are in one table, so that a daemon which loses it to damage is left with no part of an end. A key's first
// byte says what its row is.
var (
	keptTable   = eventlog.Table{Name: "output.ends"}
	endsTable   = table.Of[keptEnd]{Table: keptTable}
	groupsTable = table.Of[groupRow]{Table: keptTable}
)

const (
	endRows   = 'e' // a keptEnd, by project and run
	textRows  = 't' // its bytes, by the same
	groupRows = 'g' // a groupRow, by group
	orderRows = 'o' // the key of a keptEnd, by group and then by arrival
)

type keptEnd struct {
	Project proto.UID     `json:"project"`
	Run     proto.UID     `json:"run"`
	Machine proto.Machine `json:"machine"`
	Offset  int64         `json:"offset"`
	// Bytes is what the end counts as, and Arrival its place among all.
	Bytes   int64  `json:"bytes"`
	Arrival uint64 `json:"arrival"`
	// PingedJob is set if it holds the bodies of that job's pings. Held says that they wait for a run, which Run only
	// stands for.
	PingedJob proto.UID `json:"pinged_job,omitzero"`
	Held      bool      `json:"held,omitzero"`
}

type groupRow struct {
	Bytes       int64  `json:"bytes"`
	LastArrival uint64 `json:"last_arrival"`
}

// group is the key of a set of ends. All have one length, so that none is the start of another.
type group [16]byte

func groupOf(kind string, project proto.UID, machine proto.Machine) group {
	hash := sha256.Sum256(slices.Concat([]byte(kind), project[:], []byte(machine.Actor+"\x00"+machine.Label)))
	return group(hash[:])
}

var everyEnd = groupOf("all", proto.UID{}, proto.Machine{})

func endsOfActor(project proto.UID, actor string) group {
	return groupOf("actor", project, proto.Machine{Actor: actor})
}

// unsentEnds is those that a spoke has yet to give its hub. It has no groupRow.
func unsentEnds(project proto.UID) group { return groupOf("unsent", project, proto.Machine{}) }

type bound struct {
	group    group
	maxBytes int64
}

// bounds returns the narrowest first, so that a machine's own ends make room before those of others do.
func (e *keptEnd) bounds() []bound {
	if !e.PingedJob.IsZero() {
		return e.pingedBounds()
	}
	return []bound{
		{groupOf("machine", e.Project, e.Machine), maxMachineBytes},
		{endsOfActor(e.Project, e.Machine.Actor), maxActorBytes},
		{everyEnd, maxTotalBytes},
	}
}

func endKey(project, run proto.UID) []byte { return slices.Concat([]byte{endRows}, project[:], run[:]) }

func textKey(project, run proto.UID) []byte {
	return slices.Concat([]byte{textRows}, project[:], run[:])
}

func (g group) key(rows byte) []byte { return append([]byte{rows}, g[:]...) }

func (e *keptEnd) orderKey(g group) []byte {
	return binary.BigEndian.AppendUint64(g.key(orderRows), e.Arrival)
}

// endsIn yields a group's ends, oldest first.
func endsIn(tx table.Tx, g group) iter.Seq[keptEnd] {
	return func(yield func(keptEnd) bool) {
		for _, key := range tx.Ascend(keptTable, g.key(orderRows), nil) {
			if end, ok := endsTable.Get(tx, key); ok && !yield(end) {
				return
			}
		}
	}
}

func oldestIn(tx table.Tx, g group) (keptEnd, bool) {
	for end := range endsIn(tx, g) {
		return end, true
	}
	return keptEnd{}, false
}

func loadEnd(v *fold.View, project, run proto.UID) (proto.OutputEnd, bool) {
	kept, ok := endsTable.Get(v.Side(), endKey(project, run))
	text := slices.Clone(v.Side().Get(keptTable, textKey(project, run)))
	return proto.OutputEnd{RunUID: run, Offset: kept.Offset, Data: text}, ok
}

// keep stores the end that an actor has sent. The first that arrives for a run stays.
func keep(tx *fold.Tx, project proto.UID, actor string, end *proto.OutputEnd) error {
	if err := end.Validate(); err != nil {
		return err
	}
	run, ok := tx.Run(project, end.RunUID)
	switch {
	case !ok:
		return proto.Errorf(proto.CodeNotFound, "there is no run %s in this project", end.RunUID)
	case run.Actor != actor:
		return proto.Errorf(proto.CodeForbidden,
			"run %s is %s's, so %s cannot give its output", run.UID, run.Actor, actor)
	case !run.Status.KeepsOutputEnd():
		return proto.Errorf(proto.CodeConflict, "run %s has not failed, so its output is not kept", run.UID)
	}
	kept := keptEnd{Project: project, Run: run.UID, Machine: run.Machine(), Offset: end.Offset}
	m, known := tx.Machine(project, kept.Machine)
	if keepsOutputToItself(m) {
		return proto.Errorf(proto.CodeConflict, "machine %s has share_output off, so its output is not kept", m.Name)
	} else if known {
		kept.Machine = m.Machine
	}
	if _, has := endsTable.Get(tx.Side(), endKey(project, run.UID)); !has {
		kept.add(tx.Side(), end.Data, tx.Binding(project).Role == proto.RoleSpoke)
	}
	return nil
}

func (e *keptEnd) add(tx table.Tx, text []byte, unsent bool) {
	bounds := e.bounds()
	all, _ := groupsTable.Get(tx, bounds[len(bounds)-1].group.key(groupRows))
	e.Bytes, e.Arrival = max(int64(len(text)), leastEndBytes), all.LastArrival+1
	key := endKey(e.Project, e.Run)
	endsTable.Put(tx, key, e)
	if len(text) > 0 {
		tx.Put(keptTable, textKey(e.Project, e.Run), text)
	}
	if unsent {
		tx.Put(keptTable, e.orderKey(unsentEnds(e.Project)), key)
	}
	for _, b := range bounds {
		row, _ := groupsTable.Get(tx, b.group.key(groupRows))
		groupsTable.Put(tx, b.group.key(groupRows), &groupRow{Bytes: row.Bytes + e.Bytes, LastArrival: e.Arrival})
		tx.Put(keptTable, e.orderKey(b.group), key)
	}
	for _, b := range bounds {
		b.enforce(tx)
	}
}

func (b bound) enforce(tx table.Tx) {
	for {
		row, _ := groupsTable.Get(tx, b.group.key(groupRows))
		oldest, ok := oldestIn(tx, b.group)
		if !ok || row.Bytes <= b.maxBytes {
			return
		}
		oldest.remove(tx)
	}
}

func (e *keptEnd) remove(tx table.Tx) {
	endsTable.Delete(tx, endKey(e.Project, e.Run))
	tx.Delete(keptTable, textKey(e.Project, e.Run))
	tx.Delete(keptTable, e.orderKey(unsentEnds(e.Project)))
	for _, b := range e.bounds() {
		tx.Delete(keptTable, e.orderKey(b.group))
		row, _ := groupsTable.Get(tx, b.group.key(groupRows))
		row.Bytes -= e.Bytes
		if row.Bytes > 0 {
			groupsTable.Put(tx, b.group.key(groupRows), &row)
		} else {
			groupsTable.Delete(tx, b.group.key(groupRows))
		}
	}
}

// Merge moves a project's output to the one that it was merged into.
func Merge(tx *fold.Tx, source, target proto.UID) {
	for _, all := range []group{everyEnd, everyPinged} {
		for _, end := range slices.Collect(endsIn(tx.Side(), all)) {
			if end.Project == source {
				text := slices.Clone(tx.Side().Get(keptTable, textKey(source, end.Run)))
				end.remove(tx.Side())
				end.Project = target
				end.add(tx.Side(), text, false)
			}
		}
	}
}

// Keep stores the end that a runner has sent, under the actor that the caller has checked. A spoke passes it on.
func (r *Relay) Keep(tx *fold.Tx, project proto.UID, actor string, end *proto.OutputEnd) error {
	tx.OnCommit(func() { r.peers.SyncSoon(project) })
	return keep(tx, project, actor, end)
}
