package crontab

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/katacron/katacron/proto"
)

const ownSource = "dana@web-1:old.cron"

// project holds jobs from one import to the next.
type project []proto.Job

// importText imports a crontab, and returns the name of each entry's job.
func (p *project) importText(t *testing.T, source, text string, d Dialect) (names []string) {
	t.Helper()
	im, table := Import{Source: source}, parse(t, text, Options{Dialect: d, Timezone: "UTC"})
	im.Match(table, *p)
	for _, e := range table.Entries {
		var current *proto.Job
		if i := slices.IndexFunc(*p, func(job proto.Job) bool { return job.Name == e.Name }); i >= 0 {
			current = &(*p)[i]
		}
		definition, err := im.Job(e, current)
		if err != nil {
			t.Fatalf("line %d of %q: %v", e.Line, text, err)
		}
		if current == nil {
			*p = append(*p, proto.Job{Document: proto.Document[proto.JobDefinition]{Name: e.Name}})
			current = &(*p)[len(*p)-1]
		}
		current.Definition = *definition
		names = append(names, e.Name)
	}
	return names
}

func TestJobStaysWithItsLine(t *testing.T) {
	const early, late, later = "30 2 * * * sync\n", "0 14 * * * sync\n", "0 18 * * * sync\n"
	// For each entry after the change, from gives the entry before it whose job it keeps, or -1 for a new job.
	for name, c := range map[string]struct {
		before, after string
		from          []int
	}{
		"same command above":        {early, late + early, []int{-1, 0}},
		"first of two removed":      {early + late, late, []int{1}},
		"reordered":                 {early + late, late + early, []int{1, 0}},
		"schedule edited":           {early, late, []int{0}},
		"one of two edited":         {early + late, early + later, []int{0, 1}},
		"one in place of two":       {late + early, later, []int{-1}},
		"edit and addition":         {early, late + later, []int{-1, -1}},
		"added under the comment":   {"# a\n" + early, "# a\n" + late + early, []int{-1, 0}},
		"removed under the comment": {"# a\n" + early + late, "# a\n" + late, []int{1}},
		"same comment above":        {"# a\n" + early, "# a\n@daily x\n# a\n" + early, []int{-1, 0}},
		"comment changed":           {"# a\n" + early, "# b\n" + early, []int{0}},
		"other comment and time":    {"# a\n" + early, "# b\n" + late, []int{-1}},
		"command edited":            {"# a\n" + early, "# a\n30 2 * * * sync -f\n", []int{0}},
		"only variables differ":     {"A=1\n" + early + "A=2\n" + early, "A=2\n" + early, []int{1}},
		"spelled otherwise":         {early + late, "0  14 * * *\tsync  \n" + early, []int{1, 0}},
		"line is left out now":      {early, "CRON_TZ=Nowhere\n" + early + "CRON_TZ=UTC\n" + late, []int{-1}},
	} {
		var p project
		before := p.importText(t, ownSource, c.before, Cronie)
		var got []int
		for _, job := range p.importText(t, ownSource, c.after, Cronie) {
			got = append(got, slices.Index(before, job))
		}
		if !slices.Equal(got, c.from) {
			t.Errorf("%s: got %v, want %v", name, got, c.from)
		}
	}
}

func TestLineFromAnotherFileKeepsItsJob(t *testing.T) {
	var p project
	first := p.importText(t, ownSource, "30 2 * * * sync\n# a\n@daily x\n", Cronie)
	second := p.importText(t, "dana@web-1:-", "0 14 * * * sync\n30 2 * * * sync\n@daily x\n", Cronie)
	elsewhere := p.importText(t, "dana@web-2:old.cron", "# b\n@daily x\n", Cronie)
	if !slices.Equal(second[1:], first) || elsewhere[0] != "b" || len(p) != 4 {
		t.Errorf("got %q, %q and %q", first, second, elsewhere)
	}
}

func TestAnotherCrontabOnStandardInputTakesNoJobByItsComment(t *testing.T) {
	const source, shared = "dana@web-1:-", "@daily x\n"
	var p project
	first := p.importText(t, source, "# Backup\n0 1 * * * db\n"+shared, Cronie)
	other := p.importText(t, source, "# Backup\n0 1 * * * files\n", Cronie)
	if other[0] == first[0] || p[0].Definition.Action.Command != "db" {
		t.Errorf("got %q and %q", first, other)
	}
	// An unchanged line shows that it is the first crontab again.
	if edited := p.importText(t, source, "# Backup\n0 2 * * * db -f\n"+shared, Cronie); edited[0] != first[0] {
		t.Errorf("got %q and %q", first, edited)
	}
}

func TestUnchangedLinesKeepTheirJobsThroughRandomEdits(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 1))
	for range 40 {
		var p project
		var jobOf map[string]string
		for range 6 {
			var lines []string
			var text strings.Builder
			for _, n := range r.Perm(9)[:1+r.IntN(7)] {
				lines = append(lines, fmt.Sprintf("0 %d * * * run%d\n", n/3, n%3))
				text.WriteString([]string{"", "", "# a\n", "# b\n"}[r.IntN(4)] + lines[len(lines)-1])
			}
			now := map[string]string{}
			for i, name := range p.importText(t, ownSource, text.String(), Cronie) {
				if was, ok := jobOf[lines[i]]; ok && was != name {
					t.Fatalf("%q moved from %s to %s in\n%s", lines[i], was, name, text.String())
				}
				now[lines[i]] = name
			}
			if names := slices.Compact(slices.Sorted(maps.Values(now))); len(names) != len(lines) {
				t.Fatalf("lines share a job: %v", now)
			}
			jobOf = now
		}
	}
}

// The last release made last_release.jsonl from last_release.txt.
func TestJobsOfTheLastReleaseAreFoundInEveryDialect(t *testing.T) {
	text, textErr := os.ReadFile("testdata/last_release.txt")
	stored, storedErr := os.ReadFile("testdata/last_release.jsonl")
	if textErr != nil || storedErr != nil {
		t.Fatal(textErr, storedErr)
	}
	for _, d := range allDialects {
		for _, edit := range [][]string{nil, {"0 4 ", "5 4 ", "0 5 ", "5 5 ", "0 6 ", "5 6 ", "0 7 ", "5 7 "}} {
			var p project
			var want []string
			for _, line := range Lines(string(stored)) {
				var request proto.DefinitionRequest[proto.JobDefinition]
				if err := proto.Decode([]byte(line), &request); err != nil {
					t.Fatal(err)
				}
				document := proto.Document[proto.JobDefinition]{Name: request.Name, Definition: *request.Definition}
				p = append(p, proto.Job{Document: document})
				if d == Cronie || !strings.HasPrefix(document.Definition.Action.Command, "-n") {
					want = append(want, request.Name)
				}
			}
			got := p.importText(t, ownSource, strings.NewReplacer(edit...).Replace(string(text)), d)
			if !slices.Equal(got, want) {
				t.Errorf("%s: got %q, want %q", d, got, want)
			}
		}
	}
}

func TestImportKeepsAnEditOfTheTimingUntilTheCrontabChangesIt(t *testing.T) {
	var p project
	p.importText(t, ownSource, "RANDOM_DELAY=5\n@daily x\n", Cronie)
	p[0].Definition.Runner.JitterSeconds = 7
	p.importText(t, ownSource, "RANDOM_DELAY=5\n@daily x\n", Cronie)
	kept := p[0].Definition.Runner.JitterSeconds
	p.importText(t, ownSource, "@daily x\n", Cronie)
	if now := p[0].Definition.Runner.JitterSeconds; kept != 7 || now != 0 {
		t.Errorf("got %d and then %d", kept, now)
	}
}
