package console_test

import (
	"testing"
	"time"

	"github.com/katacron/katacron/cron"
	"github.com/katacron/katacron/eventlog"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/daemon/daemontest"
	"github.com/katacron/katacron/internal/daemon/home"
	"github.com/katacron/katacron/proto"
)

// addRuns writes a job's runs straight into the database, while the daemon is stopped.
func (s site) addRuns(job daemontest.Reply, n int) {
	check := func(err error) {
		if err != nil {
			s.t.Fatal(err)
		}
	}
	var record proto.Job
	var project proto.Project
	check(proto.Decode([]byte(job.Raw("job")), &record))
	check(proto.Decode([]byte(s.Get("projects/fleet").Raw("project")), &project))
	run := proto.Observation{
		RunIdentity: proto.RunIdentity{JobUID: record.UID, DefinitionEventUID: record.DefinitionEventUID},
		Evidence:    proto.Evidence{Status: proto.RunSucceeded, Summary: proto.Summary{Version: 1}},
	}
	s.Stop()
	defer s.Start()
	log, err := eventlog.Open(s.Config.Home.Path(home.DatabaseFile), eventlog.Options{Scratch: true})
	check(err)
	defer func() { check(log.Close()) }()
	store, err := fold.Open(s.t.Context(), log, fold.Options{Now: s.Now})
	check(err)
	const perCommit = 2000
	for range n / perCommit {
		check(store.Update(s.t.Context(), func(tx *fold.Tx) (err error) {
			for i := 0; i < perCommit && err == nil; i++ {
				_, _, err = cron.Observe(tx, cron.Target{Project: project.UID, UID: tx.NewUID(), Actor: "worker"}, run)
			}
			return err
		}))
	}
}

func TestEventsAreFoundBehindManyRuns(t *testing.T) {
	t.Parallel()
	b, s := newBrowser(t), newSite(t)
	s.Advance(s.Now().Truncate(24 * time.Hour).Add(25 * time.Hour).Sub(s.Now()))
	firstDay := s.Now().UTC().Format(time.DateOnly)
	quiet, busy := s.job("quiet"), s.job("busy")
	s.redefine(quiet, "colleague", definition("0 4 * * *", `"command":"true"`))
	s.Do("POST "+pathOf(quiet)+"/pause", `{"actor":"colleague"}`)
	report(s.As(s.token("edge", "write")), busy, "edge-1", "failed", "", s.Now(), time.Second)
	s.Advance(48 * time.Hour)
	runs := 100_000
	if testing.Short() {
		runs = 6000
	}
	s.addRuns(busy, runs)

	b.signIn(s, s.token("auditor", "read"))
	b.open("events")
	b.sees("#events", "run succeeded on worker")
	b.leaving(func() { b.retype("[name=job]", "Quiet\r") })
	b.sees("#events", "paused", "schedule changed", "created")
	b.omits("busy", "cron.job.updated")
	b.follow(`#events td a[href$="colleague"]`)
	b.until(`document.querySelectorAll("#events tbody tr").length === 2`)
	b.back()
	b.holds("[name=job]", "quiet")

	b.open("events?actor=edge&job=busy")
	b.sees("#events", "run failed on edge-1")
	b.open("events?from=" + firstDay + "&to=" + firstDay)
	b.sees("#events", "run failed on edge-1", "paused")
	b.omits("worker", "project created")
	b.open("events?job=nothing")
	b.sees("#problem", `no job named "nothing"`)
}
