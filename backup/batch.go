package backup

import (
	"context"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

const (
	batchEvents = 2000
	batchBytes  = 8 << 20
)

// batch ingests events many to a commit, and gathers the next while one is written.
type batch struct {
	store   *fold.Store
	events  []placedEvent
	bytes   int
	writing chan error
}

type placedEvent struct {
	event *fold.Sealed
	at    fold.Placement
	line  int // its number in the backup, or 0 if the event comes from another store
}

func (b *batch) add(ctx context.Context, p placedEvent, size int) error {
	b.events = append(b.events, p)
	b.bytes += size
	if len(b.events) < batchEvents && b.bytes < batchBytes {
		return nil
	}
	if err := b.wait(); err != nil {
		return err
	}
	events, writing := b.events, make(chan error, 1)
	b.events = make([]placedEvent, 0, len(events))
	b.bytes = 0
	b.writing = writing
	go func() { writing <- b.write(ctx, events) }()
	return nil
}

// wait returns the outcome of the commit that is under way, if one is.
func (b *batch) wait() error {
	if b.writing == nil {
		return nil
	}
	defer func() { b.writing = nil }()
	return <-b.writing
}

func (b *batch) flush(ctx context.Context) error {
	if err := b.wait(); err != nil {
		return err
	}
	return b.write(ctx, b.events)
}

func (b *batch) write(ctx context.Context, events []placedEvent) error {
	return b.store.Update(ctx, func(tx *fold.Tx) error {
		for _, p := range events {
			switch added, err := tx.Ingest(p.event, p.at); {
			case added:
			case p.line == 0:
				return errClash("the event " + p.event.UID.String())
			case err != nil:
				return refuseLine(p.line, "%v", err)
			default:
				return refuseLine(p.line, "event %s is in the file twice", p.event.UID)
			}
		}
		return nil
	})
}

func errClash(what string) *proto.Error {
	return proto.Errorf(proto.CodeConflict, "this daemon already has %s, and a merge replaces nothing", what)
}
