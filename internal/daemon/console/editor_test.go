package console_test

import (
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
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
	b.follow(`#facts a[href^=jobs]`)
	b.click("#delete button")
	b.sees("#dialog[open]", "no longer starts either: poll")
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
	other.retype("[name=cron]", "61 4 * * *")
	other.sees("#verdict", "Schedule: ")
	other.retype("[name=cron]", "30 4 * * *")
	other.follow("#save")
	s.Do("POST "+pathOf(job)+"/pause", `{"actor":"oncall"}`)

	b.click("#save")
	b.sees("#dialog[open]", "Not saved", "colleague changed it just now (schedule changed)", "30 4 * * *")
	b.sees("#dialog[open]", "oncall changed it just now (paused)")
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
	b.sees("#verdict", "Give the job a name")
	b.retype("[name=command]", "true")
	b.retype("[name=name]", "backup")
	b.sees("#verdict", `Another job is named "backup" already`)
	b.click("#save")
	b.sees("#dialog[open]", "Not saved", "already")
	b.click("#dismiss")

	s.delete(old, "colleague")
	b.follow("#save")
	b.back()
	b.click("#save")
	b.sees("#dialog[open]", "Not saved")
	b.click("#dismiss")
	b.retype("[name=command]", "true")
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

func TestTheFormKeepsWhatItHasNoFieldFor(t *testing.T) {
	s, b := start(t)
	after := `"kind":"after","after":{"job_uids":["` + s.job("backup").Text("job.uid") + `"],"outcome":"failure"}`
	job := s.define("unlock", strings.Replace(definition("", `"command":"true"`), `"kind":"cron","cron":""`, after, 1))
	b.open(editorOf(job))
	b.set("[name=when]", "manual")
	b.until(`!document.querySelector("[name=definition]").value.includes("outcome")`)
	b.set("[name=when]", "after")
	b.until(`document.querySelector("[name=definition]").value.includes("outcome")`)

	b.set("[name=definition]", definition("0 3 * * *", `"command":"true"`, `"options":{"adapter":"other"}`))
	b.holds("[name=placement]", "external")
}
