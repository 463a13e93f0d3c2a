package federation

import (
	"github.com/katacron/katacron/cron"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

var (
	runPruned  = mustHappen("run pruned")
	runRevived = mustHappen("pruned run brought back by later evidence")
)

func (s *simulation) prune() {
	s.write(s.hub, func(tx *fold.Tx) error {
		runs, err := cron.Prune(tx, s.project)
		s.happened[runPruned] += runs
		return err
	})
}

// runActor returns whose runs an event is about, or "".
func (s *simulation) runActor(event *proto.Content) string {
	switch event.Type {
	case proto.RunObserved:
		return event.Actor
	case proto.RunsPruned:
		return fromWire[proto.Prune](s, event.Payload).Actor
	default:
		return ""
	}
}

// prunedBy works out from the events alone whether a prune among them covers an observation.
func (s *simulation) prunedBy(events map[proto.UID]proto.Content) func(*proto.Content) bool {
	var prunes []*proto.Prune
	for _, event := range events {
		if event.Type == proto.RunsPruned {
			prunes = append(prunes, fromWire[proto.Prune](s, event.Payload))
		}
	}
	return func(event *proto.Content) bool {
		if event.Type != proto.RunObserved {
			return false
		}
		run := fromWire[proto.RunDocument](s, event.Payload).UID
		for _, prune := range prunes {
			through, named := prune.Runs[run]
			if named && prune.Actor == event.Actor && event.Clock().Compare(through.Clock()) <= 0 {
				return true
			}
		}
		return false
	}
}

// checkPrunes wants what was pruned gone from every log, whoever was restored since.
func (s *simulation) checkPrunes() {
	pruned := s.prunedBy(s.logged(s.hub))
	for _, n := range s.nodes {
		for uid, event := range s.logged(n) {
			if pruned(&event) {
				s.t.Errorf("%s still holds the pruned observation %s", n.name, uid)
			}
		}
	}
	s.read(s.hub, func(v *fold.View) {
		for run := range v.Runs(s.project, fold.RunQuery{}) {
			if v.WasPruned(s.project, run.UID) {
				s.note(s.hub, runRevived)
			}
		}
	})
}
