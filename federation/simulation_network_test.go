package federation

import (
	"slices"

	"github.com/go-json-experiment/json"

	"github.com/katacron/katacron/eventlog"
	"github.com/katacron/katacron/fold"
)

var (
	requestLost       = mustHappen("request lost")
	replyLost         = mustHappen("reply lost")
	messageDuplicated = mustHappen("message duplicated")
	messageReordered  = mustHappen("message overtook another")
	messageCutOff     = mustHappen("message stopped by a partition")
	staleRequest      = mustHappen("abandoned request reached the hub")
	staleReply        = mustHappen("abandoned reply reached its spoke")
	shortPush         = mustHappen("hub took part of a push")
	shortPage         = mustHappen("hub sent part of a page")
	divergenceNoticed = mustHappen("hub's restore noticed")
	eventHandedBack   = mustHappen("lost event handed back")
	eventQuarantined  = mustHappen("event quarantined")
	eventHeld         = mustHappen("event held for what it cites")
)

// simMessage is a request or a reply on its way.
type simMessage struct {
	spoke   *simNode
	round   *round // stands for the signature that binds a reply to its request
	isReply bool
	body    []byte
}

func (s *simulation) toWire(message any) []byte {
	data, err := json.Marshal(message)
	s.must(err)
	return data
}

func fromWire[T any](s *simulation, data []byte) *T {
	message := new(T)
	s.must(json.Unmarshal(data, message))
	return message
}

// plan begins a round, abandoning any that is unanswered, as a timeout does.
func (s *simulation) plan(n *simNode) *simMessage {
	core := s.spokeCore(n)
	if s.oneIn(5) {
		core.room = pushRoom{bytes: s.smallRoom(), strict: s.oneIn(3)}
	}
	r, err := core.plan()
	s.must(err)
	n.round = r
	s.trace(n, "pushes %d, asks after %d", len(r.Events), r.After)
	return &simMessage{spoke: n, round: r, body: s.toWire(&r.request)}
}

// smallRoom is that of a slow link or a low max_payload: for a few events, or for less than one.
func (s *simulation) smallRoom() int { return leastPartRoom + s.rng.IntN(leastRoom) }

func (s *simulation) startRound(n *simNode) { s.inFlight = append(s.inFlight, s.plan(n)) }

// carry decides the fate of one message. Recent ones mostly go first, so that some wait very long.
func (s *simulation) carry() {
	if len(s.inFlight) == 0 {
		return
	}
	i := len(s.inFlight) - 1
	if s.oneIn(2) {
		i = s.rng.IntN(len(s.inFlight))
	}
	m := s.inFlight[i]
	sameRoute := func(earlier *simMessage) bool { return earlier.spoke == m.spoke && earlier.isReply == m.isReply }
	if slices.ContainsFunc(s.inFlight[:i], sameRoute) {
		s.note(m.spoke, messageReordered)
	}
	if s.oneIn(6) {
		s.note(m.spoke, messageDuplicated)
	} else {
		s.inFlight = slices.Delete(s.inFlight, i, i+1)
	}
	switch lost := s.oneIn(6); {
	case m.spoke.partitioned:
		s.note(m.spoke, messageCutOff)
	case lost && m.isReply:
		s.note(m.spoke, replyLost)
	case lost:
		s.note(m.spoke, requestLost)
	case m.isReply:
		s.deliverReply(m)
	default:
		if answer := s.serve(s.anyHub(), m); answer != nil {
			s.inFlight = append(s.inFlight, answer)
		}
	}
}

// exchange is a round that nothing comes between. It reports whether the spoke found nothing more to do.
func (s *simulation) exchange(hub, n *simNode) (done bool) {
	if n.partitioned {
		return false
	}
	answer := s.serve(hub, s.plan(n))
	return answer != nil && s.deliverReply(answer)
}

func (s *simulation) togglePartition(n *simNode) {
	n.partitioned = !n.partitioned && s.oneIn(2)
	s.trace(n, "partitioned: %t", n.partitioned)
}

// serve has a hub answer, and returns nil if it refuses. Now and then it is held to a few events either way,
// which does to these small logs what the batch limits do to long ones.
func (s *simulation) serve(hub *simNode, m *simMessage) *simMessage {
	if m.round != m.spoke.round {
		s.note(m.spoke, staleRequest)
	}
	req := fromWire[request](s, m.body)
	if s.oneIn(5) {
		req.replyRoom = s.smallRoom()
	}
	if len(req.Events) > 1 && s.oneIn(4) {
		req.Events = req.Events[:1+s.rng.IntN(len(req.Events)-1)]
		req.More = true
		s.note(m.spoke, shortPush)
	}
	tagged := slices.DeleteFunc(slices.Clone(req.Events), func(e wireEvent) bool {
		return e.Tag == eventlog.Tag{} || s.placeOn(hub, e) != 0
	})
	answer := s.ask(hub, m.spoke, req)
	if answer == nil {
		return nil
	}
	if slices.ContainsFunc(tagged, func(e wireEvent) bool { return s.placeOn(hub, e) != 0 }) {
		s.note(m.spoke, eventHandedBack)
	}
	if len(answer.Events) > 1 && s.oneIn(4) {
		keep := 1 + s.rng.IntN(len(answer.Events)-1)
		answer.Through = s.placeOn(hub, answer.Events[keep]) - 1
		answer.More, answer.Events = true, answer.Events[:keep]
		s.note(m.spoke, shortPage)
	}
	s.trace(hub, "takes %d of %s, refuses %d, sends %d through %d",
		answer.Taken, m.spoke.name, len(answer.Refused), len(answer.Events), answer.Through)
	if answer.Taken > 0 && hub == s.hub {
		s.checkNode(s.hub)
	}
	return &simMessage{spoke: m.spoke, round: m.round, isReply: true, body: s.toWire(answer)}
}

// placeOn returns an event's number in a hub's log, or zero.
func (s *simulation) placeOn(hub *simNode, e wireEvent) (seq int64) {
	uid := fromWire[simEventHead](s, e.Event).UID
	s.read(hub, func(v *fold.View) {
		r, _ := v.LookupRecord(uid)
		seq = r.Seq
	})
	return seq
}

func (s *simulation) deliverReply(m *simMessage) (done bool) {
	n := m.spoke
	if m.round != n.round {
		s.note(n, staleReply)
		return false
	}
	n.round = nil
	answer := fromWire[reply](s, m.body)
	s.trace(n, "applies a reply through %d", answer.Through)
	s.must(s.spokeCore(n).applyReply(s.t.Context(), m.round, answer))
	s.checkEpochNeverFalls(n, answer)
	if answer.Diverged {
		s.note(n, divergenceNoticed)
	}
	for _, v := range answer.Refused {
		s.trace(n, "was refused: %s", v.Reason.Message)
		if v.Held {
			s.note(n, eventHeld)
		} else {
			s.note(n, eventQuarantined)
		}
	}
	if len(answer.Events)+len(answer.Refused) > 0 {
		s.checkNode(n)
	}
	return m.round.done(answer)
}

// heal ends the partitions and lets the stragglers arrive. The spokes then sync until none has anything left to do,
// before and after the hub has delivered what it owes.
func (s *simulation) heal() {
	for _, n := range s.spokes {
		n.partitioned = false
	}
	for len(s.inFlight) > 0 {
		s.carry()
	}
	s.syncAll()
	s.deliverChildren()
	s.syncAll()
}

// syncAll ends with two quiet passes: one gives the hub all that the spokes have, and one gets what the others gave.
func (s *simulation) syncAll() {
	for passes, quiet := 0, 0; quiet < 2; passes++ {
		if passes == 200 {
			s.t.Fatal("the spokes never finish syncing")
		}
		quiet++
		for _, n := range s.spokes {
			if !s.exchange(s.hub, n) {
				quiet = 0
			}
		}
		if _, recovering := s.restoreOf(s.hub); recovering {
			s.now = s.now.Add(simRecoveryWait / 10)
			s.endRecoveries()
		}
	}
}
