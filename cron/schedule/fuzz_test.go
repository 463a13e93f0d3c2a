package schedule_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/katacron/katacron/cron/schedule"
)

func FuzzExpression(f *testing.F) {
	for _, expr := range []string{
		"0 22-2 * * *", "0 0 * 03 1-7", "TZ=UTC @every 1h", "5/20 1 LW,1w * fri#5,0l",
		"CRON_TZ=America/New_York 30 2 ? * 5-7", "@daily",
		"TZ=Australia/Lord_Howe */15 1-3 L jan-DEC *",
	} {
		f.Add(expr, uint32(at("2026-03-08T06:00:00Z").Unix()), false)
	}
	f.Fuzz(func(t *testing.T, expr string, unix uint32, literal bool) {
		schedule.Extended(expr)
		opts := schedule.Options{}
		if literal {
			opts.DST = schedule.DSTLiteral
		}
		s, err := schedule.Parse(expr, opts)
		if err != nil {
			if strings.Contains(err.Error(), "cannot be read") || len(err.Error()) > 1024 {
				t.Errorf("%q passed our checks, or its refusal is long: %v", expr, err)
			}
			return
		}
		start := time.Unix(int64(unix), 0).UTC()
		s = s.From(start)
		found, last := nextN(s, start, 4), start
		for _, next := range found {
			// No instant between two occurrences leads to another than the later one.
			for _, probe := range []time.Time{last.Add(next.Sub(last) / 2), next.Add(-time.Second)} {
				if again, _ := s.Next(probe); !next.After(last) || !again.Equal(next) {
					t.Fatalf("after %s comes %s, but after %s comes %s", last, next, probe, again)
				}
			}
			last = next
		}
		all, _ := s.Due(schedule.Window{After: start, Until: last, Catchup: schedule.CatchupAll})
		_, latest := s.Due(schedule.Window{After: start, Until: last, Catchup: schedule.CatchupLatest})
		count := s.Count(start, last, 10)
		if !slices.EqualFunc(all, found, time.Time.Equal) || !latest.Equal(last) || count != len(found) {
			t.Fatalf("Next gives %v; Due %v and %v; Count %d", found, all, latest, count)
		}
		if s.Words() == "" {
			t.Fatal("it has no words")
		}
		spaced, err := schedule.Parse(strings.Join(strings.Fields(expr), "\t"), opts)
		if err != nil || !slices.EqualFunc(nextN(spaced.From(start), start, 4), found, time.Time.Equal) {
			t.Fatalf("other white space changes it: %v", err)
		}
	})
}
