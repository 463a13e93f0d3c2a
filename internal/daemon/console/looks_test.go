package console_test

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/cdproto/cdp"
	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"

	"github.com/katacron/katacron/internal/daemon/daemontest"
)

// populate gives the site the jobs and runs of a small fleet, and returns the pages of its jobs.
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
	for i := runsPerJob; i > 0; i-- {
		ago := func(unit time.Duration) time.Time { return s.Now().Truncate(unit).Add(-time.Duration(i) * unit) }
		status, message := "succeeded", "snapshot saved, 1.2 GiB added"
		if i <= 2 || i == 11 {
			status, message = "failed", "exit status 1: no space left on device\nrepository /mnt/backup is full"
		}
		report(s.Caller, backup, "db-1", status, message, ago(time.Hour), time.Duration(200+i*37%90)*time.Second)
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
	s.request("Renew the certificate of the mirror", "security", "It expires in ten days.")
	return map[string]string{
		"job":       "jobs/" + backup.Text("job.uid"),
		"job-steps": "jobs/" + release.Text("job.uid"),
		"workflow":  "workflows/" + workflow,
		"missing":   "nowhere",
	}
}

// KATA_SCREENSHOTS names a directory for a picture of each page, at two widths, light and dark.
func TestEveryPageFitsAPhone(t *testing.T) {
	b, s, dir := newBrowser(t), newSite(t), os.Getenv("KATA_SCREENSHOTS")
	base, pages := b.signIn(s), map[string]string{}
	for _, path := range sections {
		pages[cmp.Or(path, "attention")] = path
	}
	look := func(state string) {
		for name, path := range pages {
			b.do(chromedp.EmulateViewport(375, 700), chromedp.Navigate(base+path))
			if b.eval("document.documentElement.scrollWidth > document.documentElement.clientWidth") == "true" {
				t.Errorf("%s, %s, is wider than the screen", name, state)
			}
			if dir != "" {
				b.saveScreenshots(filepath.Join(dir, state+"-"+name))
			}
		}
	}
	runs := 2
	if dir != "" {
		runs = 24
		look("empty")
	} else {
		s.run(s.job(strings.Repeat("long", 25)), strings.Repeat("long", 25), "failed", strings.Repeat("long", 100))
	}
	for name, path := range s.populate(runs) {
		pages[name] = path
	}
	look("fleet")
}

func (b browser) saveScreenshots(prefix string) {
	for _, width := range []int64{375, 1200} {
		for _, scheme := range []string{"dark", "light"} {
			media := emulation.SetEmulatedMediaParams{
				Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}},
			}
			setScheme := chromedp.Func(func(ctx context.Context, t *chromedp.Target) error {
				_, err := cdp.Call(ctx, t, emulation.SetEmulatedMedia, media)
				return err
			})
			b.do(chromedp.EmulateViewport(width, 700), setScheme)
			picture, err := chromedp.Run(b.ctx, chromedp.FullScreenshot(100))
			path := fmt.Sprintf("%s-%d-%s.png", prefix, width, scheme)
			if err = cmp.Or(err, os.WriteFile(path, picture, 0o600)); err != nil {
				b.t.Fatal(err)
			}
		}
	}
}
