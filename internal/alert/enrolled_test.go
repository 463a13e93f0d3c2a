package alert_test

import (
	"slices"
	"testing"
	"time"

	"github.com/katacron/katacron/internal/daemon"
	"github.com/katacron/katacron/internal/daemon/daemontest"
	"github.com/katacron/katacron/proto"
)

const (
	lasting   = `{"tags":{"role":"db"}}`
	ephemeral = `{"tags":{"role":"db"},"ephemeral_seconds":86400}`
)

// enroll joins a machine with a code of its own. It has no runner yet.
func (h *hub) enroll(name, invite string) node {
	spoke := node{daemontest.New(h.t, daemon.Config{}), h.t}
	spoke.Advance(time.Until(h.Now()))
	code := h.Do("POST projects/p/machine-codes", "%s", invite).Text("code")
	spoke.Do("POST federation/join", `{"code":%q,"name":%q}`, code, name)
	spoke.sync()
	h.spokes = append(h.spokes, spoke)
	return spoke
}

func (h *hub) machine(name, invite string) *runner {
	r := h.runnerOn(h.enroll(name, invite), name, "own")
	r.sync()
	return r
}

// switchOff takes a machine away without a word.
func (h *hub) switchOff(r *runner) {
	h.runners = slices.DeleteFunc(h.runners, func(other *runner) bool { return other == r })
	h.spokes = slices.DeleteFunc(h.spokes, func(other node) bool { return other == r.node })
	r.Stop()
	daemontest.Eventually(h.t, "the hub misses the machine", func() bool {
		return h.Get("projects/p/machines/"+r.name).Text("machine.state") == "offline"
	})
}

func TestAnEnrolledMachineMustHaveARunner(t *testing.T) {
	h := newHub(t)
	spoke := h.enroll("db-1", lasting)
	h.pass(2 * time.Minute)
	const title = "db-1 has no runner"
	var r *runner
	alert := h.mends(title, proto.AlertNoRunner, func() { r = h.runnerOn(spoke, "db-1", "own") })
	contains(t, alert.Detail, "has never started a runner")
	r.becomes(proto.RunnerStopped)
	r.sync()
	h.alerts()
	h.pass(2 * time.Minute)
	h.alerts(title)

	// One alert takes the place of the other.
	h.switchOff(r)
	h.alerts(title)
	h.pass(2 * time.Minute)
	h.alerts("db-1 is offline")
	alert = h.alert()
	contains(t, alert.Detail+alert.Command,
		"The machine db-1 was last heard", "kata machine remove db-1", "kata machine show db-1")
	h.change("db-1", "remove", `{}`)
	h.alerts()
	contains(t, h.resolutions(), "A runner is there again", "db-1 was removed")
}

func TestTheAbsenceOfAnEphemeralMachineIsNoAlert(t *testing.T) {
	h := newHub(t)
	each := placed("each", "role=db")
	ran, timed := h.job("ran", hourly, each), h.job("timed", hourly, each, `"timeout_seconds":60`)
	neverRan, wrapped := h.job("never-ran", hourly, each), h.job("wrapped", hourly, external)
	r := h.machine("spot-1", ephemeral)
	r.runs("succeeded", ran, wrapped)
	r.runs("running", timed)
	r.sync()
	h.switchOff(r)
	h.pass(3 * time.Hour)
	h.alerts()
	contains(t, h.health(ran, "ok", "spot-1 ok"), "ephemeral, and away")

	h.change("spot-1", "remove", `{}`)
	h.pass(3 * time.Hour)
	h.alerts()
	contains(t, h.health(neverRan, "new"), "No machine matches its target role=db")
	h.posted()

	// Work that is owed whoever does it, and a target that is wrong, are still told of.
	h.job("one", hourly, placed("one", "role=db"))
	h.job("typo", hourly, placed("each", "role=bd"))
	h.pass(70 * time.Minute)
	h.alerts("one did not run", "typo did not run")
}

func TestAnEphemeralMachineThatIsThereIsLateLikeAnyOther(t *testing.T) {
	h := newHub(t)
	h.job("backup", hourly, placed("each", "role=db"))
	r := h.machine("spot-1", ephemeral)
	// The hub must know by then that it is connected, or it takes the next sync for a return.
	h.settle()
	r.sync()
	h.pass(70 * time.Minute)
	h.alerts("backup did not run on spot-1")
}

func TestAMachineDoesNotInheritTheFailuresOfItsName(t *testing.T) {
	h := newHub(t)
	job := h.job("backup", hourly, placed("each", "role=db"))
	old := h.machine("db-1", lasting)
	old.runs("failed", job)
	old.sync()
	h.mends("backup is failing on db-1", proto.AlertFailing, func() {
		h.switchOff(old)
		h.change("db-1", "remove", `{}`)
		h.machine("db-1", lasting)
	})
	h.health(job, "new", "db-1 new")
}
