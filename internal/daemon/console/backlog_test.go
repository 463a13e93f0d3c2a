package console_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/katacron/katacron/internal/daemon/daemontest"
)

func nativeJob(parent, cron string) string {
	const format = `{"version":1,"kind":"job","enabled":true,"trigger":{"kind":"cron","cron":%q},` +
		`"action":{"kind":"notify","recipient":"ops"},"issue":{"kind":"per-run","title":"Check","parent_uid":%q},` +
		`"overlap":"allow","catchup":"all"}`
	return fmt.Sprintf(format, cron, parent)
}

func TestEveryPathToABacklogStatesItFirst(t *testing.T) {
	s, b := start(t)
	s.Advance(s.Now().Truncate(time.Hour).Add(61 * time.Minute).Sub(s.Now()))
	rarely := fmt.Sprintf("0 0 1 %d *", s.Now().AddDate(0, 6, 0).Month())
	parent := s.Issue("fleet", "Checks")
	job := s.define("check", nativeJob(parent, rarely))
	pass := func(hours time.Duration) {
		s.Advance(hours * time.Hour)
		b.signIn(s, s.Token)
	}
	discard := func(button string, issues int) {
		t.Helper()
		b.click(button)
		b.sees("#dialog[open]", fmt.Sprintf("delivers %d back-dated issues", issues))
		b.follow("#dialog [value=discard]")
		b.sees("#notice", "the backlog was discarded")
		s.Get(pathOf(job)+"/status").Want("backlog.missed", "0").Want("delivering", "true")
		s.wantNo("projects/fleet/issues/"+parent, "children.0.title")
	}

	pass(552)
	b.open(editorOf(job))
	b.retype("[name=cron]", "0 * * * *")
	b.sees("#verdict", "552 back-dated issues")
	discard("#save", 552)

	hourly := s.Get(pathOf(job)).Text("job.definition_event_uid")
	s.redefine(job, "colleague", nativeJob(parent, rarely))
	pass(2)
	b.open(editorOf(job) + "&version=" + hourly)
	discard("#save", 2)

	s.delete(job, "colleague")
	pass(3)
	b.open(pageOf(job))
	discard("#restore button", 3)

	b.open("issues/" + parent)
	b.confirm("#close", "nothing is delivered by check")
	pass(4)
	b.open("issues/" + parent)
	discard("#reopen", 4)

	b.open(pageOf(job))
	b.click("#pausing summary")
	b.retype("#pause [name=for]", "5h")
	b.click("#pause button")
	b.sees("#dialog[open]", "When the pause ends, check delivers 5 back-dated issues")
	b.follow("#dialog [value=resume-by-hand]")
	b.sees("#notice", "until it is resumed")
	pass(6)
	b.open(pageOf(job))
	b.click("#resume button")
	b.sees("#dialog[open]", "6 back-dated issues")
	b.follow("#dialog [value=deliver]")
	daemontest.Eventually(t, "the backlog is delivered", func() bool {
		return len(s.Get("projects/fleet/issues/"+parent).Each("children", "uid")) == 6
	})
}

func TestATimedPauseHidesNoBacklog(t *testing.T) {
	s, b := start(t)
	s.Advance(s.Now().Truncate(time.Hour).Add(61 * time.Minute).Sub(s.Now()))
	parent := s.Issue("fleet", "Checks")
	job := s.define("check", nativeJob(parent, fmt.Sprintf("0 0 1 %d *", s.Now().AddDate(0, 6, 0).Month())))
	s.Advance(552 * time.Hour)
	s.Do("POST "+pathOf(job)+"/pause", `{"for_seconds":10800}`)
	b.signIn(s, s.Token)
	b.open(editorOf(job))
	b.retype("[name=cron]", "0 * * * *")
	b.sees("#verdict", "552 back-dated issues", "when you save")
	b.click("#save")
	b.click("#dialog [value=discard]")
	b.sees("#dialog[open]", "When the pause ends, check delivers 3 back-dated issues")
	b.follow("#dialog [name=confirmed]")
	s.Get(pathOf(job)+"/status").Want("backlog.missed", "0").Want("job.definition.enabled", "false")

	b.follow("#resume button")
	b.click("#pausing summary")
	b.retype("#pause [name=for]", "5h")
	b.click("#pause button")
	b.follow("#dialog [value=deliver]")
	b.sees("#notice", "Paused until")
}
