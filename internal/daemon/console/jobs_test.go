package console_test

import (
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/katacron/katacron/internal/daemon"
	"github.com/katacron/katacron/internal/daemon/daemontest"
)

func TestAJobIsPausedTakenBackDeletedAndRestored(t *testing.T) {
	s, b := start(t)
	job, reader := s.job("backup"), s.as("auditor", "read")
	s.redefine(job, "colleague", definition("0 3 * * *", `"command":"broken"`))
	b.open(pageOf(job))
	b.click("#pausing summary")
	b.retype("#pause [name=for]", "2h")
	b.follow("#pause button")
	b.sees("#notice", "Paused until")
	until, _ := time.Parse(time.RFC3339, s.Get(pathOf(job)).Text("job.definition.paused_until"))
	if left := until.Sub(s.Now()); left.Round(time.Hour) != 2*time.Hour {
		t.Errorf("the pause ends in %v", left)
	}

	first := "#v" + job.Text("job.definition_event_uid")
	b.click(first + " summary")
	b.follow(first + " .button")
	b.sees("#verdict del", "broken")
	b.follow("#save")
	s.Get(pathOf(job)).Want("job.definition.action.command", "true").Want("job.definition.enabled", "false")

	reader.open(pageOf(job))
	reader.sees("#versions", "Version 3: paused", "Version 4: command changed")
	reader.lacks("main form, #edit, #backfill, #versions .button")

	b.freeze()
	s.Do("POST "+pathOf(job)+"/resume", `{"actor":"colleague"}`)
	b.click("#delete button")
	b.click("#dialog [name=confirmed]")
	b.sees("#dialog[open]", "colleague changed it just now (resumed)")
	b.reload()
	b.confirm("#delete button", "Delete backup?")
	reader.sees("#heading", "deleted")
	b.open("jobs?state=deleted")
	b.follow("#jobs a")
	b.follow("#restore button")
	b.sees("#notice", "Restored.")
	b.reload()
	b.lacks("#notice")
	s.wantNo(pathOf(job), "job.deleted_at")
}

func TestANoticeGoesWhenItIsNoLongerTrue(t *testing.T) {
	s, b := start(t)
	job := s.job("backup")
	b.open(pageOf(job))
	b.click("#pausing summary")
	b.follow("#pause button")
	b.sees("#connection", "live")
	b.sees("#notice", "Paused.")
	s.Do("POST "+pathOf(job)+"/resume", `{"actor":"colleague"}`)
	b.sees("#pausing")
	b.omits("Paused.")

	b.freeze()
	s.Do("POST "+pathOf(job)+"/pause", `{"actor":"colleague"}`)
	b.click("#pausing summary")
	b.follow("#pause button")
	b.sees("#notice", "It was paused already: colleague changed it")

	b.freeze()
	s.delete(job, "colleague")
	b.click("#resume button")
	b.sees("#dialog[open]", "colleague deleted it")
}

func TestATriggersNoticeSaysWhatBecomesOfIt(t *testing.T) {
	s, b := start(t)
	job := s.define("aimed", definition("0 3 * * *", `"command":"true"`, `"runner":{"target":"role=db"}`))
	b.open(pageOf(job))
	b.follow("#trigger button")
	b.sees("#notice", "The trigger waits until a machine matches role=db")

	b.freeze()
	s.Do("POST "+pathOf(job)+"/pause", "")
	b.follow("#trigger button")
	b.sees("#notice", "is ignored, since the job is paused")
	s.Do("POST "+pathOf(job)+"/resume", "")
	b.lacks("#notice")
}

func TestARunThatIsReportedLateHidesNoOtherFromTheTimeline(t *testing.T) {
	s, b := start(t)
	job := s.job("backup")
	for _, hoursAgo := range []time.Duration{3, 2, 1, 25} {
		report(s.Caller, job, "db-1", "failed", "", s.Now().Add(-hoursAgo*time.Hour), time.Second)
		s.Advance(time.Second)
	}
	b.open("timeline")
	b.until(`document.querySelectorAll("a > rect.failed").length === 3`)
}

func TestARunnerIsSuggestedOnlyWhereOneWouldHelp(t *testing.T) {
	s, b := start(t)
	paused := s.job("paused")
	s.Do("POST "+pathOf(paused)+"/pause", "")
	for _, job := range []daemontest.Reply{
		paused,
		s.define("native", daemontest.NativeJob(s.Issue("fleet", "Checks"))),
		s.define("aimed", definition("0 3 * * *", `"command":"true"`, `"runner":{"target":"role=db"}`)),
		s.define("wrapped", definition("0 3 * * *", `"command":"true"`, `"runner":{"placement":"external"}`)),
	} {
		b.open(pageOf(job))
		b.omits("Start a runner")
	}
	b.open("")
	b.omits("start a runner")
	plain := s.job("plain")
	b.sees("#latest", "start a runner")
	b.open(pageOf(plain))
	b.sees("#runs", "Start a runner")
}

func TestABackfillSaysWhatWouldRunFirst(t *testing.T) {
	s, b := start(t)
	job, reader := s.job("backup"), s.as("auditor", "read")
	s.machine("db-1", "db", "up")
	b.open(pageOf(job))
	b.follow("#backfill")
	b.set("[name=from]", "2024-03-01T00:00")
	b.set("[name=to]", "2024-03-04T00:00")
	b.click("#backfill button")
	b.sees("#dialog[open]", "3 runs", "1 Mar 2024 03:00:00 UTC")
	s.wantNo(pathOf(job)+"/backfills", "backfills.0.state")
	b.follow("#dialog [name=confirmed]")
	b.sees("#backfills", "3 waiting")
	reader.open(pageOf(job) + "/backfills")
	reader.sees("#backfills", "running")
	reader.lacks("main form")
	b.confirm("#cancel button")
	reader.sees("#backfills", "3 cancelled")
}

func TestSearchFindsSchedulesAndLateWordsAndNoHiddenULID(t *testing.T) {
	s, b := start(t)
	s.define("mirror", definition("37 3 * * *", `"command":"true"`))
	s.define("swapped", definition("3 3,7 * * *", `"command":"sleep 37"`))
	s.define("long", definition("0 1 * * *", `"command":"`+strings.Repeat("x ", 2000)+`needle"`))
	s.job("db-dump")
	hidden := "01ARZ3NDEKTSV4RRFFQ69G5DB0"
	s.Do("PUT projects/fleet/cron/jobs/"+hidden, `{"name":"other","definition":%s}`,
		definition("0 2 * * *", `"command":"true"`))

	b.open("")
	b.leaving(func() { b.do(chromedp.KeyEvent("gj")) })
	finds := map[string]string{"37  3 * * *": "mirror", "Needle": "long", "db": "db-dump", hidden: "other"}
	for query, want := range finds {
		b.leaving(func() { b.retype("[name=q]", query+"\r") })
		b.sees(".pager", "1–1 of 1")
		b.sees("#jobs", want)
	}
	b.leaving(func() { b.do(chromedp.KeyEvent("j\r")) })
	b.sees("#facts")
	b.back()
	b.sees(".pager", "1–1 of 1")
}

func TestADiffShowsAChangeFarIntoALongValue(t *testing.T) {
	s, b := start(t)
	long := strings.Repeat("step; ", 1000)
	job := s.define("long", definition("0 3 * * *", `"command":"`+long+`before\nend"`))
	s.redefine(job, "colleague", definition("0 3 * * *", `"command":"`+long+`after\nend"`))
	b.open(pageOf(job))
	b.sees("#versions del", "before\nend")
	b.sees("#versions ins mark", "after")

	s.redefine(job, "colleague", definition("0 3 * * *", `"command":"first `+long+`middle `+long+`last"`))
	b.reload()
	b.sees("#versions", "left out")
	b.follow("#versions .version a")
	b.sees("#diff ins", "first", "middle", "last")
}

func TestTheTimelineKeepsToActiveHoursAndNamesItsZone(t *testing.T) {
	t.Parallel()
	b, s := newBrowser(t), site{daemontest.New(t, daemon.Config{Timezone: "Asia/Tokyo"}), t}
	// In the first quarter of an hour, that hour's next occurrence lies just past the timeline's end.
	s.Advance(s.Now().Truncate(time.Hour).Add(90 * time.Minute).Sub(s.Now()))
	s.Do("POST projects", `{"name":"fleet"}`)
	s.define("office", definition("0 * * * *", `"command":"true"`,
		`"runner":{"active_hours":{"start":"09:00","end":"12:00","timezone":"Asia/Tokyo"}}`))
	b.signIn(s, s.Token)
	b.open("timeline")
	b.sees(".axis", "Asia/Tokyo (JST)")
	const hoursDue = `[...new Set([...document.querySelectorAll("rect.due")]
		.map(r => r.textContent.slice(-12)))].sort()`
	if got := b.eval(hoursDue); got != "09:00:00 JST,10:00:00 JST,11:00:00 JST" {
		t.Errorf("it is shown as due at %s", got)
	}
}

// onEach returns a job that has run at three occurrences on each of many machines, and has failed on the last.
func (s site) onEach(machines int) (job daemontest.Reply, failedRun string) {
	job = s.define("rotate", definition("0 * * * *", `"command":"true"`, `"runner":{"placement":"each"}`))
	const observation = `{"job_uid":%q,"definition_event_uid":%q,"executor_label":%q,"status":%q,` +
		`"occurrence_key":%[5]q,"started_at":%[5]q,"ended_at":%[5]q,"summary":{"version":1}}`
	failedRun = daemontest.UID()
	var reporting sync.WaitGroup
	for i := range machines {
		reporting.Go(func() {
			name := fmt.Sprintf("web-%03d", i)
			s.machine(name, "web", "up")
			for hoursAgo := range time.Duration(3) {
				run, status := daemontest.UID(), "succeeded"
				if i == machines-1 && hoursAgo == 0 {
					run, status = failedRun, "failed"
				}
				at := s.Now().UTC().Truncate(time.Hour).Add(-hoursAgo * time.Hour).Format(time.RFC3339)
				s.Do("PUT projects/fleet/cron/runs/"+run, observation,
					job.Text("job.uid"), job.Text("job.definition_event_uid"), name, status, at)
			}
		})
	}
	reporting.Wait()
	return job, failedRun
}

func TestAGridOf300MachinesStartsWithTheOneInTrouble(t *testing.T) {
	s, b := start(t)
	s.Advance(s.Now().Truncate(time.Hour).Add(61 * time.Minute).Sub(s.Now()))
	job, failed := s.onEach(300)
	b.do(chromedp.EmulateViewport(390, 700))
	b.open(pageOf(job))
	b.sees("#grid h2", "1 failing and 299 ok")
	b.sees("#grid tbody tr", "web-299", "failing")
	b.until(`document.querySelectorAll("#grid tbody .succeeded").length === 899`)
	b.wantToFit("the grid")
	b.until(`(grid => {
		grid.scrollTop = grid.scrollHeight
		const box = e => e.getBoundingClientRect()
		return Math.abs(box(grid.querySelector("thead th")).top - box(grid).top) < 3 &&
			box(grid.querySelector("td a")).width >= 12
	})(document.querySelector(".matrix"))`)

	b.leaving(func() { b.retype("[name=machine]", "WEB-29\r") })
	b.until(`document.querySelectorAll("#grid tbody tr").length === 10`)
	b.follow("#grid td .failed")
	b.sees("#facts", failed)
	b.follow("#again button")
	s.Get("projects/fleet/cron/roster?machine=web-299").Want("signals.0.target", "name=web-299")
}

// Its health costs more than a page may spend, so the background works that out.
func TestAJobOnVeryManyMachinesGetsItsHealth(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.Advance(s.Now().Truncate(time.Hour).Add(61 * time.Minute).Sub(s.Now()))
	job, _ := s.onEach(450)
	v := s.signIn(s.Token)
	daemontest.Eventually(t, "the job is checked", func() bool {
		return strings.Contains(v.get(pageOf(job)).is(200).text(), "1 failing and 449 ok")
	})
	v.get(pageOf(job)).says("web-449 failing", "1–300 of 450")
	v.get(pageOf(job) + "?machines=2").says("301–450 of 450").omits("web-449 failing")
}
