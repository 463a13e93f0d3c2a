package main

import (
	"fmt"
	"io"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"strings"
	"syscall"
	"time"

	"github.com/katacron/katacron/cron"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

const (
	consoleJobs, consoleRuns = 10_000, 1_000_000
	// These many jobs run on every machine, and have run for this many days. Each of the others takes turns on three.
	jobsOnEach, daysOnEach = 10, 12
	machinesInTurn         = 3
	failingEvery           = 50
)

// consolePages loads each page of a large project as the first after a start, and then again when all is read.
func consolePages(b *bench) {
	k, jobs := b.newConsoleHub()
	browser := &browser{bench: b, client: &http.Client{Jar: must(cookiejar.New(nil))}}
	address, code, _ := strings.Cut(must(k.client.ConsoleLink(b.ctx, proto.ActorRequest{})).URL, "#")
	var home *url.URL
	signIn := timed(func() { home, _ = browser.load(http.MethodPost, address, url.Values{"code": {code}}) })
	atMost("a sign-in and its first page", millis(signIn), "ms", 100)
	// With a second project, a session's own address is the page of all projects.
	must(k.client.CreateProject(b.ctx, proto.ProjectRequest{Name: "other"}))
	session, _, _ := strings.Cut(home.Path, "p/")
	pages := append(b.consolePaths(k, jobs, home.Path), consolePage{"all projects", session})

	fmt.Println(" the first page after a start")
	for _, page := range pages {
		k.end(syscall.SIGTERM)
		k = b.serve(k.homeDir)
		atMost(page.name, millis(browser.time(k.url+page.path)), "ms", 100)
	}
	report("from then until every job is checked", timed(func() {
		b.await("every job is checked", 50*time.Millisecond, func() bool {
			_, body := browser.load(http.MethodGet, k.url+home.Path, nil)
			return !strings.Contains(body, "Still checking")
		})
	}).Seconds(), "s")

	fmt.Println(" the slowest of ten later loads")
	for _, page := range pages {
		var slowest time.Duration
		for range 10 {
			slowest = max(slowest, browser.time(k.url+page.path))
		}
		atMost(page.name, millis(slowest), "ms", 100)
	}
}

// newConsoleHub returns a hub whose machines have joined and then gone offline, so that they take none of its CPU.
// One job in fifty fails, and has an alert.
func (b *bench) newConsoleHub() (*kata, []proto.Observation) {
	f := b.newFleet(*fleetSize)
	f.stopScrapes()
	check(onEach(f.machines, func(_ int, m *machine) error { m.close(); return nil }))
	machines := f.machines
	f.machines = nil
	jobs, _ := b.putJobs(f.hub, consoleJobs, func(i int) *proto.JobDefinition {
		action := proto.Action{Kind: proto.ActionExecute, Command: fmt.Sprint("backup --shard ", i)}
		job := runnerJob(halfADayAway(i), action)
		job.Runner.Placement, job.Runner.Target = proto.PlaceOne, "role=web"
		if i < jobsOnEach {
			job.Runner.Placement = proto.PlaceEach
		}
		return job
	})
	b.prepare(f.hub, time.Now, func(store *fold.Store, project proto.UID) {
		const perCommit = 1000
		for done := 0; done < consoleRuns; done += perCommit {
			check(store.Update(b.ctx, func(tx *fold.Tx) (err error) {
				for n := done; n < done+perCommit && err == nil; n++ {
					run := consoleRun(n, jobs, machines)
					_, _, err = cron.Observe(tx, cron.Target{Project: project, UID: tx.NewUID(), Actor: run.Actor}, run)
				}
				return err
			}))
		}
	})
	k := b.serve(f.hub.homeDir)
	b.await("the failing jobs have alerts", time.Second, func() bool {
		return len(must(k.client.Alerts(b.ctx, projectName)).Alerts) >= consoleJobs/failingEvery
	})
	return k, jobs
}

// consoleRun returns the nth run. Those of the jobs on each machine come first, so a search finds them behind the rest.
func consoleRun(n int, jobs []proto.Observation, machines []*machine) proto.Observation {
	perDay, inTurn := jobsOnEach*len(machines), len(jobs)-jobsOnEach
	job, machine, daysAgo := n%jobsOnEach, n/jobsOnEach%len(machines), daysOnEach-n/perDay
	fails := job == 0 && machine%failingEvery == 0
	if n >= perDay*daysOnEach {
		left := consoleRuns - 1 - n
		job, daysAgo = jobsOnEach+left%inTurn, 1+left/inTurn
		machine, fails = (job+daysAgo%machinesInTurn)%len(machines), job%failingEvery == 0
	}
	run := jobs[job]
	run.Actor, run.ExecutorLabel = machines[machine].name, machines[machine].name
	run.StartedAt = time.Now().Truncate(24*time.Hour).AddDate(0, 0, -daysAgo)
	run.EndedAt, run.OccurrenceKey = run.StartedAt.Add(time.Minute), run.StartedAt.UTC().Format(time.RFC3339)
	run.Summary.Message = "exit status 0"
	if fails {
		run.Status, run.Summary.Message = proto.RunFailed, "exit status 2"
	}
	return run
}

type consolePage struct{ name, path string }

func (b *bench) consolePaths(k *kata, jobs []proto.Observation, base string) []consolePage {
	onEach, inTurn := jobs[0].JobUID.String(), jobs[failingEvery].JobUID.String()
	var failing proto.Alert
	for _, alert := range must(k.client.Alerts(b.ctx, projectName)).Alerts {
		if !alert.RunUID.IsZero() {
			failing = alert
		}
	}
	pages := []consolePage{
		{"attention", ""},
		{"jobs", "jobs"},
		{"a search of the jobs", "jobs?q=shard+9&page=2"},
		{"the failing jobs", "jobs?state=failing"},
		{"a job whose machines take turns", "jobs/" + inTurn},
		{"a job on each machine", "jobs/" + onEach},
		{"the editor", "edit?job=" + inTurn},
		{"backfills", "jobs/" + inTurn + "/backfills"},
		{"a run", "runs/" + failing.RunUID.String()},
		{"an alert", "issues/" + url.PathEscape(failing.Ref)},
		{"timeline", "timeline"},
		{"inbox", "inbox"},
		{"machines", "machines"},
		{"a machine", "machine?name=web-0007"},
		{"fleet", "fleet"},
		{"events", "events"},
		{"a job's events", "events?job=job-0"},
		{"a job's changes, behind all runs", "events?job=job-0&type=cron.job"},
		{"a machine's events of one job", "events?job=job-0&actor=web-0007"},
		{"a machine's events", "events?actor=web-0007"},
		{"daemon", "daemon"},
	}
	for i := range pages {
		pages[i].path = base + pages[i].path
	}
	return pages
}

type browser struct {
	*bench
	client *http.Client
}

func (b *browser) load(method, address string, form url.Values) (landed *url.URL, body string) {
	req := must(http.NewRequestWithContext(b.ctx, method, address, strings.NewReader(form.Encode())))
	req.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	res, err := b.client.Do(req)
	check(err)
	defer res.Body.Close()
	body = string(must(io.ReadAll(res.Body)))
	require(res.StatusCode == http.StatusOK, "%s: %s: %s", address, res.Status, body)
	return res.Request.URL, body
}

func (b *browser) time(address string) time.Duration {
	return timed(func() { b.load(http.MethodGet, address, nil) })
}
