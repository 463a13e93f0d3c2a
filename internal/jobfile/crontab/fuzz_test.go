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
	for dialect := range uint8(3) {
		f.Add(string(sample), false, dialect)
		f.Add("# name\n-*/5 * * * mon root cat 'a' \\\\%b\\%%c\r\nSHELL=\"/bin/ba sh\"\n@daily root x", true, dialect)
		f.Add("@daily cd /a && kata cron wrap --project p n -- /bin/sh -c 'x'\n@hourly kata cron wrap n -- y",
			false, dialect)
		f.Add("# a #1\n0~30 ~ */2 * 7 -n x \\\n +%F # y\n*/90 22-12,5 * * 5#3 z\n", false, dialect)
	}
	f.Fuzz(func(t *testing.T, text string, system bool, dialect uint8) {
		opts := Options{Dialect: []Dialect{Debian, Cronie, Busybox}[dialect%3], System: system, Timezone: "UTC"}
		table, err := Parse(text, opts)
		if err != nil {
			return
		}
		accounted := map[int]bool{}
		for _, e := range table.Entries {
			accounted[e.Line] = true
		}
		for _, v := range table.Variables {
			accounted[v.Line] = true
		}
		for _, remark := range table.LeftOut {
			accounted[remark.Line] = true
		}
		for _, line := range table.lines {
			if isStatement(line.text) && !accounted[line.number] {
				t.Fatalf("line %d is not accounted for", line.number)
			}
		}
		names, wrapped := map[string]bool{}, map[string]*Entry{}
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
				e.Replace(line)
				wrapped[e.Name] = e
			}
		}
		// The wrapped crontab runs the same commands at the same times, for the same jobs.
		for _, got := range parse(t, strings.Join(table.Output(), "\n"), opts).Entries {
			want := wrapped[got.Name]
			if want == nil {
				continue
			}
			sameTimes := got.Cron == want.Cron && got.Timezone == want.Timezone
			if !got.Wrapped || !sameTimes || got.script(false) != want.script(false) {
				t.Fatalf("wrapped, %+v became %+v", want, got)
			}
			delete(wrapped, got.Name)
		}
		for _, e := range wrapped {
			t.Fatalf("%q is no entry", e.source.written)
		}
	})
}
