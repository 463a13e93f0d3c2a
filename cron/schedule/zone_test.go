package schedule_test

import (
	"strings"
	"testing"
	"time"

	"github.com/katacron/katacron/cron/schedule"
)

func TestRepeatedReadingIsItsFirstInstantAndSkippedOneTheGapsEnd(t *testing.T) {
	for _, c := range []struct{ zone, civil, want string }{
		{"America/New_York", "2026-11-01T01:30:00Z", "2026-11-01T05:30:00Z"},
		{"America/New_York", "2026-11-01T02:00:00Z", "2026-11-01T07:00:00Z"},
		{"America/New_York", "2026-03-08T02:30:00Z", "2026-03-08T07:00:00Z"},
		{"America/New_York", "2040-12-31T12:00:00Z", "2040-12-31T17:00:00Z"},
		{"Pacific/Apia", "2011-12-30T12:00:00Z", "2011-12-30T10:00:00Z"},
		{"", "2026-03-08T02:30:00Z", "2026-03-08T02:30:00Z"},
	} {
		zone, err := schedule.Zone(c.zone)
		if err != nil {
			t.Fatal(err)
		}
		if got := schedule.Instant(at(c.civil), zone); !got.Equal(at(c.want)) {
			t.Errorf("%s in %s: got %s, want %s", c.civil, c.zone, got, c.want)
		}
	}
}

func TestInstantIsWhenTheClockFirstReachesTheReading(t *testing.T) {
	for n := range 300 {
		r := random(n)
		e, start := randomCase(t, r)
		civil := wallClock(start, e.zone).Add(time.Duration(r.IntN(12*60)) * time.Minute)
		want := civil.Add(-18 * time.Hour)
		for wallClock(want, e.zone).Before(civil) {
			want = want.Add(time.Minute)
		}
		if got := schedule.Instant(civil, e.zone); !got.Equal(want) {
			t.Errorf("%s in %s: got %s, want %s", civil, e.zone, got, want)
		}
	}
}

func TestZoneTakesOnlyIANANames(t *testing.T) {
	for _, name := range []string{
		"UTC", "Etc/GMT+5", "America/Argentina/Buenos_Aires", "America/Port-au-Prince", "EST5EDT",
	} {
		if zone, err := schedule.Zone(name); err != nil || zone.String() != name {
			t.Errorf("%s: got %v, %v", name, zone, err)
		}
	}
	for _, name := range []string{
		"Local", "localtime", "posixrules", "right/UTC", "/UTC", "Europe/../UTC",
		"Europe", "europe/berlin", "+02:00", "UTC\n", "Mars/Olympus",
	} {
		if _, err := schedule.Zone(name); err == nil || !strings.Contains(err.Error(), "such as America/New_York") {
			t.Errorf("%q: got %v", name, err)
		}
	}
}
