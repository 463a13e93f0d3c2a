package runner_test

import (
	"strings"
	"testing"
	"time"

	"github.com/katacron/katacron/internal/runner"
	"github.com/katacron/katacron/proto"
)

// waitsForGo is a script that notes its occurrence, and goes on until the test lets it end.
const waitsForGo = `echo $KATA_OCCURRENCE >>started; until test -e go; do sleep 0.02; done`

// backfill starts one of the hours before the job was made.
func (j *job) backfill(hours int) {
	j.s.t.Helper()
	const body = `{"from":%q,"to":%q}`
	j.s.Do("POST "+j.path()+"/backfills", body, j.hour(-hours).Format(time.RFC3339), j.hour(0).Format(time.RFC3339))
}

func TestABackfillLeavesRoomForOtherJobs(t *testing.T) {
	s := newSite(t)
	j := s.job("j", hourly, allow, command(waitsForGo))
	w := s.run(func(c *runner.Config) { c.MaxConcurrent = 2 })
	j.backfill(3)
	w.started(1)
	want(t, "another job", w.fire(s.job("other", command("true")), "1").Status, proto.RunSucceeded)
	want(t, "what has started", w.read("started"), j.hours(-3)[0]+"\n")
	w.write("go", "")
	s.ended(j, 3)
}

func TestAnOccurrenceWaitsForABackfillsRunAndGoesBeforeTheNext(t *testing.T) {
	for name, slots := range map[string]int{"with a free slot": 4, "without": 1} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t)
			j := s.job("j", hourly, command(waitsForGo))
			w := s.run(func(c *runner.Config) { c.MaxConcurrent = slots })
			j.backfill(2)
			w.started(1)
			w.advance(time.Hour)
			w.until(j, "the occurrence waits", func(status runner.JobStatus) bool {
				return status.Waiting != nil && status.Waiting.Due.Key == ""
			})
			w.write("go", "")
			s.ended(j, 3)
			want(t, "the order", strings.Fields(w.read("started")), j.hours(-2, 1, -1))
		})
	}
}

func TestAChangeOfPlacementSkipsWhatIsLeftOfABackfill(t *testing.T) {
	s := newSite(t)
	j, w := s.job("j", hourly, command(waitsForGo)), s.run()
	j.backfill(3)
	w.started(1)
	j.edit(hourly, command(waitsForGo), `"runner":{"placement":"each"}`)
	j.awaitSkips(2)
	w.write("go", "")
	w.fire(j, "last")
	want(t, "what has started", strings.Fields(w.read("started")), append(j.hours(-3), "manual:last"))
}
