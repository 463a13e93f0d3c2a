package federation

import (
	"context"
	"encoding/base64"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

// The output of runs is no event. It travels beside the events of a sync, so it needs no subject or connection of
// its own, and it gets only the room that they leave. Requests go from a hub to a spoke, and output the other way.

const (
	// outputOverhead is the most that an answer or an end needs beside its data, which is in base64.
	outputOverhead = 256
	// A sync without events has room for this much output, even if it must then travel in parts.
	leastOutputRoom = 2 << 10
)

// OutputCarrier supplies and takes what a sync carries of output.
type OutputCarrier interface {
	// RequestsFor takes a spoke's answers on a hub, and returns all the requests that are still open for it.
	RequestsFor(enrollment proto.UID, answers []proto.OutputAnswer) []proto.OutputRequest
	// KeepFromSpoke returns nil if the spoke need not send an end again.
	KeepFromSpoke(ctx context.Context, e *proto.Enrollment, end *proto.OutputEnd) error

	// TakeRequests gives a spoke all the requests that its hub has open, and Answers returns the ready answers.
	TakeRequests(project proto.UID, open []proto.OutputRequest)
	Answers(project proto.UID) []proto.OutputAnswer
	// NextEnd returns an end that the hub lacks, or nil, until MarkSent is called for it.
	NextEnd(v *fold.View, project proto.UID) *proto.OutputEnd
	MarkSent(ctx context.Context, project, run proto.UID) error
}

type outputRequest struct {
	OutputAnswers boundedList[proto.OutputAnswer] `json:"output_answers,omitempty"`
	OutputEnd     *proto.OutputEnd                `json:"output_end,omitzero"`
}

type outputReply struct {
	OutputRequests boundedList[proto.OutputRequest] `json:"output_requests,omitempty"`
	OutputEndTaken bool                             `json:"output_end_taken,omitzero"`
}

// answerOutput follows a sync that has succeeded, so the request is known to be its enrollment's.
func (r *responder) answerOutput(ctx context.Context, c *call, out *reply) error {
	carrier := r.hub.output
	if carrier == nil {
		return nil
	}
	out.OutputRequests = carrier.RequestsFor(c.Enrollment, c.OutputAnswers)
	// An end is kept only for a run that the hub has, so it waits for all the events before it.
	if c.OutputEnd == nil || out.Diverged || out.Taken < len(c.Events) {
		return nil
	}
	var e proto.Enrollment
	var hasAllRuns bool
	if err := r.hub.store.View(func(v *fold.View) error {
		e, _ = v.Enrollment(c.Enrollment)
		hasAllRuns = !v.IsRecovering(e.ProjectUID) && !isFromOtherEpoch(v, e.ProjectUID, &c.request)
		return nil
	}); err != nil || !hasAllRuns {
		return err
	}
	// A failure must not hold up the events. The spoke sends the end again with a later sync.
	out.OutputEndTaken = carrier.KeepFromSpoke(ctx, &e, c.OutputEnd) == nil
	return nil
}

// WakeSpoke asks a spoke to sync.
func (n *Node) WakeSpoke(e *proto.Enrollment) {
	if r := n.serving.Load(); r != nil {
		r.wakeSpoke(e)
	}
}

// SyncSoon starts a sync with a project's hub, if this node is a spoke of it.
func (n *Node) SyncSoon(project proto.UID) {
	if s := n.syncer(project); s != nil {
		wakeUp(s.link.wake)
	}
}

// carryingOutput adds output to the exchanges of one sync.
func (s *syncer) carryingOutput(send exchange) exchange {
	carrier, project := s.hub.output, s.spoke.binding.ProjectUID
	if carrier == nil {
		return send
	}
	// An end is chosen before its request is planned, so that the events of its run are in that one or an earlier one.
	end := s.nextOutputEnd()
	return func(ctx context.Context, req *request) (*reply, error) {
		req.outputRequest = fitOutput(carrier.Answers(project), end, s.outputRoom(req))
		answer, err := send(ctx, req)
		if err != nil || checkEpoch(req.Epoch, answer) != nil {
			return answer, err
		}
		push, _ := s.link.rooms()
		for i := range answer.OutputRequests {
			wanted := &answer.OutputRequests[i]
			wanted.MaxBytes = min(wanted.MaxBytes, dataRoom(max(push-envelopeBytes, leastOutputRoom)))
		}
		carrier.TakeRequests(project, answer.OutputRequests)

		// An end that either side could not store waits for the next sync that there is anyway.
		isStuck := req.OutputEnd != nil && (!answer.OutputEndTaken || carrier.MarkSent(ctx, project, end.RunUID) != nil)
		end = s.nextOutputEnd()
		if s.canSendOutput() && (end != nil && !isStuck || len(carrier.Answers(project)) > 0) {
			wakeUp(s.link.wake)
		}
		return answer, nil
	}
}

// nextOutputEnd returns nil while the hub is of a version that knows no machines, and so keeps no output.
func (s *syncer) nextOutputEnd() (end *proto.OutputEnd) {
	project := s.spoke.binding.ProjectUID
	// If the store is damaged, the sync says so.
	_ = s.spoke.store.View(func(v *fold.View) error {
		if next := s.hub.output.NextEnd(v, project); next != nil && loadCursor(v, project).HubReadsMachineEvents {
			end = next
		}
		return nil
	})
	return end
}

// canSendOutput reports whether a request that is larger than the link's room would still arrive, in parts.
func (s *syncer) canSendOutput() bool {
	push, _ := s.link.rooms()
	return s.link.hubTakesParts() && push >= leastPartRoom
}

// outputRoom is how much output a request can take.
type outputRoom struct {
	bytes int
	// isIdle says that the request has nothing else to push, and isLast that it leaves no event for a later one.
	isIdle, isLast bool
}

func (s *syncer) outputRoom(req *request) outputRoom {
	if !s.canSendOutput() {
		return outputRoom{}
	}
	push, _ := s.link.rooms()
	used := len(req.Revoked) * revocationBytes
	for i := range req.Events {
		used += len(req.Events[i].Event) + eventOverhead
	}
	room := outputRoom{bytes: min(push-envelopeBytes, maxBatchBytes) - used, isIdle: used == 0, isLast: !req.More}
	if room.isIdle {
		room.bytes = max(room.bytes, leastOutputRoom)
	}
	return room
}

func dataRoom(bytes int) int { return (bytes - outputOverhead) / 4 * 3 }

func wireSize(data []byte) int { return outputOverhead + base64.StdEncoding.EncodedLen(len(data)) }

// fitOutput cuts the last piece to size, since its reader asks for the rest anyway. An end cannot be cut. One that
// does not fit waits for a request without events or answers, and then travels in parts.
func fitOutput(answers []proto.OutputAnswer, end *proto.OutputEnd, room outputRoom) (out outputRequest) {
	for _, answer := range answers {
		fits := dataRoom(room.bytes)
		if fits <= 0 {
			break
		}
		answer.Piece.Data = answer.Piece.Data[:min(len(answer.Piece.Data), fits)]
		out.OutputAnswers = append(out.OutputAnswers, answer)
		room.bytes -= wireSize(answer.Piece.Data)
	}
	if end != nil && room.isLast && (wireSize(end.Data) <= room.bytes || room.isIdle && len(answers) == 0) {
		out.OutputEnd = end
	}
	return out
}
