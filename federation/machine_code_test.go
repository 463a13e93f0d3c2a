package federation_test

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/katacron/katacron/federation"
	"github.com/katacron/katacron/internal/daemon/daemontest"
	"github.com/katacron/katacron/proto"
)

// onEachBroker runs a test with a hub on its embedded broker, and with one on an existing NATS deployment.
func onEachBroker(t *testing.T, test func(t *testing.T, hub node)) {
	t.Parallel()
	t.Run("embedded", func(t *testing.T) { test(t, newHub(t)) })
	t.Run("existing", func(t *testing.T) {
		hub := newHub(t)
		hub.moveTo(federation.Fabric{URL: runNATS(t, new(server.Options)).ClientURL()})
		test(t, hub)
	})
}

func (n node) machineCode(request string) (code, id string) {
	n.t.Helper()
	made := n.Do("POST projects/p/machine-codes", request)
	return made.Text("code"), made.Text("id")
}

// joinAs joins with a machine code. more holds further members of the request, each after a comma.
func (n node) joinAs(code, name, more string) daemontest.Reply {
	n.t.Helper()
	return n.Try("POST federation/join", `{"code":%q,"name":%q%s}`, code, name, more)
}

func (n node) machine(code, name string) node {
	n.t.Helper()
	machine := newNode(n.t)
	machine.joinAs(code, name, "").WantStatus(200).Want("enrollment.name", name)
	return machine
}

func (n node) machineNames() []string {
	n.t.Helper()
	return n.Get("projects/p/machines").Each("machines", "name")
}

func (n node) awaitNotEnrolled() {
	n.t.Helper()
	daemontest.Eventually(n.t, "it learns that it is not enrolled", func() bool {
		n.Try("POST projects/p/federation/sync", "")
		return n.status().Raw("not_enrolled") == "true"
	})
}

func TestALimitedCodeLetsInAsManyAsItSaysThoughAllAskAtOnce(t *testing.T) {
	onEachBroker(t, func(t *testing.T, hub node) {
		code, _ := hub.machineCode(`{"uses":5,"tags":{"role":"db"}}`)
		replies := make([]daemontest.Reply, 7)
		var machines []node
		for range replies {
			machines = append(machines, newNode(t))
		}
		var joins sync.WaitGroup
		for i, m := range machines {
			joins.Go(func() { replies[i] = m.joinAs(code, "db 1", `,"any_name":true`) })
		}
		joins.Wait()
		joined := 0
		for _, r := range replies {
			if r.Status != 200 {
				r.Refused(403, "forbidden", "spent")
				continue
			}
			joined++
			r.Want("enrollment.actor", r.Text("enrollment.name")).
				Want("enrollment.grant", "evidence").Want("enrollment.runs", "own")
		}
		want := []string{"db-1", "db-1-2", "db-1-3", "db-1-4", "db-1-5"}
		if got := hub.machineNames(); joined != 5 || !slices.Equal(got, want) {
			t.Errorf("%d joined, and the hub lists %v", joined, got)
		}
		hub.Get("projects/p/machines/db-1-3").Want("machine.hub_tags.role", "db")
		hub.Get("projects/p/machine-codes").Want("codes.0.state", "spent").Want("codes.0.used", "5")
		hub.verify()
	})
}

func TestAClosedCodeSaysWhyAndItsMachinesStay(t *testing.T) {
	onEachBroker(t, func(t *testing.T, hub node) {
		expiring, _ := hub.machineCode(`{"expires_in_seconds":60}`)
		revoked, id := hub.machineCode(`{}`)
		member, late := hub.machine(revoked, "member"), newNode(t)
		for range 2 {
			hub.Do("POST projects/p/machine-codes/"+id+"/revoke", `{}`).Want("state", "revoked")
		}
		hub.Advance(time.Minute)
		late.joinAs(expiring, "late", "").Refused(403, "forbidden", "expired")
		late.joinAs(revoked, "late", "").Refused(403, "forbidden", "was revoked")
		member.sync().WantStatus(200)

		// The hub knows a repeated join by its key, as it does after a lost reply.
		member.joinAs(revoked, "member", `,"replace":true`).WantStatus(200)
		list := hub.Get("projects/p/machine-codes").Want("codes.0.state", "expired").Want("codes.1.used", "1")
		if strings.Contains(list.Raw("codes"), "kata1_") {
			t.Error("the list shows a code")
		}
		hub.Stop()
		member.joinAs(expiring, "other", "").WantStatus(200).
			Want("already_joined", "true").Want("enrollment.name", "member")
	})
}

func TestACodeTakesOverNoName(t *testing.T) {
	hub := newHub(t)
	code, _ := hub.machineCode(`{}`)
	hub.machine(code, "Web")
	hub.spoke(`{"name":"replica","actor":"Builder"}`)
	hub.invite(`{"name":"expected"}`)
	hub.Do("POST tokens", `{"actor":"Deploy","role":"write"}`)
	const runner = `{"executor_label":"local","start_uid":%q,"state":"up","os":"linux","arch":"amd64"}`
	hub.Do("POST projects/p/cron/check-ins", `{"actor":"Alice","runner":`+runner+`}`, proto.NewUID(time.Now()))

	thief := newNode(t)
	check := func() {
		for name := range strings.FieldsSeq("web WEB REPLICA builder Expected deploy Owner SYSTEM Local aLICE") {
			thief.joinAs(code, name, "").Refused(409, "conflict", "in use")
		}
	}
	check()
	hub.restart()
	check()
	thief.joinAs(code, "a/b", "").Refused(400, "validation", "ASCII")
	thief.joinAs(hub.invite(`{"name":"one"}`), "two", "").Refused(400, "validation", "no other name")
	thief.joinAs(code, "web", `,"any_name":true`).Want("enrollment.name", "web-2")
	hub.Get("projects/p/machine-codes").Want("codes.0.used", "2")
}

func TestARemovedMachineIsReplacedUnderItsNameAndReturnsOnlyWithANewerCode(t *testing.T) {
	onEachBroker(t, func(t *testing.T, hub node) {
		code, _ := hub.machineCode(`{}`)
		old := hub.machine(code, "web")
		reports := func(machine node) []string {
			isOther := func(event string) bool { return event != "cron.machine.reported" }
			return slices.DeleteFunc(machine.events("type"), isOther)
		}
		const runner = `{"runner":{"executor_label":"web","start_uid":%q,"state":"up","os":"linux","arch":"amd64"}}`
		old.Do("POST projects/p/cron/check-ins", runner, proto.NewUID(time.Now()))
		old.sync().WantStatus(200)
		next := newNode(t)
		hint := next.joinAs(code, "web", "").Refused(409, "conflict", "in use").Text("error.hint")
		if !strings.Contains(hint, "kata machine remove web") {
			t.Errorf("the hint is %q", hint)
		}

		hub.Do("POST projects/p/machines/web/remove", `{}`)
		old.awaitNotEnrolled()
		next.joinAs(code, "web", "").WantStatus(200)
		if len(reports(next)) != 1 {
			t.Error("the replacement lacks the history of its name")
		}
		old.joinAs(code, "web", "").Refused(403, "forbidden", "no live enrollment")
		old.joinAs(code, "host", `,"any_name":true,"replace":true`).Refused(403, "forbidden", "was removed")
		old.joinAs(code, "other", `,"replace":true`).Refused(403, "forbidden", "was removed")

		hub.Advance(time.Second)
		newer, _ := hub.machineCode(`{}`)
		old.joinAs(newer, "host", `,"any_name":true,"replace":true`).WantStatus(200).Want("enrollment.name", "web-2")
	})
}

func TestOnlyALaterCodeForAnotherAddressMovesAMachine(t *testing.T) {
	const ifMoved = `,"replace":true,"if_moved":true`
	hub := newHub(t)
	nextCode := func() string {
		hub.Advance(time.Second)
		code, _ := hub.machineCode(`{}`)
		return code
	}
	machine := hub.machine(nextCode(), "web")
	forFirstAddress := nextCode()
	machine.joinAs(forFirstAddress, "web", ifMoved).WantStatus(200).Want("already_joined", "true")

	address := runNATS(t, new(server.Options)).ClientURL()
	hub.moveTo(federation.Fabric{URL: address})
	forNewAddress := nextCode()
	machine.joinAs(forNewAddress, "web", ifMoved).WantStatus(200).Want("address", address).Want("state", "synced")

	// The first of these is later than the machine's enrollment, and yet earlier than its last join.
	for _, code := range []string{forFirstAddress, forNewAddress} {
		machine.joinAs(code, "web", ifMoved).WantStatus(200).Want("already_joined", "true").Want("address", address)
	}
}

func TestARestoreKeepsUnlimitedCodesAndRevocationsAndVoidsLimitedCodes(t *testing.T) {
	eachWayToRestore(t, func(t *testing.T, save func(node) (putBack func())) {
		hub := newHub(t)
		unlimited, _ := hub.machineCode(`{}`)
		limited, _ := hub.machineCode(`{"uses":1}`)
		leaked, id := hub.machineCode(`{}`)
		witness := hub.machine(unlimited, "witness")
		putBack := save(hub)
		lost, removed := hub.machine(limited, "lost"), hub.machine(unlimited, "removed")
		hub.Do("POST projects/p/machines/removed/remove", `{}`)
		hub.Do("POST projects/p/machine-codes/"+id+"/revoke", `{}`)
		witness.sync().WantStatus(200)
		putBack()
		lost.Do("POST projects/p/issues", `{"title":"written while the hub was away"}`)
		hub.Start()
		witness.sync().WantStatus(200)

		lost.awaitNotEnrolled()
		const again = `,"any_name":true,"replace":true`
		lost.joinAs(limited, "host", again).Refused(403, "forbidden", "voided")
		lost.joinAs(leaked, "host", again).Refused(403, "forbidden", "was revoked")
		removed.joinAs(unlimited, "host", again).Refused(403, "forbidden", "was removed")
		lost.joinAs(unlimited, "host", again).WantStatus(200).Want("enrollment.name", "lost").Want("pending", "0")
		if got := fmt.Sprint(hub.Get("projects/p/issues").Each("issues", "title")); !strings.Contains(got, "was away") {
			t.Errorf("the hub has the issues %s", got)
		}
		hub.verify()
	})
}

func TestAnEphemeralMachineIsRemovedWhenItStaysAwayAndMayReturn(t *testing.T) {
	hub := newHub(t)
	ephemeral, _ := hub.machineCode(`{"ephemeral_seconds":1}`)
	lasting, _ := hub.machineCode(`{}`)
	leaves, stays := hub.machine(ephemeral, "leaves"), hub.machine(ephemeral, "stays")
	hub.machine(lasting, "lasting").Stop()
	leaves.Stop()
	daemontest.Eventually(t, "it is removed", func() bool { return !slices.Contains(hub.machineNames(), "leaves") })

	leaves.Start()
	leaves.awaitNotEnrolled()
	leaves.joinAs(ephemeral, "host", `,"any_name":true,"replace":true`).Want("enrollment.name", "leaves")

	// Neither a step of the hub's clock nor a time in which it does not answer counts.
	hub.Advance(24 * time.Hour)
	hub.Do("POST projects/p/federation/disable", "")
	stays.Stop()
	time.Sleep(2500 * time.Millisecond)
	hub.Do("POST projects/p/federation/enable", "")
	if got := hub.machineNames(); !slices.Equal(got, []string{"lasting", "leaves", "stays"}) {
		t.Errorf("the hub lists %v", got)
	}
	hub.verify()
}

func TestTriggerThatNoMachineHadIsSkippedWhenOneJoins(t *testing.T) {
	hub := newHub(t)
	code, _ := hub.machineCode(`{}`)
	job := hub.Job("p", `{"runner":{"placement":"each"},`+daemontest.Job[1:])
	path := "projects/p/cron/jobs/" + job.Text("job.uid")
	hub.Do("POST "+path+"/trigger", `{"id":"early"}`)
	hub.machine(code, "first")
	hub.Do("POST "+path+"/trigger", `{"id":"for-the-first"}`)
	hub.machine(code, "second")
	if keys := hub.Get(path+"/skips").Each("skips", "key"); !slices.Equal(keys, []string{"manual:early"}) {
		t.Errorf("these were skipped: %q", keys)
	}
}

func TestTokenOfASubtreeIsNotToldWhyASyncFails(t *testing.T) {
	hub := newHub(t)
	issue := hub.Issue("p", "root")
	spoke := hub.spoke(`{"name":"edge"}`)
	const request = `{"actor":"a","role":"read","issue":"p#%s","expires_in_seconds":3600}`
	secret := spoke.Do("POST tokens", request, issue).Text("plaintext")
	hub.Stop()
	spoke.Try("POST projects/p/federation/sync", "")
	if spoke.Get("status").Raw("sync_errors.p") == "" {
		t.Error("the owner is not told")
	}
	if told := spoke.As(secret).Get("status").Raw("sync_errors"); told != "" {
		t.Errorf("the token is told %s", told)
	}
	if told := spoke.As(secret).Get("status").Raw("hubs"); told != "" {
		t.Errorf("the token is told of the hubs %s", told)
	}
}
