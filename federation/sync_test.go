package federation_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/katacron/katacron/internal/daemon/daemontest"
	"github.com/katacron/katacron/proto"
)

// writeMegabytes writes more than two NATS messages hold.
func (n node) writeMegabytes() {
	for range 9 {
		n.Do("POST projects/p/issues", `{"title":"large","body":%q}`, strings.Repeat(`"`, 125<<10))
	}
}

func TestJoinReturnsWithABaselineOfManyPages(t *testing.T) {
	hub := newHub(t)
	parent := hub.Issue("p", "parent")
	hub.Job("p", daemontest.NativeJob(parent))
	hub.Advance(1000 * time.Hour)
	hub.restart()
	hub.awaitChildren(parent, 1000)
	hub.writeMegabytes()

	spoke := hub.spoke(`{"name":"edge"}`)
	if got, want := spoke.events("content_hash"), hub.events("content_hash"); !slices.Equal(got, want) {
		t.Errorf("the spoke has %d events, want the hub's %d in their order", len(got), len(want))
	}
	hub.converge(spoke)
}

func TestSpokeIsSentNothingButItsProject(t *testing.T) {
	hub := newHub(t)
	hub.Do("POST projects", `{"name":"confidential"}`)
	hub.Do("POST tokens", `{"actor":"confidential","role":"read","project":"p"}`)
	hub.invite(`{"name":"confidential"}`)
	spoke := hub.spoke(`{"name":"edge"}`)
	hub.Issue("confidential", "confidential")
	spoke.Do("POST projects", `{"name":"personal"}`)
	spoke.Do("POST tokens", `{"actor":"personal","role":"read","project":"p"}`)
	spoke.sync().WantStatus(200)
	onSpoke, onHub := spoke.Get("export").Body, hub.Get("export").Body
	if strings.Contains(onSpoke, "confidential") || strings.Contains(onHub, "personal") {
		t.Error("another project's event, or a private one, has crossed")
	}
}

func TestBaselineHoldsWhatWasMovedOrMergedIn(t *testing.T) {
	hub := newHub(t)
	hub.Do("POST projects", `{"name":"merged"}`)
	hub.Do("POST projects", `{"name":"stays"}`)
	job := hub.Job("merged", daemontest.NativeJob(hub.Issue("merged", "parent")))
	moved := hub.Issue("stays", "moved")
	hub.Do("POST projects/stays/issues/"+moved+"/comments", `{"body":"before the move"}`)
	hub.Do("POST projects/stays/issues/"+moved+"/actions/move", `{"project":"merged"}`)
	hub.Do("POST projects/merged/merge", `{"target":"p"}`)

	spoke := hub.spoke(`{"name":"edge"}`)
	spoke.Get("projects/p/issues/"+moved).Want("comments.0.body", "before the move")
	spoke.Do("PUT projects/p/cron/runs/"+daemontest.UID(), daemontest.Observation(job))
	hub.converge(spoke)
}

func TestOfflineWorkIsPushedLaterAsItWasWritten(t *testing.T) {
	hub := newHub(t)
	job := hub.Job("p", daemontest.Job)
	spoke := hub.spoke(`{"name":"edge"}`)
	hub.Stop()
	written := spoke.Do("PUT projects/p/cron/runs/"+daemontest.UID(), daemontest.Observation(job))
	spoke.writeMegabytes()
	spoke.restart()
	spoke.Try("POST projects/p/federation/sync", "").Refused(503, "unavailable", "hub")
	spoke.status().Want("state", "offline").Want("pending", "10")

	hub.Start()
	daemontest.Eventually(t, "the spoke has pushed by itself", func() bool {
		return spoke.status().Text("state") == "synced"
	})
	feed := hub.Get("projects/p/events").Want("events.2.origin_instance_uid", spoke.Get("status").Text("instance_uid"))
	fields := []string{"uid", "content_hash", "actor", "created_at", "hlc_physical_ms", "hlc_counter", "payload"}
	for _, field := range fields {
		feed.Want("events.2."+field, written.Text("events.0."+field))
	}
	hub.converge(spoke)
}

// The slow poll comes later than Eventually gives up, so only a wake-up passes this.
func TestWriteReachesEveryReplicaWithoutASync(t *testing.T) {
	hub := newHub(t)
	all := []node{hub, hub.spoke(`{"name":"a"}`), hub.spoke(`{"name":"b"}`)}
	for _, writer := range slices.Concat(all, all) {
		route := "GET projects/p/issues/" + writer.Issue("p", "news")
		for _, reader := range all {
			daemontest.Eventually(t, "the issue arrives", func() bool { return reader.Try(route, "").Status == 200 })
		}
	}
}

func TestOptionNumbersKeepTheirSpelling(t *testing.T) {
	const options = `{"big":12345678901234567890123,"exp":1E+400,"price":1.10,"zero":-0}`
	hub := newHub(t)
	jobs := []daemontest.Reply{hub.Job("p", daemontest.JobWithOptions(options))}
	a, b := hub.spoke(`{"name":"a","grant":"write"}`), hub.spoke(`{"name":"b"}`)
	jobs = append(jobs, a.Job("p", daemontest.JobWithOptions(options)))
	hub.converge(a, b)
	for _, job := range jobs {
		for _, n := range []node{hub, a, b} {
			n.Get("projects/p/cron/jobs/"+job.Text("job.uid")).Want("job.definition.options", options)
		}
	}
}

func TestConcurrentEditsGoToTheHighestClockAndALaterEditBeatsIt(t *testing.T) {
	hub := newHub(t)
	path := "projects/p/cron/jobs/" + hub.Job("p", daemontest.Job).Text("job.uid")
	rename := func(n node, name string) {
		current := n.Get(path).Text("job.definition_event_uid")
		n.Do("PUT "+path, `{"name":%q,"expected_event_uid":%q,"definition":%s}`, name, current, daemontest.Job)
	}
	fast, slow := hub.spoke(`{"name":"fast","grant":"write"}`), hub.spoke(`{"name":"slow","grant":"write"}`)
	fast.Advance(72 * time.Hour)
	hub.Stop()
	rename(fast, "fast")
	rename(slow, "slow")
	hub.Start()
	hub.converge(fast, slow)
	hub.Get(path).Want("job.name", "fast")

	rename(slow, "informed")
	hub.converge(fast, slow)
	hub.Get(path).Want("job.name", "informed")
}

func TestSpokeWithOwnRunsIsSentNoOthers(t *testing.T) {
	hub := newHub(t)
	job := hub.Job("p", daemontest.Job)
	observe := func(n node, actor string) string {
		body := daemontest.Observation(job, `"actor":"`+actor+`"`)
		return n.Do("PUT projects/p/cron/runs/"+daemontest.UID(), body).Text("run.uid")
	}
	observe(hub, "edge2")
	want := []string{observe(hub, "edge")}
	own, all := hub.spoke(`{"name":"edge","runs":"own"}`), hub.spoke(`{"name":"all"}`)
	want = append(want, observe(own, "edge"))
	observe(all, "all")
	all.sync() // so that the last event is one that both are sent
	const lookalike = `{"title":"looks like a run","metadata":{"k":{"a":1,"type":"cron.run.observed","uid":%q}}}`
	hub.Do("POST projects/p/issues", lookalike, daemontest.UID())
	own.sync()
	hub.converge(all)
	cursor := all.status().Text("pull_cursor")
	observe(hub, "edge2")
	own.sync().Want("pull_cursor", cursor)

	got := own.Get("projects/p/cron/runs").Each("runs", "uid")
	if !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want))) {
		t.Errorf("the spoke holds the runs %v, want %v", got, want)
	}
	for _, part := range []string{"projects.0.state_digest", "projects.0.run_digests.edge"} {
		own.verify().Want(part, hub.verify().Text(part))
	}
}

func TestRunIdentityConflictReplacesNothing(t *testing.T) {
	hub := newHub(t)
	job, path := hub.Job("p", daemontest.Job), "projects/p/cron/runs/"+daemontest.UID()
	spoke := hub.spoke(`{"name":"edge"}`)
	spoke.Advance(time.Hour) // its version would win by the clock
	hub.Stop()
	spoke.Do("PUT "+path, daemontest.Observation(job, `"occurrence_key":"second"`))
	spoke.Stop()
	hub.Start()
	hub.Do("PUT "+path, daemontest.Observation(job, `"actor":"edge"`, `"occurrence_key":"first"`))
	first := hub.Get(path).Text("run")
	later := hub.Issue("p", "later")

	spoke.Start()
	spoke.sync().Want("state", "synced").Want("pending", "0").Want("quarantined", "1")
	spoke.Get("projects/p/federation/quarantine").Want("events.0.reason.code", "cron_conflict")
	hub.Get(path).Want("run", first)
	spoke.Get(path).Want("run.occurrence_key", "first")
	hub.converge(spoke)
	spoke.Get("projects/p/issues/" + later)
}

func TestSpokeNeverDelivers(t *testing.T) {
	hub := newHub(t)
	parent := hub.Issue("p", "parent")
	job := hub.Job("p", daemontest.NativeJob(parent)).Text("job.uid")
	spoke := hub.spoke(`{"name":"edge","grant":"write"}`)
	spoke.Advance(5 * time.Hour)
	spoke.restart()
	spoke.Get("projects/p/cron/jobs/"+job+"/status").Want("delivering", "false").Want("holds.0.reason", "not_owner")
	hub.converge(spoke)
	if children := spoke.children(parent); len(children) > 0 {
		t.Errorf("the spoke made %v", children)
	}
}

func TestFeatureGapAtJoinMovesNothingAndSparesTheCode(t *testing.T) {
	for _, side := range []string{"spoke", "hub"} {
		t.Run(side, func(t *testing.T) {
			hub, spoke := newHub(t), newNode(t)
			// What the history once used stays required.
			job := hub.Job("p", daemontest.NativeJob(hub.Issue("p", "parent")))
			path := "projects/p/cron/jobs/" + job.Text("job.uid")
			hub.Do("DELETE "+path, `{"expected_event_uid":%q}`, job.Text("job.definition_event_uid"))
			code, old := hub.invite(`{"name":"edge"}`), map[string]node{"spoke": spoke, "hub": hub}[side]
			old.restart(proto.FeatureCron)

			spoke.join(code).Refused(409, "unsupported_event_features", "the "+side).
				Want("error.data.missing", `["cron_notify_children_v1"]`)
			spoke.verify().Want("events", "0")
			hub.status().Want("spokes.0.state", "invited")

			old.restart()
			spoke.join(code).WantStatus(200)
			hub.converge(spoke)
		})
	}
}

func TestFeatureGapInMidStreamMovesNoEventOrCursor(t *testing.T) {
	for _, side := range []string{"spoke", "hub"} {
		t.Run(side, func(t *testing.T) {
			hub := newHub(t)
			spoke := hub.spoke(`{"name":"edge","grant":"write"}`)
			old := map[string]node{"spoke": spoke, "hub": hub}[side]
			old.restart(proto.FeatureExtended)
			before := spoke.sync().WantStatus(200)

			// Each side writes alone, first what the other could read.
			for _, turn := range [][2]node{{spoke, hub}, {hub, spoke}} {
				turn[0].Stop()
				turn[1].Stop()
				turn[0].Start()
				if turn[0].Issue("p", "harmless"); turn[0] != old {
					turn[0].Job("p", daemontest.Job)
				}
			}
			spoke.Start()
			spoke.sync().Refused(409, "unsupported_event_features", "the "+side).
				Want("error.data.missing", `["cron_v1"]`)
			spoke.status().Want("state", "refused").
				Want("push_cursor", before.Text("push_cursor")).
				Want("pull_cursor", before.Text("pull_cursor"))
			for _, n := range []node{hub, spoke} {
				if issues := n.Get("projects/p/issues").Each("issues", "author"); len(issues) != 1 {
					t.Errorf("a side holds issues by %v, want its own alone", issues)
				}
			}

			old.restart()
			hub.converge(spoke)
		})
	}
}
