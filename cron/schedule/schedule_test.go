package schedule_test

import (
	"encoding/json"
	"fmt"
	"math"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/katacron/katacron/cron/schedule"
)

func readCases[T any](t *testing.T, name string) (cases []T) {
	t.Helper()
	data, err := os.ReadFile("testdata/" + name)
	if err == nil {
		err = json.Unmarshal(data, &cases)
	}
	if err != nil || len(cases) == 0 {
		t.Fatalf("%d cases: %v", len(cases), err)
	}
	return cases
}

func mustParse(t testing.TB, expr string, opts schedule.Options) *schedule.Schedule {
	t.Helper()
	s, err := schedule.Parse(expr, opts)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func nextN(s *schedule.Schedule, after time.Time, n int) (instants []time.Time) {
	for next, ok := s.Next(after); ok && len(instants) < n; next, ok = s.Next(next) {
		instants = append(instants, next)
	}
	return instants
}

func at(text string) time.Time {
	t, err := time.Parse(time.RFC3339, text)
	if err != nil {
		panic(err)
	}
	return t
}

func TestKnownSchedulesUnderBothRules(t *testing.T) {
	for _, c := range readCases[struct {
		Name, Cron, Timezone string
		After                time.Time
		Once, Literal        []time.Time
	}](t, "schedules.json") {
		for dst, want := range map[schedule.DST][]time.Time{schedule.DSTOnce: c.Once, schedule.DSTLiteral: c.Literal} {
			s := mustParse(t, c.Cron, schedule.Options{Timezone: c.Timezone, DST: dst})
			if diff := cmp.Diff(want, nextN(s, c.After, len(want))); diff != "" {
				t.Errorf("%s, %s (-want +got):\n%s", c.Name, dst, diff)
			}
		}
	}
}

func TestIntervalsCountFromTheAnchorsWholeSecond(t *testing.T) {
	s := mustParse(t, "@EVERY 90m", schedule.Options{}).From(at("2027-01-01T00:00:07.9Z"))
	want := []time.Time{at("2027-01-01T01:30:07Z"), at("2027-01-01T03:00:07Z")}
	for _, after := range []time.Time{{}, at("2027-01-01T00:00:07Z"), at("2027-01-01T01:30:06.999Z")} {
		if diff := cmp.Diff(want, nextN(s, after, 2)); diff != "" {
			t.Errorf("after %s:\n%s", after, diff)
		}
	}
}

func TestCalendarRunsFrom1970To2099(t *testing.T) {
	s := mustParse(t, "@yearly", schedule.Options{})
	if first, _ := s.Next(time.Time{}); !first.Equal(time.Unix(0, 0)) {
		t.Errorf("the first occurrence is %s", first)
	}
	if next, ok := s.Next(at("2099-01-01T00:00:00Z")); ok {
		t.Errorf("there is an occurrence at %s", next)
	}
}

func TestSchedulesAreSafeToShare(t *testing.T) {
	// cronexpr's Next writes the month's days to its receiver, so each goroutine asks about other months.
	shared := mustParse(t, "0 0 31 * *", schedule.Options{})
	var wg sync.WaitGroup
	for month := 1; month <= 12; month++ {
		wg.Go(func() {
			after := time.Date(2027, time.Month(month), 1, 0, 0, 0, 0, time.UTC)
			opts := schedule.Options{Timezone: fmt.Sprintf("Etc/GMT+%d", month)}
			if _, err := schedule.Parse(fmt.Sprintf("0 %d LW * 5#2", month), opts); err != nil {
				t.Error(err)
			}
			for _, next := range nextN(shared, after, 50) {
				if next.Day() != 31 {
					t.Errorf("got %s", next)
				}
			}
		})
	}
	wg.Wait()
}

func TestIntervalWithoutAnAnchorCountsFromTheGivenInstant(t *testing.T) {
	s := schedule.Every(time.Hour)
	s.From(at("2000-01-01T00:30:00Z")) // returns a copy
	if next, _ := s.Next(at("2027-01-01T00:10:00.5Z")); !next.Equal(at("2027-01-01T01:10:00Z")) {
		t.Errorf("got %s", next)
	}
}

func TestIntervalIsWholeSecondsAndAtLeastOne(t *testing.T) {
	for d, want := range map[time.Duration]time.Duration{
		-time.Hour: time.Second, 0: time.Second, 2500 * time.Millisecond: 2 * time.Second, time.Hour: time.Hour,
	} {
		if got := schedule.Every(d).Interval(); got != want {
			t.Errorf("Every(%s) has the interval %s", d, got)
		}
	}
}

func TestIntervalKeepsItsPhaseBeyondADurationsReach(t *testing.T) {
	s := schedule.Every(24 * time.Hour).From(at("0001-01-01T06:00:00Z"))
	if next, _ := s.Next(at("9000-06-01T12:00:00Z")); !next.Equal(at("9000-06-02T06:00:00Z")) {
		t.Errorf("got %s", next)
	}
}

func TestCalendarHasNoIntervalAndTakesNoAnchor(t *testing.T) {
	s := mustParse(t, "@daily", schedule.Options{})
	if s.Interval() != 0 || s.From(at("2027-01-01T06:00:00Z")) != s {
		t.Errorf("the interval is %s, or From made a copy", s.Interval())
	}
}

func TestNextNeverGoesBackAtExtremeInstants(t *testing.T) {
	instants := []time.Time{
		{}, time.Unix(-1<<62, 0), time.Unix(-1, 0),
		at("2099-12-31T23:59:59Z"), at("9999-12-31T23:59:59Z"), time.Unix(1<<62, 0),
	}
	schedules := []*schedule.Schedule{
		mustParse(t, "30 2 * * *", schedule.Options{Timezone: "America/New_York"}),
		mustParse(t, "* * * * *", schedule.Options{Timezone: "Pacific/Kiritimati"}),
		schedule.Every(math.MaxInt64), {},
	}
	for _, anchor := range instants {
		schedules = append(schedules, schedule.Every(time.Second).From(anchor))
	}
	for i, s := range schedules {
		for _, after := range instants {
			next, ok := s.Next(after)
			if ok && (!next.After(after) || next.Year() > 9999 || next.Location() != time.UTC) {
				t.Errorf("schedule %d: after %s comes %s", i, after, next)
			}
			for _, until := range instants {
				due, _ := s.Due(schedule.Window{After: after, Until: until, Catchup: schedule.CatchupLatest})
				outside := len(due) == 1 && (!due[0].After(after) || due[0].After(until))
				if len(due) != s.Count(after, until, 1) || outside {
					t.Errorf("schedule %d: the latest in (%s, %s] is %v", i, after, until, due)
				}
			}
		}
	}
}

func TestExtendedDaysFollowTheCalendar(t *testing.T) {
	length := func(d time.Time) int { return d.AddDate(0, 1, -d.Day()).Day() }
	// nearest says whether d is the working day of its month that is closest to the given day.
	nearest := func(d time.Time, day int) bool {
		for _, shift := range []int{0, -1, 1, -2, 2} {
			near := d.AddDate(0, 0, day+shift-d.Day())
			if near.Month() == d.Month() && near.Weekday() != time.Saturday && near.Weekday() != time.Sunday {
				return day <= length(d) && near.Equal(d)
			}
		}
		return false
	}
	for expr, matches := range map[string]func(d time.Time) bool{
		"0 0 L * *":     func(d time.Time) bool { return d.Day() == length(d) },
		"0 0 LW * *":    func(d time.Time) bool { return nearest(d, length(d)) },
		"0 0 01W * *":   func(d time.Time) bool { return nearest(d, 1) },
		"0 0 31W * *":   func(d time.Time) bool { return nearest(d, 31) },
		"0 0 * * 7L":    func(d time.Time) bool { return d.Weekday() == time.Sunday && d.Day()+7 > length(d) },
		"0 0 * * FRI#5": func(d time.Time) bool { return d.Weekday() == time.Friday && d.Day() > 28 },
		"0 0 L * */6":   func(d time.Time) bool { return d.Day() == length(d) && d.Weekday()%6 == 0 },
		"0 0 L * 1#1": func(d time.Time) bool {
			return d.Day() == length(d) || d.Weekday() == time.Monday && d.Day() <= 7
		},
	} {
		var want []time.Time
		for d := at("2027-01-01T00:00:00Z"); d.Year() < 2055; d = d.AddDate(0, 0, 1) {
			if matches(d) {
				want = append(want, d)
			}
		}
		got := nextN(mustParse(t, expr, schedule.Options{}), at("2026-12-31T12:00:00Z"), len(want))
		if diff := cmp.Diff(want, got); diff != "" || len(want) == 0 {
			t.Errorf("%q (-want +got):\n%s", expr, diff)
		}
	}
}

func BenchmarkNext(b *testing.B) {
	after := at("2027-01-01T12:00:00Z")
	for _, c := range []struct{ name, expr string }{
		{"minutely", "* * * * *"},
		{"weekdays", "0 9 * * 1-5"},
		{"leap-day-sunday", "0 0 29 2 */7"},
		{"interval", "@every 90m"},
	} {
		s := mustParse(b, c.expr, schedule.Options{Timezone: "America/New_York"})
		b.Run(c.name, func(b *testing.B) {
			for b.Loop() {
				s.Next(after)
			}
		})
	}
}
