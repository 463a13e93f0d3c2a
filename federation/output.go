package federation

import (
	"context"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

// The output of runs is no event. It travels beside the events of a sync, so it needs no subject or connection of
// its own.

// OutputCarrier says what a sync carries of output. An empty message is left out.
type OutputCarrier interface {
	// ToHub and FromHub are called on a spoke, before each sync and after one that has succeeded.
	ToHub(project proto.UID) jsontext.Value
	FromHub(project proto.UID, message jsontext.Value)
	// Answer is called on a hub, for each sync that has succeeded.
	Answer(ctx context.Context, project proto.UID, actor string, message jsontext.Value) jsontext.Value
}

type outputRequest struct {
	Output jsontext.Value `json:"output,omitzero"`
}

type outputReply struct {
	Output jsontext.Value `json:"output,omitzero"`
}

func (r *responder) answerOutput(ctx context.Context, c *call, out *reply) error {
	if r.hub.output == nil {
		return nil
	}
	var e proto.Enrollment
	err := r.hub.store.View(func(v *fold.View) error { e, _ = v.Enrollment(c.Enrollment); return nil })
	if err == nil {
		out.Output = r.hub.output.Answer(ctx, e.ProjectUID, e.Actor, c.Output)
	}
	return err
}

func (s *syncer) carryingOutput(send exchange) exchange {
	carrier, project := s.hub.output, s.spoke.binding.ProjectUID
	if carrier == nil {
		return send
	}
	return func(ctx context.Context, req *request) (*reply, error) {
		req.Output = carrier.ToHub(project)
		answer, err := send(ctx, req)
		if err == nil {
			carrier.FromHub(project, answer.Output)
		}
		return answer, err
	}
}
