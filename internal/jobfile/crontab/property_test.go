package crontab_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os/exec"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/katacron/katacron/cron/schedule"
	"github.com/katacron/katacron/internal/jobfile/crontab"
)

var (
	seed  = flag.Uint64("crontab.seed", 1, "the seed of the random lines")
	cases = flag.Int("crontab.cases", 1000, "how many random lines each dialect gets")

	dialects = []crontab.Dialect{crontab.Debian, crontab.Cronie, crontab.Busybox}
)

func oneOf(r *rand.Rand, choices ...string) string { return choices[r.IntN(len(choices))] }

func randomValue(r *rand.Rand, field int) string {
	f := referenceFields[field]
	switch n := r.IntN(40); {
	case n < 10 && f.names != "":
		name := oneOf(r, strings.Fields(f.names)...)
		return oneOf(r, name, name, name, strings.ToUpper(name), name+"day")
	case n == 10:
		return fmt.Sprint(r.IntN(f.high + 10))
	case n < 14:
		return fmt.Sprintf("%02d", f.low+r.IntN(2)*(f.high-f.low))
	default:
		return fmt.Sprint(f.low + r.IntN(f.high-f.low+1))
	}
}

func randomField(r *rand.Rand, field int) string {
	if r.IntN(5) < 2 {
		return "*"
	}
	items := make([]string, 1+r.IntN(3)*r.IntN(2))
	for i := range items {
		value, step := randomValue(r, field), fmt.Sprint("/", oneOf(r, "1", "2", "2", "3", "7", "15", "48", "90"))
		between := value + "-" + randomValue(r, field)
		items[i] = oneOf(r, value, value, between, between+step, "*"+step)
		if r.IntN(20) == 0 {
			items[i] = oneOf(r, items[i], value, "*", "") +
				oneOf(r, step, "L", "W", "#2", "?", "-", "-*", "-3", "/", "/0", "/-2", "/+2", ".5", ",", "*", "–5")
		}
	}
	return strings.Join(items, ",")
}

func randomLine(r *rand.Rand) string {
	line := oneOf(r, "", "", "", "", "", "", "", "", " ", "\t", "-")
	if r.IntN(10) == 0 {
		line += oneOf(r, "@hourly", "@daily", "@midnight", "@weekly", "@monthly", "@yearly", "@annually", "@Daily")
		line += " "
	} else {
		for field := range referenceFields {
			text := randomField(r, field)
			for field == 0 && (text == "" || text[0] == '#') { // the line would be a comment
				text = randomField(r, field)
			}
			line += text + oneOf(r, " ", " ", "\t", "  ")
		}
	}
	line += oneOf(r, "", "", "", "", "", "", "", "-n ") + "run "
	for range r.IntN(10) {
		line += oneOf(r, "a", "é", " ", "%", "%", `\`, `\`, `\\`, `\%`, "'", `"`, "#", " # b", "$(date +%F)")
	}
	// Busybox would join a line that ends in a backslash to the next.
	return line + oneOf(r, "z", "z", `\ `, "%", "'")
}

// wrappedRun is a wrapped line's command as cron hands it to the shell, and the words that the shell must make of it.
type wrappedRun struct {
	line, command string
	want          []string
}

func TestRandomLinesImportAndWrapAsEachCronReadsThem(t *testing.T) {
	for _, d := range dialects {
		t.Run(string(d), func(t *testing.T) {
			var runs []wrappedRun
			for n := range *cases {
				r := rand.New(rand.NewPCG(*seed, uint64(n)))
				line := randomLine(r)
				if e, want := checkImport(t, r, d, line); e != nil {
					runs = append(runs, checkWrap(t, d, line, e, want))
				}
			}
			if len(runs) < *cases/5 {
				t.Errorf("only %d of %d lines make a job", len(runs), *cases)
			}
			checkShellWords(t, runs)
		})
	}
}

// checkImport returns no entry for a line that is rightly left out.
func checkImport(t *testing.T, r *rand.Rand, d crontab.Dialect, line string) (*crontab.Entry, *referenceLine) {
	table, err := crontab.Parse(line+"\n", crontab.Options{Dialect: d, Timezone: "UTC"})
	if err != nil {
		t.Fatalf("%q: %v", line, err)
	}
	start := time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	want := readReference(d, line)
	works := want != nil && !want.undefined && strings.HasPrefix(want.command, "run")
	if works {
		_, works = want.next(start)
	}
	if works != (len(table.Entries) == 1) || works == (len(table.LeftOut) == 1) {
		t.Fatalf("%q works under cron: %t; left out: %v", line, works, table.LeftOut)
	}
	if !works {
		return nil, nil
	}
	e := table.Entries[0]
	if strings.TrimRight(e.Command, " ") != strings.TrimRight(want.command, " ") || e.Input != want.input {
		t.Fatalf("%q runs %q with %q, want %q with %q", line, e.Command, e.Input, want.command, want.input)
	}
	job, err := crontab.Import{Source: "test"}.Job(e, nil)
	if err != nil {
		t.Fatalf("%q: %v", line, err)
	}
	s, err := schedule.Parse(job.Trigger.Cron, schedule.Options{})
	if err != nil {
		t.Fatalf("%q: %v", line, err)
	}
	if got := job.Trigger.DST == schedule.DSTLiteral || s.RepeatsAfterSetBack(time.Hour); got != want.wallClock {
		t.Fatalf("%q became %q, which follows the wall clock: %t", line, e.Cron, got)
	}
	at := start
	for range 40 {
		// Steps of every size reach each field's values.
		at = at.Add(time.Duration(r.Int64N(1<<r.IntN(19))) * time.Minute)
		if at.Year() > 2040 {
			at = start
		}
		wanted, _ := want.next(at)
		if got, _ := s.Next(at); !got.Equal(wanted) {
			t.Fatalf("%q became %q, which after %s fires at %s, want %s", line, e.Cron, at, got, wanted)
		}
		at = wanted
	}
	return e, want
}

func checkWrap(t *testing.T, d crontab.Dialect, line string, e *crontab.Entry, want *referenceLine) wrappedRun {
	const project = `5% 'of' \\#1\%`
	wrapped, err := e.Wrap("show", "--project", project)
	if err != nil {
		t.Fatalf("%q: %v", line, err)
	}
	got := readReference(d, wrapped)
	if got == nil {
		t.Fatalf("cron refuses %q", wrapped)
	}
	command := got.command
	got.command = want.command
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("%q has another schedule or input than %q", wrapped, line)
	}
	again, err := crontab.Parse(wrapped+"\n", crontab.Options{Dialect: d, Timezone: "UTC"})
	if err != nil || len(again.Entries) != 1 {
		t.Fatalf("%q is not read back: %v, %+v", wrapped, err, again)
	}
	if b := again.Entries[0]; !b.Wrapped || b.Name != e.Name || b.Command != e.Command || b.Input != e.Input {
		t.Fatalf("%q is read back as %+v, want %+v", wrapped, b, e)
	}
	return wrappedRun{wrapped, command,
		[]string{"cron", "wrap", "--project", project, e.Name, "--", "/bin/sh", "-c", want.command}}
}

// checkShellWords has one real shell split all the wrapped commands into words.
func checkShellWords(t *testing.T, runs []wrappedRun) {
	var script strings.Builder
	script.WriteString("SHELL=/bin/sh; show() { printf '%s\\0' \"$@\"; echo; }\n")
	for _, run := range runs {
		script.WriteString(run.command + "\n")
	}
	sh := exec.Command("sh")
	sh.Stdin = strings.NewReader(script.String())
	out, err := sh.Output()
	shown := strings.Split(string(out), "\x00\n")
	if err != nil || len(shown) != len(runs)+1 {
		t.Fatalf("the shell ran %d of %d commands: %v", len(shown)-1, len(runs), err)
	}
	for i, run := range runs {
		if got := strings.Split(shown[i], "\x00"); !slices.Equal(got, run.want) {
			t.Fatalf("%q gives the wrapper %q, want %q", run.line, got, run.want)
		}
	}
}
