package output

import (
	"context"
	"time"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

// This file sees one request through, to a runner of this daemon or to a spoke.

const (
	// A runner that has lost its connection is back within this time.
	reconnectTime = 2500 * time.Millisecond
	// A runner has this long to answer, and a spoke to take a request, beyond the time that the request may wait.
	answerTime = 4 * time.Second
	// A spoke that has taken a request must ask its runner, and send the piece over a link that may be slow.
	spokeAnswerTime = 15 * time.Second
	// A request is looked at this often while it waits. A wake-up that was lost is then sent again.
	recheckEvery = 250 * time.Millisecond
)

// These refusals do not travel.
const (
	tooManyReads proto.OutputRefusal = "too_many_reads"
	stopping     proto.OutputRefusal = "stopping"
)

func refuse(refusal proto.OutputRefusal) proto.OutputAnswer {
	return proto.OutputAnswer{Refusal: refusal}
}

func waitOf(req *proto.OutputRequest) time.Duration {
	return time.Duration(req.WaitSeconds) * time.Second
}

// await opens a request, and returns its answer. It calls giveUp at once and then from time to time, and returns the
// first refusal that it gives.
func (r *Relay) await(
	ctx context.Context, s supplier, req question, giveUp func(*pending) proto.OutputRefusal,
) proto.OutputAnswer {
	req.ID = proto.NewUID(time.Now())
	p := r.add(s, req)
	if p == nil {
		return refuse(tooManyReads)
	}
	defer r.withdraw(s, req.ID)
	ticker := time.NewTicker(recheckEvery)
	defer ticker.Stop()
	for {
		if refusal := giveUp(p); refusal != "" && len(p.answer) == 0 {
			return refuse(refusal)
		}
		select {
		case answer := <-p.answer:
			return answer
		case <-ticker.C:
		case <-ctx.Done():
			return refuse(stopping)
		}
	}
}

// keepsOutputToItself reports whether a machine's runner has said that share_output is off. The runner enforces
// that; a daemon goes by it to answer at once, and to drop what it has kept.
func keepsOutputToItself(m *fold.MachineRecord) bool {
	return m != nil && !m.Report.UID.IsZero() && !m.Report.SharesOutput
}

// askRunner asks a runner that talks to this daemon. m is its machine's record, if there is one.
func (r *Relay) askRunner(ctx context.Context, s supplier, m *fold.MachineRecord, req question) proto.OutputAnswer {
	if keepsOutputToItself(m) && req.reader == "" {
		return refuse(proto.OutputNotShared)
	}
	began := time.Now()
	// listenedAt is when the runner was last seen to listen, and listensSince when it last began to.
	listenedAt, listensSince := began, began
	return r.await(ctx, s, req, func(*pending) proto.OutputRefusal {
		var listens, onThisHost bool
		r.withQueue(s, func(q *queue) { listens, onThisHost = len(q.listeners) > 0, r.onThisHost[s] })
		if listens {
			listenedAt = time.Now()
			if time.Since(listensSince) > waitOf(&req.OutputRequest)+answerTime {
				return proto.OutputNoAnswer
			}
			return ""
		}
		listensSince = time.Now()
		isUp := m != nil && m.Report.State == proto.RunnerUp
		switch {
		case keepsOutputToItself(m) && !onThisHost && !m.Report.BesideDaemon:
			// Such a runner does not listen from another host. One on this host may have yet to come back.
			if isUp && time.Since(r.started) < reconnectTime {
				return ""
			}
			return proto.OutputNotShared
		case isUp && time.Since(listenedAt) < reconnectTime:
			return ""
		default:
			return proto.OutputNoRunner
		}
	})
}

// askSpoke asks the runner beside a spoke.
func (r *Relay) askSpoke(ctx context.Context, e *proto.Enrollment, req proto.OutputRequest) proto.OutputAnswer {
	began, s := time.Now(), supplier{enrollment: e.UID}
	return r.await(ctx, s, question{OutputRequest: req}, func(p *pending) proto.OutputRefusal {
		var sent bool
		r.withQueue(s, func(*queue) { sent = p.sent })
		switch waited := time.Since(began); {
		case !sent && waited > answerTime, waited > waitOf(&req)+spokeAnswerTime:
			return proto.OutputNoAnswer
		case !sent:
			r.peers.WakeSpoke(e)
		}
		return ""
	})
}
