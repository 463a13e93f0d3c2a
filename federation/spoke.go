package federation

import (
	"context"
	"crypto/rand"
	"fmt"

	"github.com/katacron/katacron/eventlog"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

var cursorsTable = eventlog.Table{Name: "federation.cursors"} // project -> cursor

// cursor is how far a spoke has synced one project. It commits with the events it covers.
type cursor struct {
	Push int64             `json:"push"` // in this log
	Pull int64             `json:"pull"` // in the hub's
	Seen eventlog.Position `json:"seen"`
	// HandBack is how far in this log the hub's own events are pushed too,
	// because the hub may have lost them.
	HandBack int64 `json:"hand_back"`
}

// fromScratch relies on nothing that the hub has said before.
func fromScratch(v *fold.View) cursor { return cursor{HandBack: v.Log().Head().Seq} }

// loadCursor finds none after an import, which keeps events but no bookkeeping.
func loadCursor(v *fold.View, project proto.UID) cursor {
	var c cursor
	if proto.Decode(v.Log().Get(cursorsTable, project[:]), &c) != nil {
		return fromScratch(v)
	}
	return c
}

func (c cursor) save(tx *fold.Tx, project proto.UID) error {
	data, err := proto.Encode(c)
	if err == nil {
		tx.Log().Put(cursorsTable, project[:], data)
	}
	return err
}

// owes reports whether the hub should be sent an event that lies past the push cursor.
func (c cursor) owes(r eventlog.Record) bool { return r.Tag == eventlog.Tag{} || r.Seq <= c.HandBack }

// exchange carries one request to the hub, and returns its reply.
type exchange func(context.Context, *request) (*reply, error)

// spoke syncs one project. It knows no transport, and makes one exchange at a time.
type spoke struct {
	store   *fold.Store
	binding proto.Binding
}

// round is one exchange as the spoke planned it.
type round struct {
	request
	cursor cursor
	seqs   []int64 // of the pushed events
	// scanned is how far the log holds nothing else to push.
	scanned int64
	more    bool
}

// sync exchanges events until neither side has any left. If the hub refuses
// one, those after it wait, and sync reports it once there is nothing to pull.
func (s *spoke) sync(ctx context.Context, send exchange) error {
	for {
		r, err := s.plan()
		if err != nil {
			return err
		}
		answer, err := send(ctx, &r.request)
		if err != nil {
			return err
		}
		if err := s.settle(ctx, r, answer); err != nil {
			return err
		}
		switch {
		case answer.Diverged || answer.More:
		case answer.Refusal != nil:
			refusal := *answer.Refusal
			refusal.Message = fmt.Sprintf("the hub refuses this spoke's event %d, and later ones wait behind it: %s", r.seqs[answer.Taken], refusal.Message)
			return &refusal
		case !r.more:
			return nil
		}
	}
}

func (s *spoke) plan() (*round, error) {
	project := s.binding.ProjectUID
	r := new(round)
	return r, s.store.View(func(v *fold.View) error {
		r.cursor = loadCursor(v, project)
		r.scanned = r.cursor.Push
		var b batch
		n := 0
		for record := range v.Log().Stream(project, r.cursor.Push) {
			owed := r.cursor.owes(record)
			if n++; n > maxScan || owed && !b.add(record, record.Tag) {
				r.more = true
				break
			}
			if r.scanned = record.Seq; owed {
				r.seqs = append(r.seqs, record.Seq)
			}
		}
		r.request = request{
			hello: helloOf(v, project), Enrollment: s.binding.EnrollmentUID, Nonce: rand.Text(),
			Seen: r.cursor.Seen, After: r.cursor.Pull, Events: b.events,
		}
		return nil
	})
}

// settle commits the reply's events together with the cursors that cover them.
func (s *spoke) settle(ctx context.Context, r *round, answer *reply) error {
	if err := negotiate(answer.hello, r.hello); err != nil {
		return err
	}
	events, err := unsealAll(answer.Events)
	if err != nil {
		return err
	}
	whole := answer.Taken == len(r.seqs)
	if !answer.Diverged && (answer.Taken < 0 || answer.Taken > len(r.seqs) || whole == (answer.Refusal != nil) || len(events) != len(answer.Events)) {
		return proto.Errorf(proto.CodeValidation, "the hub's reply does not account for the events exchanged")
	}
	project := s.binding.ProjectUID
	return s.store.Update(ctx, func(tx *fold.Tx) error {
		if tx.Binding(project) != s.binding {
			return proto.Errorf(proto.CodeConflict, "the project's hub changed during the exchange")
		}
		if err := negotiate(answer.hello, helloOf(tx.View, project)); err != nil {
			return err
		}
		if answer.Diverged {
			return fromScratch(tx.View).save(tx, project)
		}
		for i, event := range events {
			if _, err := tx.Ingest(event, fold.Placement{Project: project, Tag: answer.Events[i].Tag}); err != nil {
				return err
			}
		}
		next := r.cursor
		next.Pull, next.Push = answer.Through, r.scanned
		if !whole {
			next.Push = r.seqs[answer.Taken] - 1
		} else if !r.more {
			// What was just pulled needs no pushing.
			for record := range tx.Log().Stream(project, next.Push) {
				if next.owes(record) {
					break
				}
				next.Push = record.Seq
			}
		}
		if next == r.cursor {
			return nil
		}
		next.Seen = answer.Head
		return next.save(tx, project)
	})
}

// pending counts the spoke's own events that the hub has not acknowledged.
func pending(v *fold.View, project proto.UID, c cursor) (n int64) {
	for record := range v.Log().Stream(project, c.Push) {
		if record.Tag == (eventlog.Tag{}) {
			n++
		}
	}
	return n
}
