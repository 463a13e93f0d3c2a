package cluster

import (
	"context"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/katacron/katacron/proto"
)

const spoolPath = "/spool"

// SendSpooled takes a record from this member's spool to the hub, and returns the hub's answer. Sending one twice does
// no harm.
func (m *Member) SendSpooled(ctx context.Context, record jsontext.Value) (answer error) {
	err := m.withLeader(ctx,
		func(_ *Term, hub Hub) error { answer = hub.TakeSpooled(ctx, record); return nil },
		func(leader *knownLeader) error {
			if _, answer = call[struct{}](ctx, m.calls, leader.peer, spoolPath, record); !isAnswer(answer) {
				return answer
			}
			return nil
		})
	if err != nil {
		return err
	}
	return answer
}

func (t *Term) answerSpooled(ctx context.Context, from proto.UID, record *jsontext.Value) (struct{}, error) {
	// A leader that has been deposed could refuse a record for a job that it has not heard of.
	if err := t.Confirm(); err != nil || !t.hasMember(from) {
		return struct{}{}, errNotLeading()
	}
	return struct{}{}, (*t.hub.Load()).TakeSpooled(ctx, *record)
}
