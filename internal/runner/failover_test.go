package runner_test

import (
	"strings"
	"testing"
	"time"

	"github.com/katacron/katacron/internal/cli/membertest"
	"github.com/katacron/katacron/proto"
)

func TestRunnerGoesOnAtAnotherMember(t *testing.T) {
	for name, fail := range map[string]func(*membertest.Member){
		"dead":   (*membertest.Member).Kill,
		"frozen": func(m *membertest.Member) { m.Set(membertest.Frozen) },
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t)
			first, second := membertest.New(t, s.URL), membertest.New(t, s.URL)
			j, w := s.job("j", command(untilGo)), s.worker("a")
			w.via = first.URL + "," + second.URL
			second.Set(membertest.Leaderless)
			w.start()
			j.trigger("1")
			w.started(1)

			second.Set(membertest.Live)
			fail(first)
			w.write("go", "")
			s.ended(j, 1)
			j.trigger("2")
			runs := s.ended(j, 2)
			want(t, "outcomes", []any{runs[0].Status, runs[1].Status}, []any{proto.RunSucceeded, proto.RunSucceeded})
			want(t, "starts", strings.Count(w.read("started"), "\n"), 2)
		})
	}
}

func TestDueJobStartsWithinHalfASecondOfAShortOutage(t *testing.T) {
	s := newSite(t)
	fake := s.useFakeClock()
	member := membertest.New(t, s.URL)
	j, w := s.job("j", hourly), s.worker("a")
	w.clock, w.via = fake, member.URL
	w.start()
	s.await("the runner waits for the occurrence", func() bool { return fake.hasTimerAt(j.hour(1)) })

	// The hub is away for 3.2 seconds, and the runner never pauses for longer than half a second.
	member.Set(membertest.Leaderless)
	fake.advance(j.hour(1).Sub(fake.Now()))
	for _, pause := range []time.Duration{100, 200, 400, 500, 500, 500, 500, 500} {
		pause *= time.Millisecond
		s.await("it pauses for "+pause.String(), func() bool { return fake.hasTimerAt(fake.Now().Add(pause)) })
		fake.advance(pause)
	}
	s.await("it pauses again", func() bool { return fake.hasTimerAt(fake.Now().Add(time.Second / 2)) })
	member.Set(membertest.Live)
	fake.advance(time.Second / 2)
	want(t, "the runs", occurrences(s.ended(j, 1)), j.hours(1))
}
