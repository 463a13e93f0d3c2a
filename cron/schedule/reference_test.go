package schedule_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/katacron/katacron/cron/schedule"
)

var seed = flag.Uint64("schedule.seed", 1, "the seed of the random cases")

// random gives each case its own stream, so that one can be rerun alone.
func random(n int) *rand.Rand { return rand.New(rand.NewPCG(*seed, uint64(n))) }

// The reference shares no code with the package: it makes up a field together
// with the values it means, and looks at the zone's clock minute by minute.
type referenceField struct {
	text   string
	values map[int]bool
}

func randomField(r *rand.Rand, low, high int, likely ...int) referenceField {
	f := referenceField{values: map[int]bool{}}
	pick := func() int {
		if len(likely) > 0 && r.IntN(3) > 0 {
			return likely[r.IntN(len(likely))]
		}
		return low + r.IntN(high-low+1)
	}
	var items []string
	for range 1 + r.IntN(2) {
		from, to, step := pick(), pick(), 1+r.IntN(4)
		switch r.IntN(5) {
		case 0:
			from, to, step = low, high, 1
			items = append(items, "*")
		case 1:
			from, to = low, high
			items = append(items, fmt.Sprintf("*/%d", step))
		case 2:
			items = append(items, fmt.Sprintf("%d-%d/%d", from, to, step))
		default:
			to = from
			items = append(items, fmt.Sprintf("%02d", from))
		}
		for value, i := from, 0; ; i++ {
			if i%step == 0 {
				f.values[value] = true
			}
			if value == to {
				break
			}
			value++
			if value > high {
				value = low
			}
		}
	}
	f.text = strings.Join(items, ",")
	return f
}

type reference struct {
	minute, hour, day, month, weekday referenceField
	zone                              *time.Location
	dst                               schedule.DST
}

func (e reference) String() string {
	return strings.Join([]string{e.minute.text, e.hour.text, e.day.text, e.month.text, e.weekday.text}, " ")
}

func (e reference) matches(wall time.Time) bool {
	day, weekday := e.day.values[wall.Day()], e.weekday.values[int(wall.Weekday())]
	date := day || weekday
	if e.day.text[0] == '*' || e.weekday.text[0] == '*' {
		date = day && weekday
	}
	return date && e.minute.values[wall.Minute()] && e.hour.values[wall.Hour()] && e.month.values[int(wall.Month())]
}

func wallClock(t time.Time, zone *time.Location) time.Time {
	t = t.In(zone)
	return time.Date(t.Year(), t.Month(), t.Day(), t.Hour(), t.Minute(), 0, 0, time.UTC)
}

// between behaves as a cron daemon that wakes every minute and remembers the
// latest reading it has handled.
func (e reference) between(after, until time.Time) (fired []time.Time) {
	once := e.dst == schedule.DSTOnce && e.minute.text[0] != '*' && e.hour.text[0] != '*'
	now := after.Truncate(time.Minute).Add(-6 * time.Hour)
	handled := wallClock(now, e.zone)
	for now = now.Add(time.Minute); !now.After(until); now = now.Add(time.Minute) {
		wall := wallClock(now, e.zone)
		if jump := wall.Sub(handled) - time.Minute; !once || jump.Abs() >= 3*time.Hour {
			handled = wall.Add(-time.Minute)
		}
		fire := false
		for handled.Before(wall) {
			handled = handled.Add(time.Minute)
			fire = fire || e.matches(handled)
		}
		if fire && now.After(after) {
			fired = append(fired, now)
		}
	}
	return fired
}

// randomCase starts shortly before one of a zone's jumps, or somewhere in a year without any.
func randomCase(t *testing.T, r *rand.Rand) (reference, time.Time) {
	t.Helper()
	names := []string{
		"UTC", "America/New_York", "Europe/London", "Europe/Dublin", "Australia/Lord_Howe", "America/Santiago",
		"America/Havana", "Africa/Cairo", "Africa/Casablanca", "Asia/Kathmandu", "Pacific/Apia",
		"Antarctica/Troll", "Antarctica/Casey",
	}
	zone, err := schedule.Zone(names[r.IntN(len(names))])
	if err != nil {
		t.Fatal(err)
	}
	start := time.Date(2005+r.IntN(40), time.Month(1+r.IntN(12)), 1+r.IntN(28), 0, 0, 0, 0, time.UTC)
	_, offset := start.In(zone).Zone()
	for probe := start; probe.Before(start.AddDate(1, 0, 0)); probe = probe.Add(6 * time.Hour) {
		if _, later := probe.In(zone).Zone(); later != offset {
			start = probe
			break
		}
	}
	wall := start.In(zone)
	return reference{
		minute:  randomField(r, 0, 59, 0, 30),
		hour:    randomField(r, 0, 23, 0, 1, 2, 3, 23),
		day:     randomField(r, 1, 31, wall.Day()),
		month:   randomField(r, 1, 12, int(wall.Month())),
		weekday: randomField(r, 0, 6, int(wall.Weekday())),
		zone:    zone,
		dst:     []schedule.DST{schedule.DSTOnce, schedule.DSTOnce, schedule.DSTLiteral}[r.IntN(3)],
	}, start.Add(-time.Duration(r.Int64N(int64(12 * time.Hour))))
}

// checkWindow holds Count and each policy of Due to all, the window's every occurrence.
func checkWindow(
	t *testing.T, r *rand.Rand, name string, s *schedule.Schedule, after, until time.Time, all []time.Time,
) {
	t.Helper()
	if got := s.Count(after, until, 100); got != min(len(all), 100) {
		t.Fatalf("%s: counts %d of %d", name, got, len(all))
	}
	grace, limit := time.Duration(r.IntN(600))*time.Minute, r.IntN(2)*5
	withinGrace := slices.DeleteFunc(slices.Clone(all), func(o time.Time) bool { return until.Sub(o) > grace })
	for policy, want := range map[schedule.Catchup][]time.Time{
		schedule.CatchupAll:    all,
		schedule.CatchupLatest: all[max(len(all)-1, 0):],
		schedule.CatchupSkip:   withinGrace,
	} {
		wantThrough := after
		if limit > 0 && len(want) > limit {
			want, wantThrough = want[:limit], want[limit-1]
		} else if len(all) > 0 {
			wantThrough = all[len(all)-1]
		}
		got, through := s.Due(schedule.Window{After: after, Until: until, Catchup: policy, Grace: grace, Limit: limit})
		if !slices.EqualFunc(want, got, time.Time.Equal) || !through.Equal(wantThrough) {
			t.Fatalf("%s, %s after %s: through %s, want %s (-want +got):\n%s",
				name, policy, after, through, wantThrough, cmp.Diff(want, got))
		}
	}
}

func TestOccurrencesAndCatchupMatchAMinuteByMinuteReference(t *testing.T) {
	fired := 0
	for n := range 1000 {
		r := random(n)
		e, after := randomCase(t, r)
		name := fmt.Sprintf("case %d: %q in %s (%s)", n, e, e.zone, e.dst)
		until := after.Add(time.Duration(r.Int64N(int64(48 * time.Hour))))
		all := e.between(after, until)
		s, err := schedule.Parse(e.String(), schedule.Options{Timezone: e.zone.String(), DST: e.dst})
		if err != nil {
			if len(all) > 0 || !strings.Contains(err.Error(), "never occurs") {
				t.Fatalf("%s: %v", name, err)
			}
			continue
		}
		fired += len(all)
		checkWindow(t, r, name, s, after, until, all)
	}
	if fired < 10_000 {
		t.Errorf("the cases held only %d occurrences", fired)
	}
}

func TestIntervalCatchupMatchesRepeatedAddition(t *testing.T) {
	for n := range 500 {
		r := random(n)
		sometime := func() time.Time {
			return at("2027-01-01T00:00:00Z").Add(time.Duration(r.Int64N(int64(48 * time.Hour))))
		}
		anchor, after, until := sometime(), sometime(), sometime()
		every := time.Duration(60+r.IntN(7200)) * time.Second
		var all []time.Time
		for o := anchor.Truncate(time.Second).Add(every); !o.After(until); o = o.Add(every) {
			if o.After(after) {
				all = append(all, o)
			}
		}
		name := fmt.Sprintf("case %d: every %s from %s", n, every, anchor)
		checkWindow(t, r, name, schedule.Every(every).From(anchor), after, until, all)
	}
}
