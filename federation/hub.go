package federation

import (
	"cmp"
	"context"
	"time"

	"github.com/katacron/katacron/eventlog"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

// hub answers spokes. It knows no transport: a request is a value, and so is its reply.
type hub struct {
	store   *fold.Store
	keys    keys
	started time.Time
}

// admit runs in each transaction of an exchange, before anything is read or moved.
func (h *hub) admit(v *fold.View, spoke proto.PublicKey, req *request, out *reply) (proto.Enrollment, error) {
	e, ok := v.Enrollment(req.Enrollment)
	if !ok || e.SpokeKey != spoke || e.Revoked() {
		return e, errNotEnrolled()
	}
	out.hello = helloOf(v, e.ProjectUID)
	out.Diverged = !v.HasPosition(req.Seen)
	if out.Diverged {
		_, other := v.RecordAt(req.Seen.Seq)
		out.Unproven = !other && req.Seen.Seq < v.Head().Seq
	}
	return e, cmp.Or(checkEnabled(v, e.ProjectUID), negotiate(out.hello, req.hello))
}

func errNotEnrolled() error {
	return proto.Errorf(proto.CodeForbidden,
		"the hub has no live enrollment for this spoke: "+
			"it was revoked or replaced, or one side was restored without it").
		WithHint("get a new invite, and run `kata federation join --replace`; unpushed work is kept")
}

func checkEnabled(v *fold.View, project proto.UID) error {
	if v.Binding(project).Disabled {
		return proto.Errorf(proto.CodeUnavailable, "federation of this project is disabled on the hub").
			WithHint("run `kata federation enable` there")
	}
	return nil
}

// sync takes what a spoke pushes, and answers with what it lacks.
func (h *hub) sync(ctx context.Context, spoke proto.PublicKey, req *request) (*reply, error) {
	out, err := h.exchange(ctx, spoke, req)
	if err != nil || !out.Diverged {
		return out, err
	}
	return out, h.store.Update(ctx, func(tx *fold.Tx) error {
		e, _ := tx.Enrollment(req.Enrollment)
		h.noteRestore(tx, e.ProjectUID, out)
		return nil
	})
}

func (h *hub) exchange(ctx context.Context, spoke proto.PublicKey, req *request) (*reply, error) {
	out := new(reply)
	admitted := func(v *fold.View) error { _, err := h.admit(v, spoke, req, out); return err }
	var taken map[proto.UID]bool
	if len(req.Events) > 0 {
		// Events are not decoded until their sender is known to be enrolled.
		if err := h.store.View(admitted); err != nil || out.Diverged {
			return out, err
		}
		pushed := startDecoding(req.Events[:min(len(req.Events), maxBatchEvents)])
		if err := h.store.Update(ctx, func(tx *fold.Tx) error {
			e, err := h.admit(tx.View, spoke, req, out)
			if err == nil && !out.Diverged {
				taken, err = h.acceptPush(tx, &e, pushed, out)
			}
			return err
		}); err != nil {
			return nil, err
		}
	}
	return out, h.store.View(func(v *fold.View) error {
		e, err := h.admit(v, spoke, req, out)
		if err == nil && !out.Diverged {
			h.fillPage(v, &e, req, taken, out)
		}
		return err
	})
}

// acceptPush accepts or rejects as many pushed events as one reply can account for. It returns the UIDs
// of those that are now in the log.
func (h *hub) acceptPush(
	tx *fold.Tx, e *proto.Enrollment, pushed *batchDecoder, out *reply,
) (taken map[proto.UID]bool, err error) {
	q := quarantineOf(tx, e.ProjectUID)
	taken = make(map[proto.UID]bool, len(pushed.wire))
	out.Refused = nil
	for out.Taken = 0; out.Taken < len(pushed.wire) && len(out.Refused) < maxRejections; out.Taken++ {
		i := out.Taken
		event, malformed := pushed.at(i)
		v := rejectionOf(malformed)
		if v == nil {
			v = h.acceptEvent(tx, e, event, pushed.wire[i].Tag)
		}
		if v == nil {
			taken[event.UID] = true
			err = q.accepted(event)
		} else {
			v.Index = i
			out.Refused = append(out.Refused, *v)
			err = q.keepFor(e.Name, pushed.wire[i], v)
		}
		if err != nil {
			return nil, err
		}
	}
	return taken, h.retryHeld(q)
}

func rejectionOf(err error) *rejection {
	if err == nil {
		return nil
	}
	e := proto.AsError(err)
	return &rejection{Reason: &proto.Error{Code: e.Code, Message: truncateUTF8(e.Message, maxReasonBytes)}}
}

// acceptEvent folds one pushed event, or returns why not.
func (h *hub) acceptEvent(tx *fold.Tx, e *proto.Enrollment, event *fold.Sealed, tag eventlog.Tag) *rejection {
	project := e.ProjectUID
	_, known := tx.LookupRecord(event.UID)
	var refusal, leased error
	switch {
	case tx.Pruned(project, event):
		return nil
	case known, tag != eventlog.Tag{} && h.keys.tagged(project, event.Hash(), tag):
		// This is a retry, or an event that this hub held before it was restored. Either is accepted
		// whatever the spoke's present terms are, and Ingest compares the hash.
		//
		// Since the restore, the UID of a lost run may have been given to another run, so that is checked.
		// The exception is an event without a time, which this hub wrote in place of a run that it had
		// not seen. It lacks the run's issue, and any real report of the run overrides it.
		if !known && event.HLCPhysicalMS != 0 {
			if err := tx.CheckRunIdentity(project, event); err != nil {
				return rejectionOf(err)
			}
		}
		_, err := tx.Ingest(event, fold.Placement{Project: project})
		return rejectionOf(err)
	case event.ProjectUID != project && adopting(tx.View, project, e.AdoptThrough):
		refusal = checkAdopted(tx.View, e, event)
	case event.Origin != e.SpokeInstance || event.ProjectUID != project:
		refusal = proto.Errorf(proto.CodeForbidden,
			"spoke %s may push only its own events of the project it is enrolled in, "+
				"and those that this hub's present key vouches for", e.Name)
	default:
		refusal, leased = tx.CheckSpokeWrite(project, e.Terms, event), tx.CheckLease(project, event)
	}
	refusal = cmp.Or(refusal, tx.CheckIdentity(project, event))
	if refusal != nil {
		return rejectionOf(refusal)
	}
	if v := rejectionOf(cmp.Or(tx.CheckReferences(project, event), leased)); v != nil {
		v.Held = true
		return v
	}
	_, err := tx.Ingest(event, fold.Placement{Project: project})
	return rejectionOf(err)
}

// fillPage fills the reply with the events after the spoke's cursor. The spoke's own events are included,
// since it may have been restored, except for those that it has just pushed.
func (h *hub) fillPage(v *fold.View, e *proto.Enrollment, req *request, justPushed map[proto.UID]bool, out *reply) {
	after := req.After
	var b batch
	out.Through, out.Head = after, v.Head()
	scanned := 0
	for r := range v.ProjectRecords(e.ProjectUID, after) {
		scanned++
		wanted := scanned <= maxScan && !justPushed[r.UID] && isSentTo(v, r, e.Terms, req.MachineEvents)
		if scanned > maxScan || wanted && !b.add(r, h.keys.tag(e.ProjectUID, r.Hash)) {
			out.More = true
			break
		}
		out.Through = r.Seq
	}
	out.Events = b.events
}

// isSentTo reports whether a spoke with these terms is sent an event.
func isSentTo(v *fold.View, r eventlog.Record, terms proto.Terms, readsMachineEvents bool) bool {
	switch event := v.Envelope(r); {
	case event.Type.AboutMachine():
		return readsMachineEvents && event.Actor == terms.Actor
	case terms.Runs == proto.RunsAll:
		return true
	case event.Type == proto.RunObserved:
		return event.Actor == terms.Actor
	case event.Type == proto.RunsPruned:
		var prune proto.Prune
		_ = proto.Decode(v.Event(r).Payload, &prune) // the fold has read it
		return prune.Actor == terms.Actor
	default:
		return true
	}
}
