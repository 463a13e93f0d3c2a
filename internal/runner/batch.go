package runner

import (
	"context"
	"sync"

	"github.com/katacron/katacron/proto"
)

// maxBatchOps is less than a request may hold, so that the first runs start while the rest are being claimed.
const maxBatchOps = 250

// batcher sends a project's operations on claims, all that are waiting in one request.
type batcher struct {
	p *project

	mu      sync.Mutex
	waiting []*batched
	sending bool
}

type batched struct {
	op     *proto.ClaimOp
	result proto.ClaimResult
	err    error
	done   chan struct{}
}

// do returns an error if the outcome is unknown.
func (b *batcher) do(op *proto.ClaimOp) (proto.ClaimResult, error) {
	w := &batched{op: op, done: make(chan struct{})}
	b.mu.Lock()
	b.waiting = append(b.waiting, w)
	if !b.sending {
		b.sending = true
		go b.send()
	}
	b.mu.Unlock()
	<-w.done
	return w.result, w.err
}

func (b *batcher) send() {
	for {
		b.mu.Lock()
		waiting := b.waiting
		b.sending = len(waiting) > 0
		b.mu.Unlock()
		if len(waiting) == 0 {
			return
		}
		results, err := b.request(waiting)
		n := len(results)
		if err != nil {
			n = len(waiting) // the rest would only fail in the same way, after another timeout
		}
		b.mu.Lock()
		b.waiting = b.waiting[n:]
		b.mu.Unlock()
		for i, w := range waiting[:n] {
			w.err = err
			if err == nil {
				w.result = results[i]
			}
			close(w.done)
		}
	}
}

// maxEncodedSize is an upper bound on the size of the operation's JSON. Text may grow sixfold when it is escaped.
func maxEncodedSize(op *proto.ClaimOp) int {
	text := len(op.Message) + 2*len(op.Due.Key) + len(op.Run.ExecutorLabel)
	if op.Skip != nil {
		text += len(op.Skip.Detail) + len(op.Skip.Key) + len(op.Skip.Runner)
	}
	return 1000 + len(op.Cursor) + 6*text
}

func (b *batcher) request(waiting []*batched) ([]proto.ClaimResult, error) {
	req := proto.ClaimsRequest{Actor: b.p.r.actor}
	size := 0
	for _, w := range waiting[:min(len(waiting), maxBatchOps)] {
		size += maxEncodedSize(w.op)
		if size > proto.MaxClaimBytes {
			break
		}
		req.Ops = append(req.Ops, *w.op)
	}
	ctx, cancel := context.WithTimeout(b.p.r.apiCtx, requestTimeout)
	defer cancel()
	api, err := b.p.api()
	if err != nil {
		return nil, err
	}
	response, err := api.Claims(ctx, req)
	if n := len(response.Results); err == nil && (n == 0 || n > len(req.Ops)) {
		err = proto.Errorf(proto.CodeUnavailable, "the answer does not account for the claims that were asked")
	}
	return response.Results, timeoutAsUnavailable(err)
}
