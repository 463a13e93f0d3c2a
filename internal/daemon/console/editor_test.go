package console_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/katacron/katacron/internal/daemon/daemontest"
)

func TestTheFormAndItsJSONFollowEachOther(t *testing.T) {
	s, b := start(t)
	every := strings.Replace(definition("", `"command":"true"`, `"checkout_key":"repo"`),
		`"kind":"cron","cron":""`, `"kind":"interval","interval_seconds":300`, 1)
	job := s.define("poll", every)
	s.job("fetch")
	b.open(editorOf(job))
	b.holds("[name=every]", "5m")
	b.retype("[name=every]", "soon")
	b.sees("#verdict", "invalid", "not a length of time")
	b.retype("[name=every]", "2h")
	b.sees("#verdict", "Every 2 hours")
	b.until(`document.querySelector("[name=definition]").value.includes('"interval_seconds": 7200')`)

	b.click("#json summary")
	b.set("[name=definition]", strings.Replace(b.eval(`document.querySelector("[name=definition]").value`),
		`"command": "true"`, `"command": "poll\nreport"`, 1))
	b.holds("[name=command]", "poll\nreport")
	b.retype("[name=timeout]", "90s")
	b.follow("#save")
	b.sees("#notice", "Saved.")
	s.Get(pathOf(job)).Want("job.definition.trigger.interval_seconds", "7200").
		Want("job.definition.action.command", "poll\nreport").Want("job.definition.timeout_seconds", "90").
		Want("job.definition.checkout_key", "repo")

	b.follow("#edit")
	b.set("[name=when]", "after")
	b.retype("[name=after]", "fetch")
	b.follow("#save")
	b.sees("#facts", "Comes after\nfetch")
}

func TestBackAndSaveOverwritesNobody(t *testing.T) {
	s, b := start(t)
	job := s.job("backup")
	b.open(editorOf(job))
	b.retype("[name=command]", "mine")
	b.follow("#save")
	s.redefine(job, "colleague", definition("0 3 * * *", `"command":"theirs"`))
	b.back()
	b.holds("[name=command]", "theirs")
	b.follow("#save")
	b.sees("#notice", "nothing was changed")
	s.Get(pathOf(job)).Want("job.definition.action.command", "theirs")
}

func TestAConflictNamesWhoChangedTheJobAndKeepsTheText(t *testing.T) {
	s, b := start(t)
	job, other := s.job("backup"), s.as("colleague", "write")
	b.open(editorOf(job))
	b.retype("[name=command]", "mine")
	other.open(editorOf(job))
	other.retype("[name=cron]", "30 4 * * *")
	other.follow("#save")

	b.click("#save")
	b.sees("#dialog[open]", "Not saved", "colleague changed it just now (schedule changed)", "30 4 * * *")
	b.click("#dismiss")
	b.sees("#verdict", "colleague changed it")
	b.wantPrompt("location.reload()")
	b.wantPrompt(`document.querySelector("nav [data-key=j]").click()`)
	b.wantPrompt("history.back()")
	b.holds("[name=command]", "mine")
	s.Get(pathOf(job)).Want("job.definition.trigger.cron", "30 4 * * *")

	b.click("#save")
	b.follow("#dialog [name=expected]")
	s.Get(pathOf(job)).Want("job.definition.action.command", "mine")

	b.follow("#edit")
	b.retype("[name=command]", "too late")
	s.delete(job, "colleague")
	b.click("#save")
	b.sees("#dialog[open]", "colleague deleted it")
	b.holds("[name=command]", "too late")
}

func TestTextOutlastsTheEndOfASignIn(t *testing.T) {
	s, b := start(t)
	job := s.job("backup")
	b.open(editorOf(job))
	b.retype("[name=command]", "kept")
	s.Advance(13 * time.Hour)
	b.click("#save")
	b.sees("#dialog[open]", "Your sign-in has ended")
	b.paste(s.token("builder", "write"))
	b.sees("#notice", "Saved.")
	s.Get(pathOf(job)+"/history").Want("versions.1.author", "builder").Want("versions.1.changes.0.to", `"kept"`)
}

func TestANameInUseIsRefused(t *testing.T) {
	s, b := start(t)
	old := s.job("backup")
	b.open("edit")
	b.retype("[name=name]", "backup")
	b.sees("#verdict", `Another job is named "backup" already`)
	b.click("#save")
	b.sees("#dialog[open]", "Not saved", "already")
	b.click("#dismiss")

	s.delete(old, "colleague")
	b.follow("#save")
	b.back()
	b.retype("[name=name]", "backup")
	b.click("#save")
	b.sees("#dialog[open]", "already")
	s.Get("projects/fleet/cron/jobs").Want("jobs.0.name", "backup")
	s.wantNo("projects/fleet/cron/jobs", "jobs.1")

	other := s.as("colleague", "write")
	other.open(pageOf(old))
	other.click("#restore button")
	other.sees("#dialog[open]", `Another job is named "backup"`)
}

func TestADoubleClickSavesOnce(t *testing.T) {
	s, b := start(t)
	job := s.job("backup")
	b.open(editorOf(job))
	b.retype("[name=command]", "once")
	x, y := b.centerOf("#save")
	b.leaving(func() { b.do(chromedp.MouseClickXY(x, y), chromedp.MouseClickXY(x, y)) })
	b.sees("#notice", "Saved.")

	// The same holds where both requests arrive.
	v := s.signIn(s.Token)
	form := v.get(editorOf(job)).form()
	form.Set("command", "twice")
	v.send("edit", form).is(200).says("Saved.")
	v.send("edit", form).is(200).says("nothing was changed")
	s.Get(pathOf(job)+"/history").Want("versions.2.changes.0.to", `"twice"`)
	s.wantNo(pathOf(job)+"/history", "versions.3")
}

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

	s.Do("POST projects/fleet/issues/"+parent+"/actions/close", "")
	pass(4)
	b.open("issues/" + parent)
	discard("#reopen", 4)

	b.open(pageOf(job))
	b.click("#pausing summary")
	b.retype("#pause [name=for]", "5h")
	b.click("#pause button")
	b.sees("#dialog[open]", "When the pause ends, check delivers 5 back-dated issues")
	b.follow("#dialog button[name=for]")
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
