package console_test

import (
	"strings"
	"testing"
	"time"

	"github.com/katacron/katacron/internal/daemon"
	"github.com/katacron/katacron/internal/daemon/daemontest"
)

func TestAMachineIsDrainedTaggedAndRemoved(t *testing.T) {
	s, b := start(t)
	job := s.job("backup")
	s.machine("db-1", "db", "up")
	s.machine("web-1", "web", "up")
	s.Do("PUT projects/fleet/cron/runs/"+daemontest.UID(),
		`{"job_uid":%q,"definition_event_uid":%q,"executor_label":"db-1","status":"running","summary":{"version":1}}`,
		job.Text("job.uid"), job.Text("job.definition_event_uid"))
	reader := s.as("auditor", "read")
	reader.open("machines?q=role%3Ddb")
	reader.sees("#machines", "db-1", "online", "role=db", "v1.4.0", "backup")
	reader.omits("web-1", "Invite")

	b.open("machines")
	b.follow("#mdb-1 th a")
	b.sees("#running", "backup")
	b.click("#draining summary")
	b.follow("#drain button")
	b.sees("#notice", "Draining")
	reader.sees("#machines", "draining")
	s.Do("POST projects/fleet/machines/db-1/resume", "")
	b.sees("#draining")
	b.lacks("#notice")

	b.click("#tagging summary")
	b.retype("#tags [name=tags]", "Disk=ssd")
	s.Do("POST projects/fleet/machines/db-1/tags", `{"set":{"region":"eu"}}`)
	b.sees("#facts", "region=eu")
	b.follow("#tags button")
	b.sees("#facts", "disk=ssd", "region=eu")
	s.wantNo("projects/fleet/machines/db-1", "machine.tags.role")

	reader.open("machine?name=db-1")
	reader.sees("#facts", "disk=ssd")
	reader.lacks("main form")
	b.confirm("#remove button", "Remove db-1?")
	b.sees("#notice", "db-1 was removed")
	b.lacks("#mdb-1")
	b.back()
	b.sees("#unlisted")
}

func TestAnInviteGivesTheCommandToPaste(t *testing.T) {
	s, b := start(t)
	b.open("machines")
	b.click("#inviting summary")
	b.retype("#invite [name=tags]", "role=db")
	b.click("#invite button")
	b.sees("#dialog .command", "kata up --join ")
	code := strings.TrimPrefix(b.eval(`document.querySelector(".command").textContent`), "kata up --join ")
	daemontest.New(t, daemon.Config{}).Do("POST federation/join", `{"code":%q,"name":"db-7"}`, code)
	b.click("#dismiss")
	b.sees("#mdb-7", "role=db")
	b.reload()
	b.until("!document.documentElement.outerHTML.includes(%q)", code)
	b.confirm("#invites button")
	b.lacks("#invites")
	s.Get("projects/fleet/machine-codes").Want("codes.0.state", "revoked")

	b.signIn(s, s.Do("POST tokens", `{"actor":"guest","role":"admin","expires_in_seconds":3600}`).Text("plaintext"))
	b.open("machines")
	b.sees("#mdb-7")
	b.lacks("#inviting")
}

func TestQuarantineShowsTheEventAndIsEmptied(t *testing.T) {
	s, b := start(t)
	spoke := s.spoke("edge-1")
	s.quarantine(spoke, "Edited on the spoke")
	b.sees("#concerns", "quarantine")
	reader := s.as("auditor", "read")
	reader.open("fleet")
	reader.click("#quarantine summary")
	reader.sees("#quarantine pre", "Edited on the spoke")
	reader.lacks("main form")

	b.open("fleet")
	b.follow("#quarantine .title")
	b.follow("main .problem a")
	b.sees("h1", "Taken")
	b.back()
	b.sees("#event", "Edited on the spoke")
	b.click("main form button")
	b.sees("#dialog[open] .problem", "leased")
	b.click("#dismiss")
	b.confirm("main form .danger", "Discard this event?")
	b.sees("#notice", "discarded")
	reader.lacks("#quarantine")
	s.Get("projects/fleet/federation").Want("quarantined", "0")
}

func TestASpokesClockIsGivenInWords(t *testing.T) {
	s, b := start(t)
	spoke, job := s.spoke("edge-1"), s.job("backup")
	b.open(pageOf(job))
	b.sees("#connection", "live")
	b.eval(`(window.kept = document.querySelector("#edit")).focus()`)
	spoke.Do("POST projects/fleet/federation/sync", "")
	report(spoke.Caller, job, "edge-runner", "succeeded", "all saved", time.Now(), time.Second)
	b.sees("#runs", "edge-runner", "all saved")
	b.until("window.kept === document.activeElement")

	spoke.Advance(10 * time.Minute)
	spoke.Do("POST projects/fleet/federation/sync", "")
	b.open("fleet")
	b.sees("#spokes", "10 min ahead")
}

func TestTheDaemonsPageHasItsBackupsAndChannels(t *testing.T) {
	t.Parallel()
	b, hook := newBrowser(t), daemontest.NewHook(t)
	config := daemontest.WithHooks(hook)
	config.Backups.Dir, config.Backups.Cron, config.Backups.Keep = t.TempDir(), "@daily", 7
	s := site{daemontest.New(t, config), t}
	s.Do("POST projects", `{"name":"fleet"}`)
	b.signIn(s, s.Token)
	b.open("daemon")
	b.sees("#cluster", "alone")
	b.sees("#backups", config.Backups.Dir, "@daily")
	b.click("#channels button")
	b.sees("#dialog[open]", "took the message")

	reader := s.as("auditor", "read")
	reader.open("daemon")
	reader.sees("#backups", "@daily")
	reader.omits(config.Backups.Dir, "Channels")
}
