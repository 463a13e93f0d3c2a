package console_test

import (
	"cmp"
	"fmt"
	"maps"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"

	"github.com/katacron/katacron/internal/daemon/daemontest"
)

// populate gives the site the jobs and runs of a small fleet, and returns the pages that only then exist.
func (s site) populate(runsPerJob int) map[string]string {
	workflow := s.Do("POST projects/fleet/cron/workflows", `{"name":"release","definition":{"version":1,"steps":[
		{"key":"fetch","kind":"command","command":"git pull"},
		{"key":"test","kind":"command","command":"make test","after":["fetch"],"retries":2},
		{"key":"review","kind":"prompt","prompt":"Review the changes.","after":["fetch"]},
		{"key":"publish","kind":"command","command":"make publish","after":["fetch","test","review"]}
	]}}`).Text("workflow.uid")
	backup := s.define("database-backup", definition("0 * * * *",
		`"command":"restic backup /var/lib/postgresql"`, `"monitor":{"failures":2,"notify":"ops"}`))
	logs := s.define("rotate-logs", definition("15 */2 * * *",
		`"command":"logrotate /etc/logrotate.conf"`, `"runner":{"placement":"each"}`))
	mirror := s.define("sync-mirror", definition("*/30 * * * *", `"command":"rsync -a mirror:/pub /srv/pub"`))
	release := s.define("nightly-release", definition("30 2 * * 1-5", `"workflow_uid":"`+workflow+`"`))
	invoices := s.define("monthly-invoices", definition("0 8 1 * *", `"command":"invoice --all"`))
	s.Do("POST projects/fleet/cron/jobs/"+invoices.Text("job.uid")+"/pause", "")
	parent := s.Issue("fleet", "On-call checks")
	s.define("on-call-check", daemontest.NativeJob(parent))
	s.Do("POST projects/fleet/issues/"+parent+"/actions/close", "")
	edge, away := s.spoke("edge-1"), s.spoke("edge-2")
	away.Stop()
	var lastRun string
	for i := runsPerJob; i > 0; i-- {
		ago := func(unit time.Duration) time.Time { return s.Now().Truncate(unit).Add(-time.Duration(i) * unit) }
		status, message := "succeeded", "snapshot saved, 1.2 GiB added"
		if i <= 2 || i == 11 {
			status, message = "failed", "exit status 1: no space left on device\nrepository /mnt/backup is full"
		}
		took := time.Duration(200+i*37%90) * time.Second
		lastRun = report(s.Caller, backup, "db-1", status, message, ago(time.Hour), took)
		report(s.Caller, mirror, "build-1", "succeeded", "", ago(30*time.Minute), time.Duration(20+i%7)*time.Second)
		report(edge.Caller, logs, "edge-1", "succeeded", "", ago(2*time.Hour), 2*time.Second)
	}
	edge.Do("POST projects/fleet/federation/sync", "")
	const skip = `{"ops":[{"kind":"skip","job_uid":%q,"definition_event_uid":%q,` +
		`"skip":{"first":%[3]q,"last":%[3]q,"count":1,"reason":"ConcurrencyForbidden"}}]}`
	s.Do("POST projects/fleet/cron/claims", skip,
		release.Text("job.uid"), release.Text("job.definition_event_uid"), s.Now().UTC().Format(time.RFC3339))
	s.Do("PUT projects/fleet/cron/jobs/"+release.Text("job.uid"),
		`{"name":"nightly-release","expected_event_uid":%q,"definition":%s}`,
		release.Text("job.definition_event_uid"), definition("30 1 * * 1-5", `"workflow_uid":"`+workflow+`"`))
	const message = "It expires in ten days.\nAsk for a wildcard."
	issue := s.request("Renew the certificate of the mirror", "security", message)
	s.Do("POST projects/fleet/issues/"+issue+"/comments", `{"body":"Ordered.\nIt is for sync-mirror."}`)
	s.quarantine(edge, "Edited on the spoke")
	return map[string]string{
		"job":        pageOf(backup),
		"job-steps":  pageOf(release),
		"version":    pageOf(release) + "/versions/" + release.Text("job.definition_event_uid"),
		"backfills":  pageOf(backup) + "/backfills",
		"workflow":   "workflows/" + workflow,
		"run":        "runs/" + lastRun,
		"issue":      "issues/" + issue,
		"alert":      "issues/" + url.PathEscape(s.alert("fleet")),
		"machine":    "machine?name=web-000",
		"quarantine": "quarantine/" + s.Get("projects/fleet/federation/quarantine").Text("events.0.uid"),
		"missing":    "nowhere",
		"all":        "../../",
	}
}

func (b *browser) wantToFit(name string) {
	b.t.Helper()
	if b.eval("document.documentElement.scrollWidth > document.documentElement.clientWidth") == "true" {
		b.t.Errorf("%s is wider than the screen", name)
	}
}

// faintText lists the text whose contrast with what is behind it is under 4.5:1, as WCAG 2 works that out.
const faintText = `(() => {
	const pen = new OffscreenCanvas(1, 1).getContext("2d", {willReadFrequently: true})
	const luminance = colors => {
		for (pen.fillStyle of colors) pen.fillRect(0, 0, 1, 1)
		const [r, g, b] = [...pen.getImageData(0, 0, 1, 1).data].map(byte => byte / 255)
			.map(c => c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4)
		return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05
	}
	const behind = e => e ? [...behind(e.parentElement), getComputedStyle(e).backgroundColor] : ["white"]
	const hasText = e => [...e.childNodes].some(n => n.nodeType === Node.TEXT_NODE && n.data.trim())
	const styles = new Map([...document.querySelectorAll("body *")].filter(e => hasText(e) && e.checkVisibility())
		.map(e => [[...behind(e), getComputedStyle(e).color].join("|"), e.textContent]))
	return [...styles].flatMap(([style, text]) => {
		const colors = style.split("|"), front = luminance(colors), back = luminance(colors.slice(0, -1))
		const contrast = Math.max(front, back) / Math.min(front, back)
		return contrast < 4.5 ? [text + ": " + contrast.toFixed(2)] : []
	})
})()`

// KATA_SCREENSHOTS names a directory for a picture of each page, at two widths, light and dark.
func TestEveryPageFitsAPhoneAndCanBeRead(t *testing.T) {
	s, b := start(t)
	dir, pages := os.Getenv("KATA_SCREENSHOTS"), map[string]string{}
	for _, path := range sections {
		pages[cmp.Or(path, "attention")] = path
	}
	look := func(state string) {
		for name, path := range pages {
			b.do(chromedp.EmulateViewport(375, 700))
			b.open(path)
			b.wantToFit(name + ", " + state)
			for _, scheme := range []string{"dark", "light"} {
				b.useScheme(scheme)
				if faint := b.eval(faintText); faint != "" {
					t.Errorf("%s, %s, has faint text in the %s scheme: %s", name, state, scheme, faint)
				}
			}
			if dir != "" {
				b.saveScreenshots(filepath.Join(dir, state+"-"+name))
			}
		}
	}
	runs, machines := 2, 2
	if dir != "" {
		runs, machines = 24, 300
		look("empty")
	} else {
		s.run(s.job(strings.Repeat("long", 25)), strings.Repeat("long", 25), "failed", strings.Repeat("long", 100))
	}
	s.Do("POST projects", `{"name":"staging"}`)
	onEach, _ := s.onEach(machines)
	pages["job-on-each"] = pageOf(onEach)
	maps.Copy(pages, s.populate(runs))
	look("fleet")
}

func TestLongNamesPushNothingAside(t *testing.T) {
	s, b := start(t)
	long := strings.Repeat("long", 15)
	s.Do("POST projects/fleet/cron/jobs", `{"actor":%[1]q,"name":%[1]q,"definition":%s}`,
		long, definition("0 3 * * *", `"command":"true"`))
	s.Do("PATCH projects/fleet", `{"name":"payments-prod-eu"}`)
	b.signIn(s, s.token(long, "read"))
	for _, width := range []int64{1200, 900, 390} {
		b.do(chromedp.EmulateViewport(width, 700))
		b.open("events")
		b.wantToFit(fmt.Sprint("the page at ", width))
		b.until(`[...document.querySelectorAll("#events td.wide:not(:empty)")]
			.map(td => td.offsetWidth >= 200) + "" === "true"`)
		b.click(".account summary")
		b.until(`(box => box.left >= 0 && box.right <= innerWidth)(
			document.querySelector(".account button").getBoundingClientRect())`)
	}
	b.follow(".account button")
	b.sees("h1", "Sign in")
}

func (b *browser) useScheme(scheme string) {
	features := []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}}
	b.do(command(emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{Features: features}))
}

func (b *browser) saveScreenshots(prefix string) {
	for _, width := range []int64{375, 1200} {
		for _, scheme := range []string{"dark", "light"} {
			b.useScheme(scheme)
			b.do(chromedp.EmulateViewport(width, 700))
			picture, err := chromedp.Run(b.ctx, chromedp.FullScreenshot(100))
			path := fmt.Sprintf("%s-%d-%s.png", prefix, width, scheme)
			if err = cmp.Or(err, os.WriteFile(path, picture, 0o600)); err != nil {
				b.t.Fatal(err)
			}
		}
	}
}
