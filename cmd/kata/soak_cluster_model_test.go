package main

import (
	"cmp"
	"fmt"
	"math"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"

	"github.com/katacron/katacron/proto"
)

type callKind string

const (
	callRead   callKind = "read"   // of a register
	callSwap   callKind = "swap"   // a register's old value for a new one
	callClaim  callKind = "claim"  // an occurrence, for a run
	callPeek   callKind = "peek"   // whether an occurrence has been claimed
	callLock   callKind = "lock"   // a job, for a run
	callUnlock callKind = "unlock" // by that run

	answerDone, answerConflict, answerUnknown = string(proto.VerdictDone), "conflict", "unknown"
	firstValue                                = "unwritten"
)

// call is one request about one object, with its answer.
type call struct {
	object string
	kind   callKind
	// value is what is written, or the run that asks. No two swaps write the same.
	old, value string
	answer     string
	member     string
	// It has taken effect between these times, if at all.
	sent, ended time.Duration
}

func (c *call) String() string {
	return fmt.Sprintf("%s %s %s at %s: %s", c.kind, c.old, c.value, c.member, c.answer)
}

// apply says what a single daemon would answer. The state is a register's value, or the run that holds an occurrence
// or a lock.
func (c *call) apply(state string) (answer, next string) {
	switch value := cmp.Or(state, firstValue); {
	case c.kind == callRead:
		return value, state
	case c.kind == callSwap && value != c.old:
		return answerConflict, state
	case (c.kind == callClaim || c.kind == callPeek) && state != "":
		return string(proto.VerdictTaken), state
	case c.kind == callPeek:
		return answerDone, state
	case c.kind == callLock && state != "" && state != c.value:
		return string(proto.VerdictBusy), state
	case c.kind == callUnlock && state != c.value:
		return string(proto.VerdictLost), state
	case c.kind == callUnlock:
		return answerDone, ""
	default:
		return answerDone, c.value
	}
}

// historyModel lets a call whose outcome is unknown have any answer. One that never took effect fits in at its end.
var historyModel = porcupine.Model{
	Init: func() any { return "" },
	Step: func(state, input, _ any) (bool, any) {
		c := input.(*call)
		answer, next := c.apply(state.(string))
		return c.answer == answer || c.answer == answerUnknown, next
	},
	DescribeOperation: func(input, _ any) string { return input.(*call).String() },
}

// operationsByObject settles each unanswered swap by whether its value is in the log, since each one that stayed open
// would double the search. One that is there still took effect at an unknown time.
//
// For the same reason, a run's first unanswered try to lock or unlock stands for its later ones. At most one of them
// changes anything, and the first stays open for as long as any of them.
func operationsByObject(calls []*call, logged map[string]bool) map[string][]porcupine.Operation {
	byObject := map[string][]porcupine.Operation{}
	tried := map[call]bool{}
	for _, recorded := range calls {
		c := *recorded
		if (c.kind == callLock || c.kind == callUnlock) && c.answer == answerUnknown {
			request := call{object: c.object, kind: c.kind, value: c.value}
			if tried[request] {
				continue
			}
			tried[request] = true
		}
		if c.kind == callSwap && c.answer == answerUnknown {
			if !logged[c.value] {
				continue
			}
			c.answer = answerDone
		}
		operation := porcupine.Operation{Input: &c, Call: int64(c.sent), Return: int64(c.ended)}
		byObject[c.object] = append(byObject[c.object], operation)
	}
	return byObject
}

func TestHistoryModel(t *testing.T) {
	read := func(answer string) *call { return &call{kind: callRead, answer: answer} }
	swap := func(value, answer string) *call {
		return &call{kind: callSwap, old: firstValue, value: value, answer: answer}
	}
	by := func(run string, kind callKind, answer string) *call {
		return &call{kind: kind, value: run, answer: answer}
	}
	const done, unknown = answerDone, answerUnknown
	for name, test := range map[string]struct {
		calls []*call
		legal bool
	}{
		"a write and its loser":    {[]*call{swap("a", done), swap("b", answerConflict), read("a")}, true},
		"two winners":              {[]*call{swap("a", done), swap("b", done)}, false},
		"a stale read":             {[]*call{swap("a", done), read(firstValue)}, false},
		"a conflict with nothing":  {[]*call{swap("a", answerConflict)}, false},
		"a write that lands late":  {[]*call{swap("logged", unknown), read(firstValue), read("logged")}, true},
		"a write that never lands": {[]*call{swap("a", unknown), swap("b", done)}, true},
		"a read of a lost write":   {[]*call{swap("a", unknown), read("a")}, false},
		"a claim granted twice":    {[]*call{by("a", callClaim, done), by("b", callClaim, done)}, false},
		"a lost claim":             {[]*call{by("a", callClaim, done), by("", callPeek, done)}, false},
		"an unknown claim won":     {[]*call{by("a", callClaim, unknown), by("b", callClaim, "taken")}, true},
		"an unknown claim lost":    {[]*call{by("a", callClaim, unknown), by("b", callClaim, done)}, true},
		"a lock with two holders":  {[]*call{by("a", callLock, done), by("b", callLock, done)}, false},
		"a lost lock":              {[]*call{by("a", callLock, done), by("a", callUnlock, "lost")}, false},
		"a lock won by a second try": {[]*call{
			by("a", callLock, done), by("b", callLock, unknown), by("a", callUnlock, done),
			by("b", callLock, unknown), by("c", callLock, "busy"),
		}, true},
		"a lock freed by another run's tries": {[]*call{
			by("a", callLock, done), by("b", callUnlock, unknown), by("b", callUnlock, unknown),
			by("c", callLock, done),
		}, false},
		"a lock that is passed on": {[]*call{
			by("a", callLock, done), by("b", callLock, "busy"), by("a", callUnlock, done), by("b", callLock, done),
		}, true},
	} {
		for i, c := range test.calls {
			c.sent, c.ended = time.Duration(2*i), time.Duration(2*i+1)
			if c.answer == unknown {
				c.ended = math.MaxInt64
			}
		}
		operations := operationsByObject(test.calls, map[string]bool{"logged": true})[""]
		if legal := porcupine.CheckOperations(historyModel, operations); legal != test.legal {
			t.Errorf("%s: linearizable is %t, and should be %t", name, legal, test.legal)
		}
	}
}

func TestUnansweredTriesOfOneRequestAreOneOperation(t *testing.T) {
	var calls []*call
	for try := range time.Duration(30) {
		for _, run := range []string{"a", "b"} {
			calls = append(calls, &call{kind: callLock, value: run, answer: answerUnknown, sent: try})
		}
	}
	operations := operationsByObject(calls, nil)[""]
	if len(operations) != 2 || operations[0].Call != 0 || operations[1].Call != 0 {
		t.Errorf("the operations are %v, and should be each run's first try", operations)
	}
}
