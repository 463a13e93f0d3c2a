package schedule_test

import (
	"testing"
	"time"

	"github.com/katacron/katacron/cron/schedule"
)

func TestGraceIncludesItsBoundary(t *testing.T) {
	s, occurrence := mustParse(t, "@hourly", schedule.Options{}), at("2027-01-01T01:00:00Z")
	for late, want := range map[time.Duration]int{time.Minute: 1, time.Minute + time.Millisecond: 0} {
		due, through := s.Due(schedule.Window{
			After:   at("2027-01-01T00:00:00Z"),
			Until:   occurrence.Add(late),
			Catchup: schedule.CatchupSkip,
			Grace:   time.Minute,
		})
		if len(due) != want || !through.Equal(occurrence) {
			t.Errorf("%s late: due %v, through %s", late, due, through)
		}
	}
}

func TestNegativeGraceSkipsNothingInTheFuture(t *testing.T) {
	_, through := mustParse(t, "@hourly", schedule.Options{}).Due(schedule.Window{
		After:   at("2027-01-01T00:00:00Z"),
		Until:   at("2027-01-01T01:30:00Z"),
		Catchup: schedule.CatchupSkip,
		Grace:   -24 * time.Hour,
	})
	if !through.Equal(at("2027-01-01T01:00:00Z")) {
		t.Errorf("through %s", through)
	}
}

func TestSkippedBacklogIsNotWalked(t *testing.T) {
	s := mustParse(t, "* * * * 1-5", schedule.Options{Timezone: "America/New_York"})
	for policy, want := range map[schedule.Catchup]int{schedule.CatchupLatest: 1, schedule.CatchupSkip: 5} {
		w := schedule.Window{
			After:   at("2026-01-01T00:00:00Z"),
			Until:   at("2027-01-01T00:00:30Z"),
			Catchup: policy,
			Grace:   5 * time.Minute,
		}
		// Allocations stand in for time: with a restricted day, cronexpr makes some at every step.
		allocations := testing.AllocsPerRun(1, func() {
			if due, through := s.Due(w); len(due) != want || !through.Equal(at("2027-01-01T00:00:00Z")) {
				t.Errorf("%s: due %v, through %s", policy, due, through)
			}
		})
		if allocations > 1000 {
			t.Errorf("%s made %.0f allocations", policy, allocations)
		}
	}
}

func BenchmarkDueAfterTenYears(b *testing.B) {
	s := mustParse(b, "* * * * *", schedule.Options{Timezone: "America/New_York"})
	for _, policy := range []schedule.Catchup{schedule.CatchupLatest, schedule.CatchupSkip, schedule.CatchupAll} {
		w := schedule.Window{
			After:   at("2017-01-01T00:00:00Z"),
			Until:   at("2027-01-01T00:00:30Z"),
			Catchup: policy,
			Grace:   5 * time.Minute,
			Limit:   1000,
		}
		b.Run(string(policy), func(b *testing.B) {
			for b.Loop() {
				s.Due(w)
			}
		})
	}
}
