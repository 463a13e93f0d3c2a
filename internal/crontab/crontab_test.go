package crontab

import (
	"os"
	"os/exec"
	"strings"
	"testing"
)

func TestSampleGivesEightJobsWhateverItsLineEndings(t *testing.T) {
	data, err := os.ReadFile("testdata/crontab.txt")
	if err != nil {
		t.Fatal(err)
	}
	for _, text := range []string{string(data), strings.ReplaceAll(string(data), "\n", "\r\n"), strings.TrimSpace(string(data))} {
		got := Parse(text, Options{Timezone: "UTC"})
		if e := got.Entries; len(e) != 8 || len(got.LeftOut) != 1 || got.LeftOut[0].Line != 23 || e[0].Name != "nightly dump" ||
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
		e := Parse(line, Options{}).Entries[0]
		wrapped, _ := e.Wrap("/bin/kata", "--project", "5% 'x'")
		back := Parse(wrapped, Options{}).Entries[0]
		out, err := exec.Command("sh", "-c", e.Script(false)).Output()
		if string(out) != want || !back.Wrapped || back.Name != e.Name || back.Script(false) != e.Script(false) {
			t.Errorf("%s: got %q, %v, and %+v", line, out, err, back)
		}
	}
}
