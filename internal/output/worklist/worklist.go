// Package worklist works through the requests for output that wait for a runner or a spoke. Whoever asks sends the
// whole list each time, so a list that is lost or repeated does no harm.
package worklist

import (
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/katacron/katacron/proto"
)

// MaxRequests is the most that one list holds.
const MaxRequests = 32

// List is the requests that have been started. Its zero value is empty. It is not safe for concurrent use.
type List struct {
	started map[proto.UID]context.CancelFunc
	working sync.WaitGroup
}

// Update starts work on each request that is new, and ends the work on those that are no longer listed.
func (l *List) Update(
	ctx context.Context, open []proto.OutputRequest, work func(context.Context, proto.OutputRequest),
) {
	open = open[:min(len(open), MaxRequests)]
	maps.DeleteFunc(l.started, func(id proto.UID, cancel context.CancelFunc) bool {
		listed := slices.ContainsFunc(open, func(req proto.OutputRequest) bool { return req.ID == id })
		if !listed {
			cancel()
		}
		return !listed
	})
	if l.started == nil {
		l.started = map[proto.UID]context.CancelFunc{}
	}
	for _, req := range open {
		if l.started[req.ID] == nil {
			ctx, cancel := context.WithCancel(ctx)
			l.started[req.ID] = cancel
			l.working.Go(func() { work(ctx, req) })
		}
	}
}

// Close ends all work, and waits for that.
func (l *List) Close() {
	for _, cancel := range l.started {
		cancel()
	}
	l.working.Wait()
}
