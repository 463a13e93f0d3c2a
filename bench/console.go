package main

import (
	"io"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"strings"
	"time"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

// consolePages has 10,000 jobs of 100 runs each. One job in fifty fails.
func consolePages(b *bench) {
	k := b.newHub()
	all := b.observations(k, 10_000)
	for i := range all {
		all[i].StartedAt = time.Now().Add(-time.Minute)
		all[i].EndedAt = time.Now()
		if i%50 == 0 {
			all[i].Status = proto.RunFailed
		}
	}
	b.prepare(k, time.Now, func(store *fold.Store, project proto.UID) {
		b.record(store, project, "worker", all, 100*len(all))
	})
	k = b.serve(k.homeDir)
	browser := &http.Client{Jar: must(cookiejar.New(nil))}
	load := func(method, address string, form url.Values) (landed string) {
		req := must(http.NewRequestWithContext(b.ctx, method, address, strings.NewReader(form.Encode())))
		req.Header.Set("Content-Type", "application/x-www-form-urlencoded")
		res, err := browser.Do(req)
		check(err)
		defer res.Body.Close()
		body := must(io.ReadAll(res.Body))
		require(res.StatusCode == http.StatusOK, "%s: %s", res.Status, body)
		return res.Request.URL.String()
	}
	var base string
	address, code, _ := strings.Cut(must(k.client.ConsoleLink(b.ctx, proto.ActorRequest{})).URL, "#")
	firstPage := timed(func() { base = load(http.MethodPost, address, url.Values{"code": {code}}) })
	atMost("the first page after start-up", millis(firstPage), "ms", 100)
	job := all[0].JobUID.String()
	paths := []string{
		"", "jobs", "jobs?q=job-9&page=2", "jobs/" + job, "edit?job=" + job,
		"timeline", "inbox", "fleet", "events", "events?type=issue",
	}
	for _, path := range paths {
		var slowest time.Duration
		for range 10 {
			slowest = max(slowest, timed(func() { load(http.MethodGet, base+path, nil) }))
		}
		atMost("the slowest of ten loads of /"+strings.ReplaceAll(path, job, "JOB"), millis(slowest), "ms", 100)
	}
}
