package schedule_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/katacron/katacron/cron/schedule"
)

func TestKnownBadExpressionsAreRefused(t *testing.T) {
	for _, c := range readCases[struct{ Cron, Why string }](t, "schedules-refused.json") {
		if _, err := schedule.Parse(c.Cron, schedule.Options{}); err == nil {
			t.Errorf("%q was accepted: %s", c.Cron, c.Why)
		}
	}
}

func TestRefusalSaysWhatToWrite(t *testing.T) {
	for _, c := range []struct{ expr, zone, want string }{
		{"0 */5 * * * *", "", "not 6; leave out seconds"},
		{"*/61 * * * *", "", "minute \"*/61\": a step must be one number from 1 to 60"},
		{"*,junk * * * *", "", `minute "junk": a value must be a number from 0 to 59`},
		{"0 0 30 2 *", "", "write L as the day"},
		{"0 0 * * 5#6", "", "from 1 to 5"},
		{"? * * * *", "", "write * instead"},
		{"", "", "write them as in 0 9 * * 1-5"},
		{"0 0 * MON *", "", `month "MON": a value must be a number from 1 to 12 or a name`},
		{"1,,2 * * * *", "", "remove the extra comma"},
		{"H * * * *", "", "Jenkins"},
		{"0 0 W * *", "", "as in 15W"},
		{"0 0 L-2 * *", "", "write L, LW"},
		{"0 0 * * L", "", "as in 5L"},
		{"0 0 */31 * 1#2", "", "both must match"},
		{"@reboot", "", "service manager"},
		{"@fortnightly", "", "@weekly"},
		{"@every 2d", "", "48h"},
		{"@every -1h", "", "positive"},
		{"TZ= @daily", "", "the zone is missing"},
		{"@every 1500ms", "", "whole number of seconds"},
		{"TZ=Europe/Berlin @daily", "UTC", "must agree"},
		{"@daily", "Local", "not an IANA time zone"},
		{"@daily", "../etc/passwd", "not an IANA time zone"},
		{strings.Repeat("1,", 600) + "1 * * * *", "", "the limit is 1024"},
	} {
		_, err := schedule.Parse(c.expr, schedule.Options{Timezone: c.zone})
		if err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%.30q in %q: got %v, want an error with %q", c.expr, c.zone, err, c.want)
		}
	}
}

func TestEmbeddedZoneApplies(t *testing.T) {
	for _, zone := range []string{"", "Asia/Tokyo"} {
		s := mustParse(t, "CRON_TZ=Asia/Tokyo 0 9 * * *", schedule.Options{Timezone: zone})
		next, _ := s.Next(at("2027-01-01T12:00:00Z"))
		if want := at("2027-01-02T00:00:00Z"); !next.Equal(want) {
			t.Errorf("with the timezone %q: got %s, want %s", zone, next, want)
		}
	}
}

func TestOnlyLWAndHashAreExtended(t *testing.T) {
	for expr, want := range map[string]bool{
		"0 9 L * *": true, "0 9 15w * *": true, "0 9 * * 5L": true, "TZ=UTC 0 9 * * FRI#3": true,
		"0 9 * JUL WED": false, "@weekly": false, "TZ=Europe/London 0 9 * * *": false, "": false,
	} {
		if got := schedule.Extended(expr); got != want {
			t.Errorf("Extended(%q) = %v", expr, got)
		}
	}
}

func TestUnknownDaylightSavingRuleIsRefused(t *testing.T) {
	if _, err := schedule.Parse("@daily", schedule.Options{DST: "twice"}); err == nil {
		t.Error("the rule was accepted")
	}
}

func TestRefusalQuotesLittleAndEscapesIt(t *testing.T) {
	junk := "\x1b[2J" + strings.Repeat("é", 400)
	for _, expr := range []string{junk, junk + " * * * *", "@" + junk, "@every " + junk, "TZ=" + junk + " @daily"} {
		_, err := schedule.Parse(expr, schedule.Options{})
		if err == nil || len(err.Error()) > 300 || strings.Contains(err.Error(), "\x1b") {
			t.Errorf("%.20q: got %q", expr, err)
		}
	}
}

func TestSpellingsOfOneScheduleAgree(t *testing.T) {
	after := at("2027-01-01T12:00:00Z")
	for spelled, plain := range map[string]string{
		"@midnight":             "0 0 * * *",
		"@Weekly":               "0 0 * * 0",
		"@monthly":              "0 0 1 * *",
		"@annually":             "0 0 1 1 *",
		" 05\t04  01 01,07 * ":  "5 4 1 1,7 *",
		"0 */24 * * *":          "0 0 * * *",
		"0 22-3/2 * * *":        "0 0,2,22 * * *",
		"0 0 1 November-feb *":  "0 0 1 1,2,11,12 *",
		"0 0 * * MON/2":         "0 0 * * 1,3,5",
		"0 0 * * 7/3":           "0 0 * * 0,3,6",
		"0 0 * * 7-2":           "0 0 * * 0,1,2",
		"0 0 * * 0-7":           "0 0 * * *",
		"0 0 13 * ?":            "0 0 13 * *",
		"0 0 1-31 * 1":          "0 0 * * *",
		"0 0 30 2 1":            "0 0 * 2 1",
		"cron_tz=UTC 0 0 * * *": "0 0 * * *",
	} {
		want := nextN(mustParse(t, plain, schedule.Options{}), after, 20)
		got := nextN(mustParse(t, spelled, schedule.Options{}), after, 20)
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("%q is not %q:\n%s", spelled, plain, diff)
		}
	}
}

func TestTimezoneNamesTheZoneInForce(t *testing.T) {
	for _, c := range []struct{ expr, option, want string }{
		{"@daily", "", "UTC"},
		{"@daily", "Asia/Tokyo", "Asia/Tokyo"},
		{"TZ=Europe/Berlin @daily", "", "Europe/Berlin"},
		{"@every 1h", "Asia/Tokyo", "Asia/Tokyo"},
	} {
		s := mustParse(t, c.expr, schedule.Options{Timezone: c.option})
		if got := s.From(time.Time{}).Timezone(); got != c.want {
			t.Errorf("%q with %q is in %s", c.expr, c.option, got)
		}
	}
	if got := schedule.Every(time.Hour).Timezone(); got != "UTC" {
		t.Errorf("an interval is in %s", got)
	}
}

func BenchmarkParse(b *testing.B) {
	opts := schedule.Options{Timezone: "America/New_York"}
	b.Run("cached", func(b *testing.B) {
		for b.Loop() {
			mustParse(b, "0 9 * * 1-5", opts)
		}
	})
	b.Run("new", func(b *testing.B) {
		for i := 0; b.Loop(); i++ {
			mustParse(b, fmt.Sprintf("%d %d %d * 1-5", i%60, i/60%24, 1+i/1440%28), opts)
		}
	})
}
