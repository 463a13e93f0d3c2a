package cluster_test

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/katacron/katacron/eventlog"
	"github.com/katacron/katacron/internal/daemon"
	"github.com/katacron/katacron/internal/daemon/cluster"
	"github.com/katacron/katacron/internal/daemon/daemontest"
	"github.com/katacron/katacron/internal/daemon/home"
	"github.com/katacron/katacron/proto"
)

func TestJoinIsRefusedWithItsCause(t *testing.T) {
	one := newHub(t, daemon.Config{})
	expiring := one.Do("POST tokens", `{"actor":"ci","role":"admin","expires_in_seconds":600}`).Text("plaintext")
	one.As(expiring).Try("POST cluster/invites", "").Refused(403, "forbidden", "expires")
	if one.Config.Home.IsMember() {
		t.Fatal("a refused invite has founded a cluster")
	}
	code := one.invite()
	one.join(code).Refused(409, "conflict", "already")
	daemontest.New(t, daemon.Config{}).Try("POST cluster/join", `{"code":%q}`, code).Refused(409, "conflict", "port")

	occupied := newMember(t, "occupied", daemon.Config{})
	occupied.Do("POST projects", `{"name":"own"}`)
	occupied.join(code).Refused(409, "conflict", "data of its own")
	newMember(t, "ONE", daemon.Config{}).join(code).Refused(409, "conflict", "already has a member named")
	newMember(t, "zoned", daemon.Config{Timezone: "Asia/Tokyo"}).join(code).Refused(400, "validation", "--timezone")
	old := newMember(t, "old", daemon.Config{Features: proto.SupportedFeatures()[:1]})
	old.join(code).Refused(409, "unsupported_event_features")
	old.Do("POST projects", `{"name":"still-lone"}`)

	two := newMember(t, "two", daemon.Config{})
	two.join(code[:len(code)-9]).Refused(400, "validation", "not a whole")
	two.join(code[:40] + "\r\n  " + code[40:]).WantStatus(200)
	members{one, two}.awaitHealthy(t)
	three := newMember(t, "three", daemon.Config{})
	three.join(code).Refused(403, "forbidden", "has been used")
	late := two.invite()
	one.Advance(time.Hour)
	three.join(late).Refused(403, "forbidden", "expired")
}

func TestMembersAreRemovedAndReplaced(t *testing.T) {
	all := newHub(t, daemon.Config{}).grow(t)
	one, two, three := all[0], all[1], all[2]
	one.Issue("demo", "kept")
	three.Stop()
	daemontest.Eventually(t, "the leader misses it", func() bool { return !one.status(t).Members[2].Healthy })
	two.Try("DELETE cluster/members/two", "").Refused(409, "conflict", "no majority", "three")
	two.Try("DELETE cluster/members/four", "").Refused(404, "not_found")
	two.Try("POST cluster/transfer", `{"to":"three"}`).Refused(409, "conflict", "down")

	// Its disk is lost, and it comes back at the same address.
	three.Config.Home = home.Dir(t.TempDir())
	three.Start()
	three.Try("GET /healthz", "").WantStatus(503)
	three.As(one.Do("POST tokens", `{"actor":"ci","role":"read"}`).Text("plaintext")).Try("GET projects", "").
		Refused(503, "unavailable", "yet to join").Want("error.data.not_taken", "true")
	three.join(two.invite()).WantStatus(200)
	all.awaitHealthy(t)

	if left := two.Do("DELETE cluster/members/one", ""); !slices.Contains(left.Each("members", "leader"), "true") {
		t.Errorf("a leader that is removed answers %s", left.Body)
	}
	rest := members{two, three}
	rest.awaitHealthy(t).wantTitles(t, "kept")
	one.Try("POST projects/demo/issues", `{"title":"t"}`).Refused(503, "unavailable", "removed")
	one.Stop()
	one.Config.ClusterListen, one.Config.ClusterAdvertise, one.Config.ClusterName = "", "", ""
	wantNoStart(t, one.Config, "has been removed")

	// The last member can be a lone daemon again, and no other can.
	two.Stop()
	two.Config.ClusterListen, two.Config.ClusterAdvertise, two.Config.ClusterName = "", "", ""
	wantNoStart(t, two.Config, "needs --cluster-listen")
	two.Config.ClusterListen, two.Config.ClusterAdvertise = two.gate.to, two.gate.Addr().String()
	two.Start()
	rest.awaitHealthy(t)
	three.Do("DELETE cluster/members/two", "")
	members{three}.awaitHealthy(t)
	three.Try("DELETE cluster/members/three", "").Refused(409, "conflict", "only voter")
	three.Stop()
	three.Config.ClusterListen, three.Config.ClusterAdvertise, three.Config.ClusterName = "", "", ""
	three.Start()
	three.Get("cluster").Want("members", "[]")
	three.Issue("demo", "alone")
	three.wantTitles(t, "kept", "alone")
}

func wantNoStart(t *testing.T, cfg daemon.Config, why string) {
	t.Helper()
	_, stop, err := daemontest.Launch(cfg)
	if err == nil {
		err = stop()
	}
	if err == nil || !strings.Contains(err.Error(), why) {
		t.Errorf("its start gave %v, want a refusal with %q", err, why)
	}
}

func TestMemberTakesANewAddress(t *testing.T) {
	all := newHub(t, daemon.Config{}).grow(t)
	moved := all[0]
	moved.Stop()
	moved.gate = newGate(t)
	moved.Config.ClusterListen, moved.Config.ClusterAdvertise = moved.gate.to, moved.gate.Addr().String()
	moved.Start()
	all.awaitHealthy(t)
	all[1].Do("POST cluster/transfer", `{"to":"one"}`).Want("members.0.address", moved.Config.ClusterAdvertise)
	all[2].Issue("demo", "t")
}

func readFile(t *testing.T, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func writeFile(t *testing.T, path string, data []byte) {
	t.Helper()
	if err := os.WriteFile(path, data, 0o600); err != nil {
		t.Fatal(err)
	}
}

func TestRecoveryThatWasCutShortIsRunAgain(t *testing.T) {
	one := newHub(t, daemon.Config{})
	one.invite()
	one.Issue("demo", "kept")
	one.Stop()
	// It fails after it has changed the database, since it cannot replace the mark.
	h := one.Config.Home
	mark := h.Path("kata.mark")
	if err := errors.Join(os.Remove(mark), os.MkdirAll(filepath.Join(mark, "in the way"), 0o700)); err != nil {
		t.Fatal(err)
	}
	if _, err := cluster.Recover(t.Context(), h, false); err == nil {
		t.Fatal("it was not cut short")
	}
	if err := os.RemoveAll(mark); err != nil {
		t.Fatal(err)
	}
	wantNoStart(t, one.Config, "can no longer be a member")
	if again, err := cluster.Recover(t.Context(), h, false); err != nil || again.LogError != "" {
		t.Fatalf("%+v, %v", again, err)
	}
	one.Start()
	one.wantTitles(t, "kept")
}

func TestMemberWhoseFilesCannotBeTrustedDoesNotStart(t *testing.T) {
	one := newHub(t, daemon.Config{})
	one.invite()
	one.Stop()
	h := one.Config.Home
	oldDatabase := readFile(t, h.Path(home.DatabaseFile))
	entries := h.Path(filepath.Join(home.RaftDir, "entries.db"))
	oldEntries := readFile(t, entries)
	one.Start()
	one.Issue("demo", "later")
	one.Stop()

	latestEntries := readFile(t, entries)
	writeFile(t, entries, oldEntries)
	wantNoStart(t, one.Config, "its Raft log ends at commit")
	writeFile(t, entries, latestEntries)

	copied := one.Config
	copied.Home = home.Dir(filepath.Join(t.TempDir(), "copy"))
	if err := os.CopyFS(string(copied.Home), os.DirFS(string(h))); err != nil {
		t.Fatal(err)
	}
	writeFile(t, copied.Home.Path(home.DatabaseFile), oldDatabase)
	wantNoStart(t, copied, "put back from a copy")

	for _, name := range []string{home.MemberFile, home.KeyFile, filepath.Join(home.RaftDir, "votes.db")} {
		aside := filepath.Join(t.TempDir(), "aside")
		if err := os.Rename(h.Path(name), aside); err != nil {
			t.Fatal(err)
		}
		wantNoStart(t, one.Config, name)
		if err := os.Rename(aside, h.Path(name)); err != nil {
			t.Fatal(err)
		}
	}

	writeFile(t, h.Path(home.MemberFile), []byte("{"))
	if _, err := cluster.Recover(t.Context(), h, false); err == nil {
		t.Error("it was recovered, although it could not ask the others")
	}

	// The copy's Raft log has what its database lacks.
	if _, err := cluster.Recover(t.Context(), copied.Home, false); err != nil {
		t.Fatal(err)
	}
	one.Config.Home = copied.Home
	one.Start()
	one.wantTitles(t, "later")
}

func TestMembersAreUpgradedOneAtATimeWhenTheFoldChanges(t *testing.T) {
	all := newHub(t, daemon.Config{}).grow(t)
	for _, m := range all {
		m.Stop()
		daemontest.Tamper(t, m.Config.Home, func(tx *eventlog.Tx) {
			tx.Put(eventlog.Table{Name: "fold.identity"}, []byte("version"), []byte("earlier"))
			tx.Drop(eventlog.Table{Name: "fold.issues"})
		})
		all.without(m)[0].Issue("demo", "without "+m.name)
		m.Start()
		all.awaitHealthy(t)
	}
	all.wantSame(t)
	all[0].wantTitles(t, "without one", "without two", "without three")
}

func TestHubSupportsOnlyWhatEveryMemberDoes(t *testing.T) {
	all := newHub(t, daemon.Config{}).grow(t)
	for _, features := range []proto.Features{proto.SupportedFeatures()[:1], proto.SupportedFeatures()} {
		all[2].Stop()
		all[2].Config.Features = features
		all[2].Start()
		daemontest.Eventually(t, "the hub supports "+features.String(), func() bool {
			return all[0].Get("status").Header.Get(proto.FeaturesHeader) == features.String()
		})
	}
}

func TestLogIsCutAndAMemberThatItNoLongerReachesIsSentTheDatabase(t *testing.T) {
	if testing.Short() {
		t.Skip("it writes 70 MiB to each member")
	}
	all := newHub(t, daemon.Config{}).grow(t)
	one, three := all[0], all[2]
	three.Stop()
	// A leader keeps a longer log for a while after it has sent its database, so another must lead.
	all[1].Do("POST cluster/transfer", `{"to":"two"}`)
	inode := func() os.FileInfo { info, _ := os.Stat(three.Config.Home.Path(home.DatabaseFile)); return info }
	before, body := inode(), strings.Repeat("x", 240<<10)
	var writers sync.WaitGroup
	for range 10 {
		writers.Go(func() {
			for range 30 {
				all[1].Try("POST projects/demo/issues", `{"title":"t","body":%q}`, body).WantStatus(200)
			}
		})
	}
	writers.Wait()
	for _, m := range all[:2] {
		daemontest.Eventually(t, "the log is cut", func() bool { return m.metric("kata_cluster_log_bytes") < 32<<20 })
	}
	three.Start()
	all.awaitHealthy(t)
	if os.SameFile(before, inode()) {
		t.Error("it has caught up without a new database")
	}
	one.Issue("demo", "after")
	three.Stop()
	three.Start()
	all.awaitHealthy(t)
	all.wantSame(t)
}
