package crontab

import (
	"maps"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
)

func parse(t *testing.T, text string, opts Options) *Table {
	t.Helper()
	table, err := Parse(text, opts)
	if err != nil {
		t.Fatal(err)
	}
	return table
}

func TestSampleGivesEightJobsWhateverItsLineEndings(t *testing.T) {
	data, err := os.ReadFile("testdata/crontab.txt")
	if err != nil {
		t.Fatal(err)
	}
	sample := string(data)
	var names []string
	for _, end := range []string{"\n", "\r\n", "\r", " \t\n"} {
		text := strings.TrimSpace(strings.ReplaceAll(sample, "\n", end))
		got := parse(t, text, Options{Timezone: "UTC"})
		e := got.Entries
		if len(e) != 8 || len(got.LeftOut) != 1 || got.LeftOut[0].Line != 23 || e[0].Name != "nightly dump" ||
			e[3].Command != "/srv/app/rotate" || e[3].Timezone != "UTC" || e[4].Timezone != "Europe/Berlin" {
			t.Fatalf("got %+v", got)
		}
		for _, entry := range e {
			names = append(names, entry.Name)
		}
		if last := names[len(names)-8:]; !slices.Equal(last, names[:8]) {
			t.Errorf("with %q, the names are %q, want %q", end, last, names[:8])
		}
	}
}

func TestLineDoesTheSameImportedAndWrapped(t *testing.T) {
	for _, c := range []struct {
		dialect    Dialect
		line, want string
	}{
		{Cronie, `@daily echo "it's" 5\% # tail`, "it's 5%\n"},
		{Cronie, `0 9 * * mon-fri cat%a 'b'%c\%`, "a 'b'\nc%\n"},
		{Cronie, `0 3 * * * -n echo backup`, "backup\n"},
		{Cronie, `@daily printf \%s 'a\\b'`, `a\\b`},
		{Debian, `@daily printf \%s 'a\\b'`, `a\b`},
		{Busybox, `0 3 * * * printf %s.txt $(echo +%F)`, "+%F.txt"},
		{Busybox, `0 3 * * * echo hi # it's nightly`, "hi\n"},
		{Busybox, `@daily echo 'a#b' # nightly`, "a#b\n"},
		{Busybox, "0 3 * * * echo one \\\n two", "one two\n"},
	} {
		opts := Options{Dialect: c.dialect}
		table := parse(t, c.line, opts)
		e := table.Entries[0]
		wrapped, err := e.Wrap("/bin/kata", "--project", "5% 'x' #1")
		if err != nil {
			t.Fatal(err)
		}
		e.Replace(wrapped)
		back := parse(t, strings.Join(table.Output(), "\n"), opts)
		out, err := exec.Command("sh", "-c", e.script(false)).Output()
		b := back.Entries[0]
		if string(out) != c.want || !b.Wrapped || b.Name != e.Name || b.script(false) != e.script(false) ||
			back.LeftOut != nil {
			t.Errorf("%s: got %q, %v, and %+v", c.line, out, err, b)
		}
	}
}

func TestShellOfTheCrontabRunsTheCommand(t *testing.T) {
	e := parse(t, "SHELL = '/bin/echo'\n#@daily x\n@daily y", Options{}).Entries[0]
	if out, err := exec.Command("sh", "-c", e.script(false)).Output(); string(out) != "-c y\n" {
		t.Errorf("got %q, %v", out, err)
	}
	if line, err := e.Wrap("/bin/kata"); err == nil {
		t.Errorf("a program that is no shell is to read %q", line)
	}
}

func TestWrappedLineStaysWithinItsCronsLimit(t *testing.T) {
	line := "@daily " + strings.Repeat("x", 998)
	for d, fits := range map[Dialect]bool{Debian: false, Cronie: true, Busybox: true} {
		if _, err := parse(t, line, Options{Dialect: d}).Entries[0].Wrap("/bin/kata"); (err == nil) != fits {
			t.Errorf("%s: got %v", d, err)
		}
	}
}

func TestCrontabIsTakenUpToEachLimit(t *testing.T) {
	for want, text := range map[string]string{
		"50000 lines":    strings.Repeat("\n", 50_000),
		"1000 variables": strings.Repeat("A=1\n", 1000),
		"64 KiB":         "A=" + strings.Repeat("x", 64<<10-2) + "\n",
	} {
		parse(t, text, Options{})
		if _, err := Parse(text+"B=", Options{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want the limit of %s", err, want)
		}
	}
}

func TestEntryHasTheVariablesAboveItAndANameOfItsOwn(t *testing.T) {
	e := parse(t, "A=1\n@daily x\nA=2\nMAILTO=me\n"+strings.Repeat("@daily x\n", 3), Options{}).Entries
	if !maps.Equal(e[0].Env, map[string]string{"A": "1", "SHELL": "/bin/sh"}) ||
		!maps.Equal(e[3].Env, map[string]string{"A": "2", "MAILTO": "me", "SHELL": "/bin/sh"}) {
		t.Errorf("got %v and %v", e[0].Env, e[3].Env)
	}
	if e[0].Name == e[1].Name || e[2].Name != e[1].Name+"-2" || e[3].Name != e[1].Name+"-3" {
		t.Errorf("got %s, %s, %s and %s", e[0].Name, e[1].Name, e[2].Name, e[3].Name)
	}
}

func TestJobIsNamedAfterTheProgramThatDoesTheWork(t *testing.T) {
	for command, want := range map[string]string{
		`[ "$(date +%u)" = 1 ] && sudo shutdown --reboot`:         "shutdown",
		"test `date +%d` -le 7 && sudo shutdown --reboot":         "shutdown",
		`[[ $(( $(date +%s) % 2 )) = 0 && -d x ]] && rotate`:      "rotate",
		`date >> /var/log/reboots && sudo shutdown --reboot`:      "shutdown",
		`date +%d | grep -q 01 && report`:                         "report",
		`if [ -x /srv/tidy ]; then /srv/tidy; fi`:                 "tidy",
		`sudo -u postgres pg_dump app`:                            "pg_dump",
		`flock -n /tmp/x.lock timeout 5m nice -n 10 rsync -a . x`: "rsync",
		`bash -c 'cd /srv && ./poll'`:                             "poll",
		`echo "done; bye" | mail -s x team`:                       "mail",
		`A=1 /usr/bin/php cron.php >/dev/null 2>&1`:               "php",
		`date > stamp # for the monitor`:                          "date",
		`$TOOL`:                                                   "job",
	} {
		if got := programIn(command); got != want {
			t.Errorf("%s: got %s, want %s", command, got, want)
		}
	}
}
