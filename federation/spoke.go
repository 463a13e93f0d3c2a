package federation

import (
	"cmp"
	"context"
	"crypto/rand"
	"slices"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

// exchange carries one request to the hub, and returns its reply.
type exchange func(context.Context, *request) (*reply, error)

// spoke syncs one project. It knows no transport, and makes one exchange at a time.
type spoke struct {
	store   *fold.Store
	binding proto.Binding
	version string
	// troubles may be nil.
	troubles func() []proto.AlertCause
	// hubIsRecovering says that the hub has just refused a push. It is then offered one event, not a whole batch.
	hubIsRecovering bool
	// room is what the link allows for the next request.
	room pushRoom
	head unsavedHead
}

// pushRoom is how large a request may be. Its zero value allows the largest.
type pushRoom struct {
	bytes int
	// strict keeps back even a first event that is larger, until the hub has said whether it takes parts.
	strict bool
}

// round is one exchange as the spoke planned it.
type round struct {
	request
	cursor cursor
	seqs   []int64 // of the pushed events
	// scanned is how far the log was read. Up to there, it holds nothing to push but the events in seqs.
	scanned int64
	more    bool
	// withheld is the first event that was left out because the hub might not be able to read it.
	withheld int64
	// Once the reply is applied, moved says that it took or brought something, and pulledAll that the hub had no more.
	moved, pulledAll bool
}

// syncOnce makes one exchange, and reports whether neither side has any events left.
func (s *spoke) syncOnce(ctx context.Context, send exchange) (r *round, done bool, err error) {
	if r, err = s.plan(); err != nil {
		return nil, false, err
	}
	answer, err := refusingReplaced(send)(ctx, &r.request)
	s.hubIsRecovering = proto.HoldingState(err) == proto.StateRecovering
	if err == nil {
		err = s.applyReply(ctx, r, answer)
	}
	return r, err == nil && r.done(answer), err
}

func (r *round) done(answer *reply) bool {
	return !answer.Diverged && !answer.More && !r.more && answer.Taken == len(r.seqs)
}

// accountedFor reports whether a reply's count and rejections fit the events that were pushed.
func (r *round) accountedFor(answer *reply) bool {
	if answer.Taken > len(r.seqs) || answer.Taken < min(len(r.seqs), 1) {
		return false
	}
	return !slices.ContainsFunc(answer.Refused, func(v rejection) bool {
		return v.Index < 0 || v.Index >= answer.Taken || v.Reason == nil
	})
}

// outdatedBy reports whether the stored cursor has been moved or reset since the round was planned.
func (r *round) outdatedBy(stored cursor) bool {
	moved := stored.Push != r.cursor.Push || stored.Pull != r.cursor.Pull || stored.Seen != r.cursor.Seen ||
		stored.Epoch != r.cursor.Epoch
	moreToResend := stored.ResendThrough > r.cursor.ResendThrough && stored.Pull != 0
	return moved || moreToResend
}

func (s *spoke) request(v *fold.View) request {
	project := s.binding.ProjectUID
	c := s.head.applyTo(loadCursor(v, project))
	return request{
		hello:         helloOf(v, project),
		FollowsEpochs: true,
		Epoch:         loadFollowed(v, project).Epoch,
		CursorEpoch:   c.Epoch,
		Seen:          c.Seen,
		SeenTag:       c.SeenTag,
		Enrollment:    s.binding.EnrollmentUID,
		Nonce:         rand.Text(),
		Version:       s.version,
		Now:           v.Now(),
	}
}

func (s *spoke) plan() (*round, error) {
	project := s.binding.ProjectUID
	r := new(round)
	var troubles []proto.AlertCause
	if s.troubles != nil {
		troubles = s.troubles()
	}
	return r, s.store.View(func(v *fold.View) error {
		r.cursor = loadCursor(v, project)
		r.scanned = r.cursor.Push
		r.request = s.request(v)
		r.After, r.RevokedAfter, r.Troubles = r.cursor.Pull, r.cursor.Revocations.Pull, troubles
		if !r.cursor.Revocations.AllHandedBack {
			r.Revoked, r.MoreRevoked = heldRevocations(v, project, r.cursor.Revocations.HandedBack, s.room.bytes)
		}
		r.more = r.MoreRevoked
		if !r.MoreRevoked {
			s.fillPush(v, r)
		}
		r.More = r.more
		return nil
	})
}

func (s *spoke) fillPush(v *fold.View, r *round) {
	b := newBatch(s.room.bytes, len(r.Revoked)*revocationBytes, !s.room.strict)
	n := 0
	for record := range v.ProjectRecords(s.binding.ProjectUID, r.cursor.Push) {
		push := r.cursor.mustPush(record)
		if push && !r.cursor.HubReadsMachineEvents && v.Envelope(record).Type.AboutMachine() {
			push = false
			r.withheld = cmp.Or(r.withheld, record.Seq)
		}
		n++
		if n > maxScan || push && (s.hubIsRecovering && len(r.seqs) > 0 || !b.add(record, record.Tag)) {
			r.more = true
			break
		}
		r.scanned = record.Seq
		if push {
			r.seqs = append(r.seqs, record.Seq)
		}
	}
	r.Events = b.events
}

// applyReply commits the reply's events together with the cursors that cover them.
func (s *spoke) applyReply(ctx context.Context, r *round, answer *reply) error {
	if err := negotiate(answer.hello, r.hello); err != nil {
		return err
	}
	events, err := decodeEvents(answer.Events)
	if err != nil {
		return err
	}
	newEpoch := answer.Epoch.UID != r.cursor.Epoch
	if !answer.Diverged && !newEpoch && !r.accountedFor(answer) {
		return proto.Errorf(proto.CodeValidation, "the hub's reply does not account for the events pushed")
	}
	project := s.binding.ProjectUID
	return s.store.Update(ctx, func(tx *fold.Tx) error {
		if tx.Binding(project) != s.binding {
			return proto.Errorf(proto.CodeConflict, "the project's federation was changed during the exchange")
		}
		if err := negotiate(answer.hello, helloOf(tx.View, project)); err != nil {
			return err
		}
		if err := checkEpoch(loadFollowed(tx.View, project).Epoch, answer); err != nil {
			return err
		}
		follow(tx, project, answer.Epoch)
		if r.outdatedBy(loadCursor(tx.View, project)) {
			r.more = true // drop the reply, and plan another round
			return nil
		}
		q := quarantineOf(tx, project)
		if answer.Diverged || newEpoch {
			r.more = true
			return r.startOver(q, answer)
		}
		r.moved, r.pulledAll = answer.Taken > 0 || answer.Through > r.After, !answer.More
		holdRevocations(tx, project, answer.Revoked)
		if err := q.withdraw(s.binding.Terms.Name, r.Events, answer.Refused); err != nil {
			return err
		}
		for i, event := range events {
			if _, err := tx.Ingest(event, fold.Placement{Project: project, Tag: answer.Events[i].Tag}); err != nil {
				return err
			}
			if err := q.accepted(event); err != nil {
				return err
			}
		}
		s.storeCursor(tx, r.cursor, r.advance(tx.View, project, answer))
		return nil
	})
}

// startOver sets the cursors for a hub that was restored. One that holds all that the spoke relies on is not sent
// the events again. It may still lack a revocation that an earlier restore made it forget.
func (r *round) startOver(q quarantine, answer *reply) error {
	again := r.cursor
	if answer.Diverged {
		if err := q.putBackHeld(); err != nil {
			return err
		}
		again = initialCursor(q.tx.View)
		again.HubRestoredAt = q.tx.Now()
		if answer.Unproven {
			again.HubRestoredAt = r.cursor.HubRestoredAt
		}
	}
	again.HubReadsMachineEvents = answer.MachineEvents
	again.Epoch, again.Revocations = answer.Epoch.UID, revocationCursor{}
	again.save(q.tx, q.project)
	return nil
}

func (r *round) advance(v *fold.View, project proto.UID, answer *reply) cursor {
	next := r.cursor
	next.Revocations = revocationCursor{Pull: answer.RevokedThrough, AllHandedBack: !r.MoreRevoked}
	if r.MoreRevoked {
		next.Revocations.HandedBack = r.Revoked[len(r.Revoked)-1].UID
	}
	// Seen follows the hub's head even when nothing else moves, because an older event could be pruned.
	next.Pull, next.Push, next.Seen = answer.Through, r.scanned, answer.Head
	next.SeenTag = answer.HeadTag
	if !answer.More || next.BaselineThrough != 0 && next.Pull >= next.BaselineThrough {
		next.BaselineThrough = 0
	} else if r.After == 0 {
		next.BaselineThrough = answer.Head.Seq
	}
	if answer.Taken < len(r.seqs) {
		next.Push = r.seqs[answer.Taken] - 1
	} else if !r.more {
		// What was just pulled needs no pushing.
		for record := range v.ProjectRecords(project, next.Push) {
			if next.mustPush(record) {
				break
			}
			next.Push = record.Seq
		}
	}
	next.HubReadsMachineEvents = answer.MachineEvents
	next.Withheld = cmp.Or(next.Withheld, r.withheld)
	if answer.MachineEvents && next.Withheld != 0 {
		next.Push = min(next.Push, next.Withheld-1)
		next.Withheld = 0
		r.more = true
	}
	return next
}
