package crontab

import (
	"os"
	"strings"
	"testing"

	"github.com/katacron/katacron/proto"
)

func FuzzCrontab(f *testing.F) {
	sample, err := os.ReadFile("testdata/crontab.txt")
	if err != nil {
		f.Fatal(err)
	}
	f.Add(string(sample), false)
	f.Add("# name\n-*/5 * * * mon root cat 'a' \\\\%b\\%%c\r\nSHELL=\"/bin/ba sh\"\n@daily root x", true)
	f.Add("@daily cd /a && /bin/kata cron wrap --project p n -- /bin/sh -c 'x'\n@hourly kata cron wrap n -- y", false)
	f.Fuzz(func(t *testing.T, text string, system bool) {
		opts := Options{System: system, Timezone: "UTC"}
		table, err := Parse(text, opts)
		if err != nil {
			return
		}
		accounted := len(table.Entries) + len(table.Variables) + len(table.LeftOut)
		for _, line := range table.Lines {
			line = strings.TrimLeft(line, " \t")
			if line == "" || line[0] == '#' {
				accounted++
			}
		}
		if accounted != len(table.Lines) {
			t.Fatalf("%d of %d lines are accounted for", accounted, len(table.Lines))
		}
		names, wrapped := map[string]bool{}, map[int]*Entry{}
		for _, e := range table.Entries {
			if names[e.Name] || e.Name == "" {
				t.Fatalf("line %d is named %q", e.Line, e.Name)
			}
			names[e.Name] = true
			im := Import{Source: "test", External: true}
			job, err := im.Job(e, nil)
			if err != nil {
				continue
			}
			first, _ := proto.Encode(job)
			job, err = im.Job(e, &proto.Job{Document: proto.Document[proto.JobDefinition]{Definition: *job}})
			if second, _ := proto.Encode(job); err != nil || string(second) != string(first) {
				t.Fatalf("a second import turns %s into %s: %v", first, second, err)
			}
			if line, err := e.Wrap("/bin/kata", "--project", "p"); err == nil {
				table.Lines[e.Line-1] = line
				wrapped[e.Line] = e
			}
		}
		// The wrapped crontab runs the same commands at the same times, for the same jobs.
		for _, got := range parse(t, strings.Join(table.Lines, "\n"), opts).Entries {
			want := wrapped[got.Line]
			if want == nil {
				continue
			}
			sameTimes := got.Cron == want.Cron && got.Timezone == want.Timezone
			if !got.Wrapped || got.Name != want.Name || !sameTimes || got.script(false) != want.script(false) {
				t.Fatalf("wrapped, %+v became %+v", want, got)
			}
			delete(wrapped, got.Line)
		}
		for line := range wrapped {
			t.Fatalf("%q is no entry", table.Lines[line-1])
		}
	})
}
