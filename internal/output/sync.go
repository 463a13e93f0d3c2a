package output

import (
	"context"
	"slices"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/output/worklist"
	"github.com/katacron/katacron/proto"
)

// This file is what a sync asks of a relay: first on a hub, and then on a spoke.

// RequestsFor takes a spoke's answers, and returns the requests that are still open for it.
func (r *Relay) RequestsFor(enrollment proto.UID, answers []proto.OutputAnswer) []proto.OutputRequest {
	s := supplier{enrollment: enrollment}
	for _, answer := range answers {
		if answer.Validate() == nil {
			r.deliver(s, answer)
		}
	}
	return r.list(s, "")
}

// KeepFromSpoke returns nil once an end is on disk, or is one that the hub will never keep.
func (r *Relay) KeepFromSpoke(ctx context.Context, e *proto.Enrollment, end *proto.OutputEnd) error {
	return r.store.Update(ctx, func(tx *fold.Tx) error {
		_ = keep(tx, e.ProjectUID, e.Actor, end) // it refuses before it writes, and sending it again would not help
		return nil
	})
}

// hubRequests is what a spoke does for the hub of one project.
type hubRequests struct {
	work worklist.List
	// answers holds those that are ready, oldest first, for as long as the hub lists their requests.
	answers []proto.OutputAnswer
}

// Answers returns those that wait for a sync.
func (r *Relay) Answers(project proto.UID) []proto.OutputAnswer {
	r.mu.Lock()
	defer r.mu.Unlock()
	if h := r.forHub[project]; h != nil {
		return slices.Clone(h.answers)
	}
	return nil
}

// TakeRequests passes the hub's open requests on to this daemon's runners.
func (r *Relay) TakeRequests(project proto.UID, open []proto.OutputRequest) {
	r.mu.Lock()
	defer r.mu.Unlock()
	h := r.forHub[project]
	if h == nil {
		h = new(hubRequests)
		r.forHub[project] = h
	}
	h.answers = slices.DeleteFunc(h.answers, func(answer proto.OutputAnswer) bool {
		return !slices.ContainsFunc(open, func(req proto.OutputRequest) bool { return req.ID == answer.ID })
	})
	h.work.Update(r.ctx, open, func(ctx context.Context, req proto.OutputRequest) {
		select {
		case <-r.connected:
		case <-ctx.Done():
			return
		}
		answer := r.answerHub(ctx, project, req)
		answer.ID = req.ID
		r.mu.Lock()
		isWanted := ctx.Err() == nil
		if isWanted {
			h.answers = append(h.answers, answer)
		}
		r.mu.Unlock()
		if isWanted {
			r.peers.SyncSoon(project)
		}
	})
}

func (r *Relay) answerHub(ctx context.Context, project proto.UID, req proto.OutputRequest) proto.OutputAnswer {
	req.WaitSeconds = min(req.WaitSeconds, proto.MaxOutputWaitSeconds)
	s := supplier{project: project}
	var m *fold.MachineRecord
	if err := r.store.View(func(v *fold.View) error {
		s.machine = proto.Machine{Actor: v.Binding(project).Terms.Actor, Label: req.Label}
		m, _ = v.Machine(project, s.machine)
		return nil
	}); err != nil {
		return refuse(proto.OutputNoAnswer)
	}
	// Whatever the hub says, its reader is not on this host.
	answer := r.askRunner(ctx, s, m, question{OutputRequest: req})
	if answer.Refusal == tooManyReads {
		return refuse(proto.OutputNoAnswer)
	}
	return answer
}

// NextEnd returns the oldest end that the hub has yet to be given, or nil.
func (r *Relay) NextEnd(v *fold.View, project proto.UID) *proto.OutputEnd {
	for kept := range endsIn(v.Side(), unsentEnds(project)) {
		if !kept.isObsolete(v) {
			end, _ := loadEnd(v, project, kept.Run)
			return &end
		}
	}
	return nil
}

// MarkSent notes that the hub has an end. The spoke keeps its copy, for when its runner is away.
func (r *Relay) MarkSent(ctx context.Context, project, run proto.UID) error {
	return r.store.Update(ctx, func(tx *fold.Tx) error {
		if kept, ok := endsTable.Get(tx.Side(), endKey(project, run)); ok {
			tx.Side().Delete(keptTable, kept.orderKey(unsentEnds(project)))
		}
		return nil
	})
}
