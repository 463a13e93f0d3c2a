package crontab

import (
	"maps"
	"os"
	"os/exec"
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
	for _, text := range []string{sample, strings.ReplaceAll(sample, "\n", "\r\n"), strings.TrimSpace(sample)} {
		got := parse(t, text, Options{Timezone: "UTC"})
		e := got.Entries
		if len(e) != 8 || len(got.LeftOut) != 1 || got.LeftOut[0].Line != 23 || e[0].Name != "nightly dump" ||
			e[3].Command != "/srv/app/rotate" || e[3].Timezone != "UTC" || e[4].Timezone != "Europe/Berlin" {
			t.Errorf("got %+v", got)
		}
	}
}

func TestLineDoesTheSameImportedAndWrapped(t *testing.T) {
	for line, want := range map[string]string{
		`@daily echo "it's" 5\% # tail`:            "it's 5%\n",
		`0 9 * * mon-fri cat%a 'b'%c\%`:            "a 'b'\nc%\n",
		"SHELL = '/bin/echo'\n#@daily x\n@daily y": "-c y\n",
	} {
		e := parse(t, line, Options{}).Entries[0]
		wrapped, _ := e.Wrap("/bin/kata", "--project", "5% 'x'")
		back := parse(t, wrapped, Options{}).Entries[0]
		out, err := exec.Command("sh", "-c", e.script(false)).Output()
		if string(out) != want || !back.Wrapped || back.Name != e.Name || back.script(false) != e.script(false) {
			t.Errorf("%s: got %q, %v, and %+v", line, out, err, back)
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
	if !maps.Equal(e[0].Env, map[string]string{"A": "1"}) || !maps.Equal(e[3].Env, map[string]string{"A": "2"}) {
		t.Errorf("got %v and %v", e[0].Env, e[3].Env)
	}
	if e[0].Name == e[1].Name || e[2].Name != e[1].Name+"-2" || e[3].Name != e[1].Name+"-3" {
		t.Errorf("got %s, %s, %s and %s", e[0].Name, e[1].Name, e[2].Name, e[3].Name)
	}
}
