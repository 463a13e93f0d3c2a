package crontab

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/katacron/katacron/cron/schedule"
	"github.com/katacron/katacron/proto"
)

var allDialects = []Dialect{Debian, Cronie, Busybox}

func hasRemark(remarks []Remark, text string) bool {
	return slices.ContainsFunc(remarks, func(r Remark) bool { return strings.Contains(r.Reason, text) })
}

func TestScheduleIsWrittenAsEachCronFiresIt(t *testing.T) {
	const out = "left out"
	// The columns are Debian's cron, cronie and busybox. An empty one keeps the text.
	for written, want := range map[string][3]string{
		"05 4 1,15 jan-Jun MON": {},
		"@weekly":               {},
		"*/90 * * * *":          {"0 * * * *", "0 * * * *", "0 * * * *"},
		"0 */48 * * *":          {"0 */24 * * *", "0 */24 * * *", "0 0 * * *"},
		"0 22-12 * * *":         {out, out, ""},
		"0 22-12,5 * * *":       {"0 5 * * *", "0 5 * * *", ""},
		"0/2 * * * *":           {out, out, "0 * * * *"},
		"0 0 * * 2L":            {out, out, "0 0 * * 2"},
		"0 0 * * 5#3":           {"0 0 * * 5", out, out},
		"0 0 * * monday":        {out, out, ""},
		"0 0 * * 7":             {"", "", "0 0 * * 0-6"},
		"0 0 */2 * *":           {"", "", "0 0 2-30/2 * *"},
		"0 0 */2 * 1":           {"", "", "0 0 2-30/2 * 1"},
		"0 0 1 * */2":           {"", "", "0 0 1 * 0-6/2"},
		"0 0 1 * 0-6":           {"", "", "0 0 1 * *"},
		"0 0 */40 * 1":          {"0 0 */31 * 1", "0 0 */31 * 1", "0 0 * * 1"},
		"0 0 9-3 * 1":           {"0 0 * * 1", "0 0 * * 1", ""},
		"5-64/30 * * * *":       {out, "5,35 * * * *", "5,35 * * * *"},
		"0 0 30 2 *":            {out, out, out},
		"@Daily":                {out, out, out},
	} {
		for i, d := range allDialects {
			table := parse(t, written+" run\n", Options{Dialect: d})
			got := out
			if len(table.Entries) == 1 {
				got = strings.TrimPrefix(table.Entries[0].Cron, written)
			}
			if got != want[i] || (got == "") != (table.Notes == nil && table.LeftOut == nil) {
				t.Errorf("%s, %s: got %q, want %q; %v %v", d, written, got, want[i], table.Notes, table.LeftOut)
			}
		}
	}
}

func TestLineIsLeftOutWithItsCause(t *testing.T) {
	const all = Dialect("")
	for _, c := range []struct {
		dialect     Dialect
		text, cause string
	}{
		{all, "0 0 12 * * * run", "sixth field"},
		{all, "0 0 12 * * MON-FRI run", "sixth field"},
		{all, "0 0 12 ? * sun,sat run", "sixth field"},
		{all, "0 0 12 * * 5L run", "sixth field"},
		{all, "0 0 12 * * fri#3 run", "sixth field"},
		{all, "0 0 12 * * ? 2027 run", "sixth field"},
		{all, "0\u00a03\u00a0*\u00a0*\u00a0*\u00a0run", "no-break space"},
		{all, "0 3 * * *\u00a0run now", "no-break space"},
		{all, "0 3 * * * run\u00a0now", "no-break space"},
		{all, "\u00a0# a comment", "no-break space"},
		{all, "A\u00a0=\u00a01", "no-break space"},
		{all, "\u200b@daily run", "invisible character (U+200B)"},
		{all, "# one\r@daily run", "carriage return"},
		{all, "0 3 * *", "fewer than five"},
		{all, "0 3 * * * # nothing", "no command"},
		{Debian, "0 22-12 * * * run", "backward range"},
		{Debian, "0/2 * * * * run", "a step needs * or a range"},
		{Debian, "-0 3 * * * run", "only cronie"},
		{Debian, "0 3 * * * -n run", "only cronie"},
		{Debian, "@daily " + strings.Repeat("x", 999), "more than 998 bytes"},
		{Debian, "export A=secret", "without export"},
		{Debian, `A="secret" b`, "quote"},
		{Debian, "SHELL=bash\n@daily run", "full path"},
		{Cronie, "0 3 * * * -q run", "starts with a dash"},
		{Cronie, "30~10 3 * * * run", "random range"},
		{Cronie, "0 3 * * * kata cron wrap j -- /bin/sh -c '-n run'", "unwrapped"},
		{Busybox, "0 0 1 0 * run", "from 1 to 12"},
		{Busybox, "# old \\\n@daily run", "ends in a backslash"},
		{Busybox, "SHELL=\"/bin/sh\"\n@daily run", "without quotes"},
		{Busybox, "0 3 * * * kata cron wrap j -- /bin/sh -c 'echo hi # nightly'", "another cron"},
		{Busybox, "0 3 * * * kata cron wrap j -- /bin/sh -c 'echo $(date +'%F)", "another cron"},
	} {
		for _, d := range allDialects {
			if c.dialect != all && c.dialect != d {
				continue
			}
			table := parse(t, c.text+"\n", Options{Dialect: d})
			if len(table.Entries) != 0 || !hasRemark(table.LeftOut, c.cause) || hasRemark(table.LeftOut, "secret") {
				t.Errorf("%s, %q: got %v, want %q", d, c.text, table.LeftOut, c.cause)
			}
		}
	}
}

func TestNoteTellsWhereCronDoesNotDoWhatALineSeemsToSay(t *testing.T) {
	for _, c := range []struct {
		dialect    Dialect
		text, note string
	}{
		{Debian, "@daily run", "ignores the whole crontab"},
		{Cronie, "@daily run", "ignores the line"},
		{Debian, "A=\n@daily run\n", `write A=""`},
		{Debian, "A=" + strings.Repeat("x", 997) + "\n@daily run\n", "first 998 bytes"},
		{Debian, "CRON_TZ=Asia/Tokyo\n@daily run\n", "changes no schedule"},
		{Cronie, "@daily date +%F\n", "first %"},
		{Cronie, "@daily cat%text \n", "blanks at its end"},
		{Cronie, "@daily run a\u00a0b\n", "no-break space"},
		{Busybox, "0 3 * * * fetch /page#top\n", "first #"},
		{Busybox, "A=1\n@daily run\n", "A is ignored"},
		{Busybox, strings.Repeat("@daily run\n", 256), "does not read this line"},
	} {
		table := parse(t, c.text, Options{Dialect: c.dialect})
		if len(table.Entries) == 0 || len(table.Notes) != 1 || !hasRemark(table.Notes, c.note) {
			t.Errorf("%s, %.40q: got %v, want %q", c.dialect, c.text, table.Notes, c.note)
		}
	}
}

func TestJobGetsTheVariablesAndTheTimingOfItsCron(t *testing.T) {
	const text = "A = \" 'x' \"\nB=\"'y'\"\nPATH=/opt # here\nLOGNAME=l\nUSER=u\n" +
		"CRON_TZ=Asia/Tokyo\nRANDOM_DELAY=10\n0 3 * * * run\n"
	both := map[string]string{"SHELL": "/bin/sh", "PATH": "/opt # here", "CRON_TZ": "Asia/Tokyo", "RANDOM_DELAY": "10"}
	for d, want := range map[Dialect]struct {
		env     map[string]string
		zone    string
		dst     schedule.DST
		overlap proto.Overlap
		jitter  int64
	}{
		Debian: {map[string]string{"A": " 'x'", "B": "y", "USER": "u"}, "UTC", "", proto.OverlapAllow, 0},
		Cronie: {map[string]string{"A": " 'x' ", "B": "'y'"},
			"Asia/Tokyo", schedule.DSTLiteral, proto.OverlapAllow, 600},
		Busybox: {map[string]string{"SHELL": "/bin/sh", "PATH": "/opt"},
			"UTC", schedule.DSTLiteral, proto.OverlapForbid, 0},
	} {
		if d != Busybox {
			maps.Copy(want.env, both)
		}
		job, err := Import{Source: "test"}.Job(parse(t, text, Options{Dialect: d, Timezone: "UTC"}).Entries[0], nil)
		if err != nil || !maps.Equal(job.Runner.Env, want.env) || job.Trigger.Timezone != want.zone ||
			job.Trigger.DST != want.dst || job.Overlap != want.overlap || job.Runner.JitterSeconds != want.jitter {
			t.Errorf("%s: got %+v, %v", d, job, err)
		}
	}
}

func TestRandomMinuteBecomesJitterAndStaysInTheWrappedLine(t *testing.T) {
	e := parse(t, "RANDOM_DELAY=5\n-10~30 3 * * * -n backup\n", Options{Dialect: Cronie}).Entries[0]
	job, err := Import{Source: "test", External: true}.Job(e, nil)
	if err != nil || job.Trigger.Cron != "10 3 * * *" || job.Runner.JitterSeconds != 25*60 {
		t.Errorf("got %+v, %v", job, err)
	}
	want := "-10~30 3 * * * -n kata cron wrap " + e.Name + " -- /bin/sh -c 'backup'"
	if got, err := e.Wrap("kata"); got != want {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestRandomHourIsPickedOnceForTheJobAndItsWrappedLine(t *testing.T) {
	picked := map[string]bool{}
	for n := range 50 {
		opts := Options{Dialect: Cronie, Machine: Machine{Name: fmt.Sprint("web-", n)}}
		e := parse(t, "~ 2~4 * * * backup\n", opts).Entries[0]
		picked[e.Cron] = true
		line, err := e.Wrap("kata")
		again := parse(t, "~ 2~4 * * * backup\n", opts).Entries[0]
		if !strings.HasPrefix(line, "~"+e.Cron[1:]+" kata ") || again.Cron != e.Cron {
			t.Fatalf("%s is wrapped as %q, %v, and then read as %s", e.Cron, line, err, again.Cron)
		}
	}
	if got := slices.Sorted(maps.Keys(picked)); !slices.Equal(got, []string{"0 2 * * *", "0 3 * * *", "0 4 * * *"}) {
		t.Errorf("got %q", got)
	}
}

func TestSystemCrontabIsToldFromAUsers(t *testing.T) {
	machine := Machine{
		HasUser: func(name string) bool { return name == "deploy" || name == "backup" || name == "mail" },
		HasProgram: func(name, _ string) bool {
			return slices.Contains([]string{"/bin/true", "mail", "php", "rsync"}, name)
		},
	}
	for _, c := range []struct {
		path, text string
		refused    bool
		leftOut    int
	}{
		{"", "0 * * * * root /bin/true", true, 0},
		{"", "@daily www-data php x\n@daily stranger x", true, 0},
		{"", "@daily deploy cd /srv && make", true, 0},
		{"", "@daily backup rsync a b", true, 0},
		{"", "@daily root kata cron wrap j -- /bin/sh -c 'x'", true, 0},
		{"", "# m h dom mon dow user command\n@daily stranger x", true, 0},
		{"/etc/cron.d/app", "@daily stranger x", true, 0},
		{"/home/dana/cron.d/app", "@daily php x", false, 0},
		{"", "@daily backup /srv\n@daily backup --full\n@daily mail php", false, 0},
		{"", "@daily root /bin/true\n@daily /bin/true\n@daily sync", false, 1},
	} {
		table, err := Parse(c.text, Options{Path: c.path, Machine: machine})
		if errors.As(err, new(SystemError)) != c.refused || err == nil && len(table.LeftOut) != c.leftOut {
			t.Errorf("%q: got %+v, %v", c.text, table, err)
		}
	}
	table := parse(t, "@daily php x\n@daily mail php x\n", Options{System: true, Machine: machine})
	if len(table.Entries) != 1 || table.Entries[0].User != "mail" || !hasRemark(table.LeftOut, "leave out --system") {
		t.Errorf("got %+v", table)
	}
	table = parse(t, "@daily cd /srv && ./x\n@daily builder php x\n", Options{System: true, Machine: machine})
	if len(table.Entries) != 1 || !hasRemark(table.LeftOut, "cd is a program") || !hasRemark(table.Notes, "no user") {
		t.Errorf("got %+v", table)
	}
	table = parse(t, "@daily builder php x\n@daily php x\n", Options{Machine: machine})
	if len(table.Entries) != 2 || len(table.Notes) != 1 || !hasRemark(table.Notes, "if it is a user, pass --system") {
		t.Errorf("got %+v", table)
	}
}
