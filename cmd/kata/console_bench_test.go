package main

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/katacron/katacron/cron"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
	"github.com/katacron/katacron/proto/client"
)

// fillForConsole adds jobs like the given observation's, with a hundred runs each. One job in fifty fails.
func fillForConsole(b *testing.B, store *fold.Store, project proto.UID, like proto.Observation, jobs int) {
	all := make([]proto.Observation, jobs)
	check(b, store.Update(b.Context(), func(tx *fold.Tx) error {
		model, _ := fold.Definition[proto.JobDefinition](tx.View, project, like.JobUID)
		for i := range all {
			job, err := cron.Put(tx, cron.Target{Project: project, UID: tx.NewUID(), Actor: "worker"},
				proto.DefinitionRequest[proto.JobDefinition]{Name: fmt.Sprint("job-", i), Definition: &model.Definition})
			if err != nil {
				return err
			}
			o := &all[i]
			*o = like
			o.JobUID, o.DefinitionEventUID, o.StartedAt, o.EndedAt = job.UID, job.DefinitionEventUID, tx.Now().Add(-time.Minute), tx.Now()
			if i%50 == 0 {
				o.Status = proto.RunFailed
			}
		}
		return nil
	}))
	for range 100 {
		check(b, record(b, store, project, "worker", all, jobs))
	}
}

// BenchmarkConsolePages reports each page's mean and slowest time, after the first page, which waits for the summary.
func BenchmarkConsolePages(b *testing.B) {
	for _, jobs := range []int{1000, 10_000} {
		b.Run(fmt.Sprintf("jobs=%d,runs=%d", jobs, 100*jobs), func(b *testing.B) {
			home := b.TempDir()
			p, c := serve(b, home)
			like, project := observations(b, c, 1)[0], must(c.Project("fleet").Get(b.Context())).Project.UID
			p.end(syscall.SIGTERM)
			check(b, p.home.WithStore(b.Context(), func(store *fold.Store) error { fillForConsole(b, store, project, like, jobs); return nil }))
			_, c = serve(b, home)
			job := must(c.Project("fleet").Runs(b.Context(), client.RunsOptions{Limit: 1})).Runs[0].JobUID.String()
			browser := &http.Client{Jar: must(cookiejar.New(nil))}
			load := func(address string, form url.Values) (landed string, ms float64) {
				req := must(http.NewRequestWithContext(b.Context(), map[bool]string{true: http.MethodPost}[form != nil], address, strings.NewReader(form.Encode())))
				req.Header.Set("Content-Type", "application/x-www-form-urlencoded")
				start := time.Now()
				res, err := browser.Do(req)
				if err != nil {
					b.Fatal(err)
				}
				defer res.Body.Close()
				if body := must(io.ReadAll(res.Body)); res.StatusCode != http.StatusOK {
					b.Fatalf("%s: %s", res.Status, body)
				}
				return res.Request.URL.String(), time.Since(start).Seconds() * 1000
			}
			address, code, _ := strings.Cut(must(c.ConsoleLink(b.Context(), proto.ActorRequest{})).URL, "#")
			base, first := load(address, url.Values{"code": {code}})
			const loads = 10
			for b.Loop() {
				for name, path := range map[string]string{
					"attention": "", "jobs": "", "search": "jobs?q=job-9&page=2", "job": "jobs/" + job, "editor": "edit?job=" + job,
					"timeline": "", "inbox": "", "fleet": "", "events": "", "filter": "events?type=issue",
				} {
					var sum, slowest float64
					for range loads {
						_, ms := load(base+strings.TrimPrefix(cmp.Or(path, name), "attention"), nil)
						sum, slowest = sum+ms, max(slowest, ms)
					}
					b.ReportMetric(sum/loads, name+"-ms")
					b.ReportMetric(slowest, name+"-max-ms")
				}
			}
			b.ReportMetric(first, "first-ms")
			b.ReportMetric(0, "ns/op")
		})
	}
}
