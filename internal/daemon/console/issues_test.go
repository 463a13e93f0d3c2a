package console_test

import (
	"fmt"
	"net/url"
	"testing"
	"time"

	"github.com/katacron/katacron/internal/daemon/daemontest"
)

func TestAnAlertIsUnderstoodAndDealtWith(t *testing.T) {
	s, b := start(t)
	job := s.define("backup", definition("0 3 * * *", `"command":"true"`, `"monitor":{"notify":"ops"}`))
	s.machine("db-1", "db", "up")
	run, ref := s.run(job, "db-1", "failed", "the disk is full"), s.alert("fleet")
	b.follow(`#concerns .title[href*="issues/"]`)
	b.sees("#body", "the disk is full")
	page := "issues/" + b.eval(`location.pathname.split("/").pop()`)
	for link, heading := range map[string]string{
		`#facts a[href^=jobs]`:         "backup",
		`#body a[href*="machine?"]`:    "db-1",
		`#body a[href$="` + run + `"]`: "Run of backup",
	} {
		b.follow(link)
		b.sees("h1", heading)
		b.back()
	}
	reader, oncall := s.as("auditor", "read"), s.as("oncall", "operate")
	reader.open(page)
	reader.lacks("main form, main button")
	oncall.open(page)
	oncall.lacks("#comment")

	b.retype("#comment textarea", "Freed some space.\rSee "+ref)
	oncall.click("#silencing summary")
	oncall.follow("#silence button")
	oncall.sees("#notice", "Messages about the job backup are held back until")
	s.Get("alerts").Want("silences.0.job", "backup")
	b.sees("#facts", "Silenced until")
	b.wantPrompt("location.reload()")
	b.follow("#add")
	reader.sees("#said", "Freed some space.\nSee ")
	reader.sees("#said a", ref)

	b.follow("#unsilence button")
	oncall.lacks("#notice")
	oncall.follow("#requests button")
	oncall.sees("#notice", "Request cleared.")
	oncall.sees("h1", "backup is failing")
	b.retype("#comment textarea", "Done.")
	b.click("#silencing summary")
	b.click("#silence button")
	b.sees("#notice", "are held back until")
	b.holds("#comment textarea", "Done.")
	b.follow("#close")
	b.omits("closes by itself")
	reader.sees("#facts", "by operator")
	reader.sees("#said", "Done.")
	s.wantNo("alerts", "alerts.0.ref")
}

func TestAnAlertLeadsToTheLatestFailure(t *testing.T) {
	s, b := start(t)
	job := s.job("backup")
	s.run(job, "db-1", "failed", "the disk is full")
	b.open("issues/" + url.PathEscape(s.alert("fleet")))
	s.Advance(2 * time.Second)
	latest := s.run(job, "db-1", "failed", "the password is wrong")
	b.sees("#latest", "the password is wrong")
	b.sees(`#run[href$="` + latest + `"]`)
	b.open("")
	b.sees("#concerns", "the password is wrong")
	b.open("events?job=backup")
	b.sees("#events", "alert raised", "run failed")
}

func TestAPageSaysThatItsDaemonIsDown(t *testing.T) {
	s, b := start(t)
	b.sees("#connection", "live")
	s.Stop()
	b.sees("#stale", "The daemon does not answer. This page shows how things were at")
}

func TestACommentOutlastsTheDeletionOfItsIssue(t *testing.T) {
	s, b := start(t)
	issue := s.Issue("fleet", "Checks")
	b.open("issues/" + issue)
	b.sees("#connection", "live")
	b.retype("#comment textarea", "What I found")
	s.Do("POST projects/fleet/issues/"+issue+"/actions/delete", "")
	b.sees("#connection", "stale")
	b.holds("#comment textarea", "What I found")
	b.click("#add")
	b.sees("#dialog[open]", "deleted")
}

func TestASilenceAllowsForAnAlertThatHasGrown(t *testing.T) {
	s, b := start(t)
	for i := range 21 {
		s.machine(fmt.Sprint("web-", i), "web", "up")
		s.machine(fmt.Sprint("web-", i), "web", "lost")
	}
	s.Advance(2 * time.Minute)
	b.open("issues/" + url.PathEscape(s.alert("fleet")))
	b.sees("h1", "21 machines")
	// The silence and the form are those of the time when the alert had one machine.
	s.Do("POST alerts/silences", `{"project":"fleet","machine":"web-0","for_seconds":3600}`)
	b.click("#silencing summary")
	b.retype("#silence [name=for]", "3h")
	b.set("#silence [name=covers]", "web-0")
	b.click("#silence button")
	b.sees("#dialog[open]", "every machine of this project")
	s.wantNo("alerts", "silences.1.machine")
	b.follow("#dialog [name=confirmed]")
	b.sees("#notice", "Messages about every machine of this project are held back")
	b.follow("#unsilence button")
	s.wantNo("alerts", "silences.0.machine")
}

func TestAnIssueLinksToItsParentAndChildren(t *testing.T) {
	s, b := start(t)
	job := s.job("sync-mirror")
	parent := s.Do("POST projects/fleet/issues", `{"title":"Checks","body":"First line\n\nThen sync-mirror."}`)
	child := s.Do("POST projects/fleet/issues", `{"title":"Disk","parent":%q}`, parent.Text("issue.uid"))
	b.open("issues/" + child.Text("issue.short_id"))
	b.follow("#facts a")
	b.sees("#body", "First line\n\nThen sync-mirror.")
	b.sees(`#body a[href$="` + job.Text("job.uid") + `"]`)
	b.follow("#children a")
	b.sees("h1", "Disk")
}

func TestClearTellsWhatItDidAndKeepsThePage(t *testing.T) {
	s, b := start(t)
	var issues []string
	for i := range 53 {
		issues = append(issues, s.request(fmt.Sprint("Request ", i), "ops", "line one\nline two"))
	}
	b.open("inbox?for=ops")
	b.sees("#requests", "line one\nline two")
	b.follow("[rel=next]")
	b.follow("#requests button")
	b.sees("#notice", "Request cleared.")
	b.sees("#requests li", "Request 51")

	b.freeze()
	s.Do("POST projects/fleet/issues/"+issues[51]+"/actions/notify", `{"to":"ops","message":%q}`, markup)
	b.follow("#requests button")
	b.sees("#notice", "a newer request has replaced")
	b.sees("#requests li", markup)
	b.until(`!window.pwned && !document.querySelector("main img, main script")`)
}

func TestClearIsOfferedOnlyWhereItWorks(t *testing.T) {
	s, b := start(t)
	s.request("Look", "ops", "please")
	for grant, buttons := range map[string]string{"pull": "0", "evidence": "1"} {
		spoke := site{s.spokeWith("edge-"+grant, grant), t}
		b.signIn(spoke, spoke.Token)
		b.open("inbox")
		b.sees("#requests", "Look")
		b.until(`document.querySelectorAll("#requests button").length === %s`, buttons)
	}
	other := newSite(t)
	other.request("Look", "ops", "please")
	b.signIn(other, other.Token)
	b.open("inbox")
	b.sees("#requests button")
	other.Do("POST projects/fleet/archive", "")
	b.sees("#archived")
	b.lacks("#requests button")
}

func TestTheFirstPageTellsOfEveryProject(t *testing.T) {
	s, b := start(t)
	s.job("healthy")
	b.sees("#calm", "Nothing needs attention")
	for _, project := range []string{"billing", "search"} {
		s.Do("POST projects", `{"name":%q}`, project)
		job := s.Job(project, definition("0 3 * * *", `"command":"true"`))
		s.Do("PUT projects/"+project+"/cron/runs/"+daemontest.UID(),
			`{"job_uid":%q,"definition_event_uid":%q,"status":"failed","summary":{"version":1,"message":%q}}`,
			job.Text("job.uid"), job.Text("job.definition_event_uid"), project+" broke")
		s.alert(project)
	}
	b.reload()
	b.sees("#elsewhere", "billing (1), search (1)")
	b.omits("Nothing needs attention")
	b.sees("#projects summary", "+2")
	b.click("#projects summary")
	b.sees("#projects ul", "billing\n1", "All projects\n2")

	b.signIn(s, s.Token)
	b.sees("main", "All projects", "billing broke", "search broke")
	b.follow("section .title")
	b.sees("#facts", "billing#")

	confined := newBrowser(t)
	confined.signIn(s, s.Do("POST tokens", `{"actor":"auditor","role":"read","project":"fleet"}`).Text("plaintext"))
	confined.sees("#calm", "Nothing needs attention")
	confined.until(`!document.documentElement.outerHTML.includes("billing")`)
}

func TestASpokeShowsItsHubsAlertsAndPromisesNoMore(t *testing.T) {
	s, b := start(t)
	job := s.job("backup")
	spoke := site{s.spoke("edge-1"), t}
	b.signIn(spoke, spoke.Token)
	b.sees("#calm", "The hub knows more")
	b.omits("Nothing needs attention")
	s.run(job, "db-1", "failed", "the disk is full")
	b.sees("#concerns", "backup is failing", "the disk is full")
}

func TestTheAlertAfterDowntimeIsOnTheFirstPage(t *testing.T) {
	s, b := start(t)
	var jobs []daemontest.Reply
	for i := range 4 {
		monitored := definition("0 * * * *", `"command":"true"`, `"monitor":{}`)
		jobs = append(jobs, s.define(fmt.Sprint("hourly-", i), monitored))
	}
	s.Stop()
	s.Advance(5 * time.Hour)
	s.Start()
	daemontest.Eventually(t, "the downtime has an alert", func() bool {
		s.Advance(time.Second)
		return s.Get("alerts").Raw("alerts.0.cause") == `"downtime"`
	})
	b.signIn(s, s.Token)
	b.sees("#concerns li", "downtime")
	b.omits("Nothing needs attention")
	b.follow("#concerns .title")
	b.sees(`#facts a[href$="` + jobs[0].Text("job.uid") + `"]`)
}

func TestAPageOutlastsTheRenamingOfItsProject(t *testing.T) {
	s, b := start(t)
	b.visit(s.URL + "/ui/p/fleet/jobs")
	b.sees("#connection", "live")
	s.Do("PATCH projects/fleet", `{"name":"payments"}`)
	b.sees("#projects summary", "payments")
	b.reload()
	b.sees("h1", "Jobs")
}
