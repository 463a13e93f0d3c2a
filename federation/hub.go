package federation

import (
	"bytes"
	"cmp"
	"context"

	"github.com/oklog/ulid/v2"

	"github.com/katacron/katacron/eventlog"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

// hub answers spokes. It knows no transport: a request is a value, and so is its reply.
type hub struct {
	store *fold.Store
	keys  keys
}

// admit runs in each transaction of an exchange, before anything is read or moved.
func (h *hub) admit(v *fold.View, spoke proto.PublicKey, req *request, out *reply) (proto.Enrollment, error) {
	e, ok := v.Enrollment(req.Enrollment)
	if !ok || e.SpokeKey != spoke || e.Revoked() {
		return e, proto.Errorf(proto.CodeForbidden, "the hub has no live enrollment for this spoke")
	}
	out.hello = helloOf(v, e.ProjectUID)
	out.Diverged = !v.Log().Holds(req.Seen)
	return e, negotiate(out.hello, req.hello)
}

// sync takes what a spoke pushes, and answers with what it lacks.
func (h *hub) sync(ctx context.Context, spoke proto.PublicKey, req *request) (*reply, error) {
	out := new(reply)
	events, malformed := unsealAll(req.Events)
	if len(req.Events) > 0 {
		if err := h.store.Update(ctx, func(tx *fold.Tx) error {
			e, err := h.admit(tx.View, spoke, req, out)
			if err != nil || out.Diverged {
				return err
			}
			out.Refusal = nil
			for out.Taken = 0; out.Taken < len(events); out.Taken++ {
				if err := h.take(tx, &e, events[out.Taken], req.Events[out.Taken].Tag); err != nil {
					out.Refusal = proto.AsError(err)
					return nil
				}
			}
			if malformed != nil {
				out.Refusal = proto.AsError(malformed)
			}
			return nil
		}); err != nil {
			return nil, err
		}
	}
	return out, h.store.View(func(v *fold.View) error {
		e, err := h.admit(v, spoke, req, out)
		if err == nil && !out.Diverged {
			h.page(v, &e, req.After, events[:out.Taken], out)
		}
		return err
	})
}

// unsealAll returns the events before the first malformed one, and what is wrong with that.
func unsealAll(wire []wireEvent) ([]*fold.Sealed, error) {
	events := make([]*fold.Sealed, 0, len(wire))
	for _, w := range wire[:min(len(wire), maxBatchEvents)] {
		event, err := w.unseal()
		if err != nil {
			return events, err
		}
		events = append(events, event)
	}
	return events, nil
}

func (h *hub) take(tx *fold.Tx, e *proto.Enrollment, event *fold.Sealed, tag eventlog.Tag) error {
	project := e.ProjectUID
	_, known := tx.Log().Lookup(event.UID)
	switch {
	case known:
		// A retry, whatever the spoke may write by now. Ingest compares the hash.
	case h.keys.tagged(project, event.Hash(), tag):
		// This hub held it before it was restored, and takes it back from anyone.
	case event.Origin != e.SpokeInstance && tag != eventlog.Tag{}:
		// Handed back under a key that this hub no longer has. It proves nothing,
		// and is no fault of the spoke's.
		return nil
	case event.Origin != e.SpokeInstance || event.ProjectUID != project:
		return proto.Errorf(proto.CodeForbidden, "spoke %s may push only its own events of the project it is enrolled in", e.Name)
	default:
		if err := cmp.Or(
			tx.CheckSpokeWrite(project, e.Terms, event),
			tx.CheckIdentity(project, event),
			tx.CheckReferences(project, event),
		); err != nil {
			return err
		}
	}
	_, err := tx.Ingest(event, fold.Placement{Project: project})
	return err
}

// page fills the reply with the events after the spoke's cursor. Its own events
// are sent too, since it may have been restored, but for those it just pushed.
func (h *hub) page(v *fold.View, e *proto.Enrollment, after int64, pushed []*fold.Sealed, out *reply) {
	has := make(map[proto.UID]bool, len(pushed))
	for _, event := range pushed {
		has[event.UID] = true
	}
	wanted := runFilter(e.Terms)
	var b batch
	out.Through, out.Head = after, v.Log().Head()
	scanned := 0
	for r := range v.Log().Stream(e.ProjectUID, after) {
		if scanned++; scanned > maxScan || !has[r.UID] && wanted(r.Data) && !b.add(r, h.keys.tag(e.ProjectUID, r.Hash)) {
			out.More = true
			break
		}
		out.Through = r.Seq
	}
	out.Events = b.events
}

// runFilter tells whether a spoke is sent an event, without decoding it:
// canonical bytes start with the actor, and end with the type and the UID.
func runFilter(terms proto.Terms) func(event []byte) bool {
	actor, _ := proto.Encode(terms.Actor) // it has passed validation as JSON text
	own := []byte(`{"actor":` + string(actor) + `,`)
	run := []byte(`,"type":"` + proto.RunObserved + `","uid":"`)
	return func(event []byte) bool {
		return terms.Runs == proto.RunsAll || bytes.HasPrefix(event, own) ||
			!bytes.HasSuffix(event[:len(event)-ulid.EncodedSize-len(`"}`)], run)
	}
}
