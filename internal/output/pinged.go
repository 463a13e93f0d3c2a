package output

import (
	"bytes"
	"context"
	"slices"
	"time"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/table"
	"github.com/katacron/katacron/proto"
)

// This file keeps the bodies of pings, which are the only copy of their runs' output. They are stored as the ends of
// failed runs are, within bounds of their own, so that neither kind pushes the other out.

const (
	maxPingedRunBytes     = proto.MaxOutputPieceBytes
	maxPingedJobBytes     = 4 << 20
	maxPingedProjectBytes = 64 << 20
	maxPingedTotalBytes   = 128 << 20
)

var everyPinged = groupOf("pinged", proto.UID{}, proto.Machine{})

func (e *keptEnd) pingedBounds() []bound {
	return []bound{
		{groupOf("job", e.PingedJob, proto.Machine{}), maxPingedJobBytes},
		{pingedIn(e.Project), maxPingedProjectBytes},
		{everyPinged, maxPingedTotalBytes},
	}
}

func pingedIn(project proto.UID) group { return groupOf("pinged project", project, proto.Machine{}) }

// Pinged is the output of one job's pinged runs.
type Pinged struct {
	Tx           table.Tx
	Project, Job proto.UID
}

// Add appends a body to a run's output.
func (p Pinged) Add(run proto.UID, body []byte) {
	p.appendTo(keptEnd{Project: p.Project, Run: run, PingedJob: p.Job}, body)
}

// Has reports whether a body is part of a run's output.
func (p Pinged) Has(run proto.UID, body []byte) bool {
	return bytes.Contains(p.Tx.Get(keptTable, textKey(p.Project, run)), body)
}

// Hold keeps a body for the next run that has an occurrence key or, if that is empty, for the next of any.
func (p Pinged) Hold(key string, body []byte) {
	p.appendTo(keptEnd{Project: p.Project, Run: p.heldUnder(key), PingedJob: p.Job, Held: true}, body)
}

// TakeHeld gives a new run what was held for it.
func (p Pinged) TakeHeld(run proto.UID, key string) {
	for _, key := range slices.Compact([]string{"", key}) {
		if held, ok := endsTable.Get(p.Tx, endKey(p.Project, p.heldUnder(key))); ok {
			text := slices.Clone(p.Tx.Get(keptTable, textKey(p.Project, held.Run)))
			held.remove(p.Tx)
			p.appendTo(keptEnd{Project: p.Project, Run: run, PingedJob: p.Job, Offset: held.Offset}, text)
		}
	}
}

func (p Pinged) heldUnder(key string) proto.UID {
	return proto.DeriveUID(p.Job, time.Unix(0, 0), "held output", key)
}

// appendTo starts each body on a line of its own. Past the bound, the start of the output makes room.
func (p Pinged) appendTo(end keptEnd, body []byte) {
	if len(body) == 0 {
		return
	}
	var text []byte
	if old, ok := endsTable.Get(p.Tx, endKey(end.Project, end.Run)); ok {
		text, end.Offset = slices.Clone(p.Tx.Get(keptTable, textKey(end.Project, end.Run))), old.Offset
		old.remove(p.Tx)
		if !bytes.HasSuffix(text, []byte("\n")) {
			text = append(text, '\n')
		}
	}
	text = append(text, body...)
	excess := max(len(text)-maxPingedRunBytes, 0)
	end.Offset += int64(excess)
	end.add(p.Tx, text[excess:], false)
}

// readPinged waits for more output as a runner would, if the query asks for that.
func (r *Relay) readPinged(ctx context.Context, q *Query) (out proto.OutputResponse, err error) {
	deadline := time.Now().Add(time.Duration(q.WaitSeconds) * time.Second)
	for {
		err = r.store.View(func(v *fold.View) error { out = pingedPiece(v, q); return nil })
		if err != nil || out.Ended || len(out.Data) > 0 || !time.Now().Before(deadline) {
			return out, err
		}
		select {
		case <-time.After(recheckEvery):
		case <-ctx.Done():
			return out, nil
		}
	}
}

func pingedPiece(v *fold.View, q *Query) (out proto.OutputResponse) {
	end, kept := loadEnd(v, q.Project, q.Run.UID)
	run, _ := v.Run(q.Project, q.Run.UID) // if it has just been pruned, it has ended
	out.OutputPiece = pieceOf(&end, q.Offset)
	out.Ended = run.Status != proto.RunRunning
	switch {
	case out.Offset > q.Offset:
		out.KeptBecause = proto.Errorf(proto.CodeNotFound, "the pings of one run keep %d KiB", maxPingedRunBytes>>10)
	case !kept && out.Ended:
		out.KeptBecause = proto.Errorf(proto.CodeNotFound,
			"the run's pings had no body, or that has made room for newer ones or was lost to a restore")
	}
	return out
}
