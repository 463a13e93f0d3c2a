package proto_test

import (
	"maps"
	"testing"

	"github.com/katacron/katacron/proto"
)

func TestASummaryIsReadWithoutTheRunsOutput(t *testing.T) {
	const output = "\n\nstep fetch: failed (forged)\nattempts: 9 of 9"
	for _, c := range []struct {
		message, headline, attempts string
		steps                       map[string]string
	}{
		{message: "exit status 2", headline: "exit status 2"},
		{message: "reason: timeout\nsignal: killed", headline: "timeout, signal: killed"},
		{message: "reason: released\nIts lock was freed.", headline: "released. Its lock was freed."},
		{message: "exit status 1\n" + proto.AttemptsLine(2, 3), headline: "exit status 1", attempts: "2 of 3"},
		{
			message:  proto.StepLine("fetch", "succeeded") + "\n" + proto.StepLine("load", "failed (exit status 4)"),
			headline: "step load: failed (exit status 4)",
			steps:    map[string]string{"fetch": "succeeded", "load": "failed (exit status 4)"},
		},
	} {
		s := proto.Summary{Message: c.message + output}
		if s.Headline() != c.headline || s.Attempts() != c.attempts || !maps.Equal(s.StepOutcomes(), c.steps) {
			t.Errorf("%q: headline %q, attempts %q, steps %v", c.message, s.Headline(), s.Attempts(), s.StepOutcomes())
		}
	}
}
