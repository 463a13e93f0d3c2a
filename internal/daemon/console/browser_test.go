package console_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/katacron/katacron/internal/daemon/daemontest"
)

const browserPatience = 3 * time.Minute

type browser struct {
	t   *testing.T
	ctx context.Context
}

func newBrowser(t *testing.T) browser {
	t.Helper()
	var path string
	for _, name := range []string{"google-chrome", "chromium-browser", "chromium"} {
		if found, err := exec.LookPath(name); err == nil {
			path = found
		}
	}
	if path == "" && os.Getenv("KATA_REQUIRE_BROWSER") != "" {
		t.Fatal("KATA_REQUIRE_BROWSER is set, and there is no Chromium on the PATH")
	} else if path == "" {
		t.Skip("there is no Chromium on the PATH")
	}
	// With no UserDataDir, chromedp makes a new one and removes it.
	options := []chromedp.ExecAllocatorOption{
		chromedp.ExecPath(path),
		chromedp.WindowSize(1280, 800),
		chromedp.WSURLReadTimeout(browserPatience),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"),
	}
	for _, flag := range []string{
		"headless", "disable-gpu", "disable-quic", "no-first-run", "disable-background-networking",
		"disable-component-update", "disable-sync", "disable-dev-shm-usage",
	} {
		options = append(options, chromedp.Flag(flag, true))
	}
	ctx, stop := context.WithTimeout(context.Background(), browserPatience)
	ctx, release := chromedp.NewExecAllocator(ctx, options...)
	ctx, closeTab := chromedp.NewContext(ctx)
	t.Cleanup(func() { closeTab(); release(); stop() })
	return browser{t, ctx}
}

func (b browser) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	if err := chromedp.Do(b.ctx, steps...); err != nil {
		b.t.Fatal(err)
	}
}

func (b browser) eval(script string) string {
	b.t.Helper()
	value, err := chromedp.Run(b.ctx, chromedp.Evaluate[string]("String("+script+")"))
	if err != nil {
		b.t.Fatalf("%s: %v", script, err)
	}
	return value
}

// until asks again after an error, since a page may be replaced while it is asked.
func (b browser) until(format string, args ...any) {
	b.t.Helper()
	condition := `document.readyState === "complete" && Boolean(` + fmt.Sprintf(format, args...) + ")"
	for deadline := time.Now().Add(daemontest.Patience); ; time.Sleep(20 * time.Millisecond) {
		if met, _ := chromedp.Run(b.ctx, chromedp.Evaluate[bool](condition)); met {
			return
		}
		if time.Now().After(deadline) {
			b.t.Fatalf("gave up waiting for %s on:\n%s", condition, b.eval("document.body.innerText"))
		}
	}
}

func (b browser) sees(selector, text string) {
	b.t.Helper()
	b.until("document.querySelector(%q)?.textContent.includes(%q)", selector, text)
}

func (b browser) click(selector string) {
	b.t.Helper()
	b.until("document.querySelector(%q)", selector)
	const centerOf = `(e => {
		e.scrollIntoView({block: "center"})
		const r = e.getClientRects()[0]
		return (r.x + r.width/2) + " " + (r.y + r.height/2)
	})(document.querySelector(%q))`
	var x, y float64
	if _, err := fmt.Sscan(b.eval(fmt.Sprintf(centerOf, selector)), &x, &y); err != nil {
		b.t.Fatal(err)
	}
	b.do(chromedp.MouseClickXY(x, y))
}

func (b browser) retype(selector, text string) {
	b.t.Helper()
	b.eval(fmt.Sprintf("(e => { e.focus(); e.select() })(document.querySelector(%q))", selector))
	b.do(chromedp.KeyEvent(text))
}

func (b browser) signIn(s site) (base string) {
	b.t.Helper()
	b.do(chromedp.Navigate(s.URL + "/ui/assets/icon.svg"))
	b.eval(fmt.Sprintf("location.href = %q", s.link(s.Token)))
	b.sees("#connection", "live")
	return b.eval("document.baseURI")
}

func TestInABrowser(t *testing.T) {
	b, s := newBrowser(t), newSite(t)
	s.job("archive")
	job := s.job("backup")
	uid := job.Text("job.uid")
	s.run(job, "db-1", "failed", "the disk is full")
	base := b.signIn(s)
	step := func(name, path string, test func(browser, site)) {
		t.Run(name, func(t *testing.T) {
			b := browser{t, b.ctx}
			b.do(chromedp.Navigate(base + path))
			test(b, s)
		})
	}

	step("a failing job is found, edited and triggered", "", func(b browser, s site) {
		b.sees("#concerns", "the disk is full")
		b.click("#concerns a")
		b.click("#edit")
		b.sees("#verdict", "Every day at 03:00")
		b.retype("[name=cron]", "61 4 * * 1-5")
		b.sees("#verdict", "invalid")
		b.retype("[name=cron]", "30 4 * * 1-5")
		b.sees("#verdict", "At 04:30 on weekdays")
		b.sees("#verdict ol", "04:30:00 UTC")
		b.click("#save")
		b.sees("#versions ins", "30 4 * * 1-5")
		b.click("#trigger button")
		b.sees(".notice", "Triggered")
		s.In(b.t).Get("projects/fleet/cron/roster").Want("signals.0.job_uid", uid)
		s.In(b.t).Get("projects/fleet/cron/jobs/"+uid+"/history").Want("versions.1.author", "operator")
	})
	step("a request is cleared", "inbox", func(b browser, s site) {
		s.request("Renew the certificate", "ops", "It expires soon")
		b.sees("#requests", "Renew the certificate")
		b.click("#requests button")
		b.sees(".notice", "cleared")
		s.In(b.t).Get("projects/fleet/inbox?for=ops").Want("requests", "[]")
	})
	step("a spoke's run arrives without a reload", "jobs/"+uid, func(b browser, s site) {
		spoke := s.spoke("edge-1")
		b.sees("#connection", "live")
		b.eval(`window.kept = document.querySelector("#edit"), kept.focus()`)
		report(spoke.In(b.t), job, "edge-runner", "succeeded", "all saved", time.Now(), time.Second)
		b.sees("#runs", "spoke edge-1")
		b.sees("#runs", "edge-runner")
		b.until("window.kept === document.activeElement")
	})
	step("the keyboard leads to a job", "", func(b browser, _ site) {
		b.do(chromedp.KeyEvent("gj"))
		b.sees("h1", "Jobs")
		b.do(chromedp.KeyEvent("/"))
		b.until(`document.activeElement.name === "q"`)
		b.retype("[name=q]", "back\r") // chromedp types the slash, though the page cancels it
		b.sees(".pager", "of 1")
		b.do(chromedp.KeyEvent("j\r"))
		b.sees("h1", "backup")
	})
	step("markup in a title does nothing", "inbox", func(b browser, s site) {
		s.request(markup, "ops", markup)
		for range 2 { // as a live update, and as a page
			b.sees("#requests b", markup)
			b.until(`!window.pwned && !document.querySelector("main img, main script")`)
			b.do(chromedp.Reload())
		}
	})
	step("another session's address opens in this one", "../../../OTHER/p/fleet/events", func(b browser, _ site) {
		b.sees("h1", "Events")
	})
	step("signing out ends the session", "", func(b browser, _ site) {
		b.click(".account summary")
		b.click(".account button")
		b.sees("h1", "Sign in")
		b.do(chromedp.Navigate(base))
		b.sees(".problem", "session has ended")
	})
}
