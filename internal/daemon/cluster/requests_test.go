package cluster_test

import (
	"bufio"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/katacron/katacron/internal/daemon"
	"github.com/katacron/katacron/internal/daemon/daemontest"
	"github.com/katacron/katacron/internal/runner/outbox"
	"github.com/katacron/katacron/proto"
)

func TestAnyMemberAnswers(t *testing.T) {
	one := newHub(t, daemon.Config{})
	one.Issue("demo", "from before")
	token := one.Do("POST tokens", `{"actor":"ci","role":"admin"}`)
	all := one.grow(t)
	two, three := all[1], all[2]

	t.Run("a client sees its own writes", func(t *testing.T) {
		for i := range 30 {
			uid := all[i%3].As(token.Text("plaintext")).Issue("demo", "t")
			all[(i+1)%3].In(t).Get("projects/demo/issues/" + uid)
		}
	})
	t.Run("an owner token works on its own member alone", func(t *testing.T) {
		for _, m := range all {
			m.In(t).Get("whoami").Want("owner", "true")
			for _, other := range all.without(m) {
				other.In(t).As(m.Token).Try("GET whoami", "").Refused(403, "token_invalid")
				other.In(t).As(m.Token).Try("POST verify", "").Refused(403, "token_invalid")
			}
			m.In(t).As("").With("X-Kata-Owner", "1").With("X-Kata-Forwarded", "http").
				Try("GET whoami", "").Refused(401, "auth_required")
		}
	})
	t.Run("a large body is passed on", func(t *testing.T) {
		body := strings.Repeat("x", 200<<10)
		uid := two.In(t).Do("POST projects/demo/issues", `{"title":"large","body":%q}`, body).Text("issue.uid")
		three.In(t).Get("projects/demo/issues/"+uid).Want("issue.body", body)
		two.In(t).Try("POST projects/demo/issues", `{"body":%q}`, strings.Repeat("x", 8<<20)).Refused(413, "too_large")
	})
	t.Run("a merge reaches every member", func(t *testing.T) {
		two.In(t).Do("POST projects", `{"name":"other"}`)
		two.Issue("other", "merged")
		three.In(t).Do("POST projects/other/merge", `{"target":"demo"}`)
	})
	t.Run("only the leader counts what the hub has", func(t *testing.T) {
		for _, m := range all {
			leads, alerts := m.metric("kata_cluster_leader"), m.metric(`kata_monitor_alerts{project="demo"}`)
			if (leads == 1) != (m == one) || (alerts == 0) != (m == one) || m.metric("kata_cluster_has_leader") != 1 {
				t.Errorf("%s has kata_cluster_leader %v, and kata_monitor_alerts %v", m.name, leads, alerts)
			}
		}
	})
	t.Run("a follower's spool is drained", func(t *testing.T) {
		job := two.Job("demo", daemontest.Job)
		record := &outbox.Record{UID: proto.NewUID(time.Now()), Job: job.Text("job.uid"), Executor: "box"}
		record.Evidence.Status = proto.RunSucceeded
		record.Evidence.Summary.Version = 1
		if err := outbox.In(string(two.Config.Home)).Add(record); err != nil {
			t.Fatal(err)
		}
		daemontest.Eventually(t, "the hub has the run", func() bool {
			return one.Try("GET projects/demo/cron/runs/"+record.UID.String(), "").Status == 200
		})
	})
	t.Run("a revoked token works nowhere", func(t *testing.T) {
		two.In(t).Do("DELETE tokens/"+token.Text("token.id"), "")
		for _, m := range all {
			for _, route := range []string{"GET projects", "POST projects/demo/issues", "GET /metrics", "GET cluster"} {
				m.In(t).As(token.Text("plaintext")).Try(route, "").Refused(403, "token_invalid", "revoked")
			}
		}
	})
	all.wantSame(t)
}

func TestMemberThatIsCutOffRefusesAndSaysWhy(t *testing.T) {
	one := newHub(t, daemon.Config{})
	token := one.Do("POST tokens", `{"actor":"ci","role":"admin"}`)
	all := one.grow(t)
	all.cutOff(one)

	// The leader has yet to notice. It must acknowledge nothing, and show nothing of what it has tried.
	one.Try("POST projects/demo/issues", `{"title":"lost"}`).Refused(503, "unavailable")
	next := all.without(one).awaitLeader(t)
	next.Issue("demo", "kept")
	next.Do("DELETE tokens/"+token.Text("token.id"), "")

	var refusals sync.WaitGroup
	for _, route := range []string{"POST projects/demo/issues", "GET projects/demo/issues", "GET /metrics"} {
		refusals.Go(func() {
			one.As(token.Text("plaintext")).Try(route, "").
				Refused(503, "unavailable", "no answer from two and three").Want("error.data.not_taken", "true")
		})
	}
	refusals.Wait()
	one.Try("GET /healthz", "").WantStatus(503)
	if behind := one.Do("POST verify", "").Want("member", "one").Text("behind"); !strings.Contains(behind, "cut off") {
		t.Errorf("its verification does not say that it is behind, but %q", behind)
	}
	one.join("any").Refused(409, "conflict", "joined a cluster already")
	if own := one.status(t); !strings.Contains(own.Problem, "cut off") || all.leaderAmong(own.Members) != nil {
		t.Errorf("its owner is told %+v", own)
	}

	all.heal()
	all.awaitHealthy(t)
	one.wantTitles(t, "kept")
	all.wantSame(t)
}

func TestLeaderThatCannotBeDialledHandsOver(t *testing.T) {
	all := newHub(t, daemon.Config{}).grow(t)
	all[0].gate.shut("two", "three")
	all[1:].awaitLeader(t).Issue("demo", "taken")
}

func TestStoppingALeaderFailsNoWrite(t *testing.T) {
	all := newHub(t, daemon.Config{}).grow(t)
	var titles []string
	var writers sync.WaitGroup
	for i, m := range slices.Concat(all[1:], all[1:]) {
		for n := range 40 {
			titles = append(titles, fmt.Sprint(i, "-", n))
		}
		writers.Go(func() {
			for n := range 40 {
				m.Try("POST projects/demo/issues", `{"title":"%d-%d"}`, i, n).WantStatus(200)
				if i == 0 && n == 5 {
					writers.Go(all[0].Stop)
				}
			}
		})
	}
	writers.Wait()
	if got := all[1].Get("projects/demo/issues?limit=0").Each("issues", "title"); len(got) != len(titles) {
		t.Errorf("has %d issues, want %d", len(got), len(titles))
	}
}

// idsFrom reads a member's stream after an event, up to and with the one that holds a text, or to the stream's end.
func idsFrom(t *testing.T, m *member, after, until string, meanwhile func()) (ids []string) {
	t.Helper()
	res, err := m.HTTP.Do(m.With("Last-Event-ID", after).Request("GET projects/demo/events/stream", nil))
	if err != nil || res.StatusCode != http.StatusOK {
		t.Fatal(res, err)
	}
	defer res.Body.Close()
	meanwhile()
	for lines := bufio.NewScanner(res.Body); lines.Scan() && !strings.Contains(lines.Text(), until); {
		if id, found := strings.CutPrefix(lines.Text(), "id: "); found {
			ids = append(ids, id)
		}
	}
	return ids
}

func TestStreamResumesOnAnotherMember(t *testing.T) {
	all := newHub(t, daemon.Config{}).grow(t)
	ids := idsFrom(t, all[1], "0", "the last", func() {
		all[2].Issue("demo", "before")
		all[2].Do("POST cluster/transfer", `{"to":"Three"}`).Want("members.2.leader", "true")
		all[0].Issue("demo", "between")
	})
	ids = append(ids, idsFrom(t, all[0], ids[len(ids)-1], "the last", func() { all[1].Issue("demo", "the last") })...)
	if want := all[2].Get("projects/demo/events").Each("events", "id"); !slices.Equal(ids, want) {
		t.Errorf("the streams gave %v, and the log has %v", ids, want)
	}
}
