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
	events  []placed
	bytes   int
	writing chan error
}

type placed struct {
	event *fold.Sealed
	at    fold.Placement
	line  int // of the file that it was read from, if it was
}

func (b *batch) add(ctx context.Context, p placed, size int) error {
	b.events, b.bytes = append(b.events, p), b.bytes+size
	if len(b.events) < batchEvents && b.bytes < batchBytes {
		return nil
	}
	if err := b.wait(); err != nil {
		return err
	}
	events, writing := b.events, make(chan error, 1)
	b.events, b.bytes, b.writing = make([]placed, 0, len(events)), 0, writing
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

func (b *batch) write(ctx context.Context, events []placed) error {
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
