package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/katacron/katacron/internal/alert/notify/channel/channeltest"
	"github.com/katacron/katacron/internal/runner/outbox"
	"github.com/katacron/katacron/internal/runner/outbox/remote"
	"github.com/katacron/katacron/proto"
	"github.com/katacron/katacron/proto/client"
)

// mountHubDisk gives the hub a file system of its own, or skips the test.
func mountHubDisk(t *testing.T, d *drill) *disk {
	t.Helper()
	disk := newDisk(t, d.path("hub"))
	if !disk.mounted {
		t.Skip("this system lets the test mount no file system of its own")
	}
	return disk
}

func TestAFullFileSystemStopsOnlyWritesAndOnlyForNow(t *testing.T) {
	t.Parallel()
	if ranIsolated(t, nil) {
		return
	}
	d := newDrill(t)
	disk := mountHubDisk(t, d)
	d.runOutOfRoom(disk, func() {
		d.on("hub", "kata verify && kata export --output "+d.path("backup.jsonl"))
		for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGTERM} {
			if code := d.running["hub"].end(signal); signal == syscall.SIGTERM && code != 0 {
				t.Errorf("on a full disk, the hub stops with exit code %d", code)
			}
			d.check(disk.setFull(true, nil)) // others take whatever room it gave up
			d.start("hub")
			d.on("hub", "kata cron run list")
		}
	})
}

func TestAFullDiskAlertsThoughNothingCanBeWritten(t *testing.T) {
	t.Parallel()
	if ranIsolated(t, nil) {
		return
	}
	d := newDrill(t)
	disk := mountHubDisk(t, d)
	chat := channeltest.NewService(t, "slack")
	config := fmt.Appendf(nil, "[[webhooks]]\nformat = 'slack'\nurl = '%s'\n", chat.Webhook.URL)
	d.check(os.WriteFile(d.path("hub", "config.toml"), config, 0o600))
	d.start("hub")
	d.on("hub", "kata projects create fleet && kata cron job create --file weekday-review.json")
	d.check(disk.setFull(true, d.running["hub"]))
	d.useUpFreePages(d.client("hub"))
	d.await("the alert is sent", func() bool { return len(chat.Accepted()) > 0 })
	if cause := d.ask("hub", "alerts", "alerts/*/cause"); cause != string(proto.AlertDisk) {
		d.Errorf("the open alerts are of %q", cause)
	}
	d.check(disk.setFull(false, d.running["hub"]))
	d.await("the recovery is sent", func() bool { return len(chat.Accepted()) > 1 })
	posts := chat.Accepted()
	raised, resolved := strings.Contains(posts[0].Text, "nearly full"), strings.Contains(posts[1].Text, "RESOLVED")
	if len(posts) != 2 || !raised || !resolved {
		d.Errorf("the channel got %+v, want one alert and its recovery", posts)
	}
}

func TestALimitOnFilesStopsOnlyWritesAndOnlyForNow(t *testing.T) {
	t.Parallel()
	if !canFillDisks {
		t.Skip("this system cannot limit a running process")
	}
	d := newDrill(t)
	d.runOutOfRoom(&disk{path: d.path("hub")}, func() {
		// The limit covers TMPDIR too.
		d.meetsFullDisk("hub", "kata verify", "no room for a temporary copy")
		d.meetsFullDisk("hub", "kata export --output "+d.path("backup.jsonl"), "no room for a temporary copy")
	})
}

// runOutOfRoom fills a hub's disk while a spoke and a spool have runs to report to it.
// It then calls meanwhile, and makes room again.
func (d *drill) runOutOfRoom(disk *disk, meanwhile func()) {
	d.start("hub")
	d.on("hub", "kata projects create fleet && kata cron job create --file weekday-review.json")
	d.enroll("east")
	d.on("east", "kata federation sync")
	d.check(disk.setFull(true, d.running["hub"]))
	runs := d.useUpFreePages(d.client("hub"))

	d.meetsFullDisk("hub", "kata cron run observe --job 'Weekday review' --status succeeded", "hint: free some space")
	d.observe("east")
	d.meetsFullDisk("east", "kata federation sync", "on the hub, the disk is full")
	if state := d.ask("east", "federation status", "state"); state != string(proto.StateOffline) {
		d.Errorf("the spoke of a full hub is %s", state)
	}
	hub := d.running["hub"]
	wrap := fmt.Sprintf("KATA_SERVER=%s KATA_AUTH_TOKEN=%s kata cron wrap 'Weekday review' -- true",
		hub.url, must(hub.homeDir.OwnerToken()))
	if _, said, err := d.try("laptop", wrap); err != nil || said != "" {
		d.Errorf("a wrapped command should leave its evidence in the spool without a word: %v: %s", err, said)
	}
	waiting, server := outbox.In(d.path("laptop")), []string{hub.url}
	setAside := func(_ string, reason error) { d.Errorf("a record was set aside: %v", reason) }
	err := waiting.Drain(d.Context(), remote.Daemon(d.client("hub")), server, setAside)
	if err == nil || proto.AsError(err).Code != proto.CodeStorageFull {
		d.Errorf("a drain into a full hub ends with %v", err)
	}
	meanwhile()

	d.check(disk.setFull(false, d.running["hub"]))
	d.observe("hub")
	d.check(waiting.Drain(d.Context(), remote.Daemon(d.client("hub")), server, setAside))
	d.on("east", "kata federation sync")
	for _, name := range []string{"hub", "east"} {
		d.on(name, "kata verify")
		page := must(d.client(name).Project("fleet").Runs(d.Context(), client.RunsOptions{Limit: proto.MaxPageSize}))
		if got := len(page.Runs); got != runs+3 {
			d.Errorf("%s has %d runs, and %d were acknowledged", name, got, runs+3)
		}
	}
}

func (d *drill) client(name string) *client.Client {
	p := d.running[name]
	c := must(client.New(client.Options{URL: p.url, Token: must(p.homeDir.OwnerToken())}))
	d.Cleanup(c.Close)
	return c
}

// useUpFreePages records runs until none fits in the database as it is, and returns how many did.
func (d *drill) useUpFreePages(c *client.Client) (runs int) {
	job := must(c.Project("fleet").Jobs(d.Context(), client.ListOptions{})).Jobs[0]
	// bbolt picks among its free pages at random, so one refusal does not rule out the next write.
	for refusals := 0; refusals < 50; refusals++ {
		_, err := c.Project("fleet").Observe(d.Context(), proto.NewUID(time.Now()), proto.Observation{
			RunIdentity: proto.RunIdentity{JobUID: job.UID, DefinitionEventUID: job.DefinitionEventUID},
			Evidence:    proto.Evidence{Status: proto.RunSucceeded, Summary: proto.Summary{Version: 1}},
		})
		if err == nil {
			runs++
			refusals = 0
		}
		if err != nil && proto.AsError(err).Code != proto.CodeStorageFull || runs > 90 {
			d.Fatalf("on a full disk, after %d runs: %v", runs, err)
		}
	}
	return runs
}

func (d *drill) meetsFullDisk(name, command, text string) {
	d.Helper()
	const unavailable = 7
	_, said, err := d.try(name, command)
	exit, failed := errors.AsType[*exec.ExitError](err)
	explained := strings.Contains(said, "the disk is full") && strings.Contains(said, text)
	if !failed || exit.ExitCode() != unavailable || !explained {
		d.Errorf("on %s: %s: %v: %s", name, command, err, said)
	}
}
