package federation_test

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/katacron/katacron/federation"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/daemon"
	"github.com/katacron/katacron/internal/daemon/auth"
	"github.com/katacron/katacron/internal/daemon/daemontest"
	"github.com/katacron/katacron/internal/daemon/home"
	"github.com/katacron/katacron/proto"
)

// snapshot returns a function that stops the daemon and puts its files back as they are now, each in its own place.
// As after a disk's rollback, the home cannot tell.
func (n node) snapshot() (rollBack func()) {
	n.Stop()
	defer n.Start()
	dir, files := n.Config.Home, map[string][]byte{}
	for _, file := range given(os.ReadDir(string(dir))) {
		if !file.IsDir() {
			files[file.Name()] = given(os.ReadFile(dir.Path(file.Name())))
		}
	}
	return func() {
		n.Stop()
		for _, file := range given(os.ReadDir(string(dir))) {
			var err error
			if data, kept := files[file.Name()]; kept {
				err = os.WriteFile(dir.Path(file.Name()), data, 0o600)
			} else {
				err = os.RemoveAll(dir.Path(file.Name()))
			}
			if err != nil {
				n.t.Fatal(err)
			}
		}
	}
}

// restoredElsewhere starts a daemon from a backup, in a new home.
func restoredElsewhere(t *testing.T, backup string, cfg daemon.Config) node {
	t.Helper()
	cfg.Home = home.Dir(t.TempDir())
	given(cfg.Home.Restore(t.Context(), strings.NewReader(backup), home.RestoreOptions{}))
	return node{daemontest.New(t, cfg), t}
}

func (n node) awaitStatus(path, value string) {
	n.t.Helper()
	daemontest.Eventually(n.t, path+" is "+value, func() bool { return n.Get("status").Raw(path) == value })
}

func TestARolledBackHubRecoversAtTheFirstSpokesContact(t *testing.T) {
	hub := newHub(t)
	job := hub.Job("p", daemontest.Job)
	token := hub.Do("POST tokens", `{"actor":"ci","role":"admin"}`)
	first, second := hub.spoke(`{"name":"first"}`), hub.spoke(`{"name":"second"}`)
	rollBack := hub.snapshot()
	hub.Do("DELETE tokens/"+token.Text("token.id"), "")
	hub.converge(first, second)
	first.Stop()
	second.Stop()
	rollBack()
	hub.Start()
	hub.As(token.Text("plaintext")).Get("projects")

	first.Start()
	hub.awaitStatus("recovering.waiting_for", `["second"]`)
	hub.Get("status").Want("recovering.cause", "copy")
	daemontest.Eventually(t, "an alert says that the token has worked", func() bool {
		return strings.Contains(hub.Get("alerts").Body, "token "+token.Text("token.id")+" of ci")
	})
	hub.As(token.Text("plaintext")).Try("GET projects", "").Refused(403, "token_invalid")
	hub.claim(job, "1").Want("results.0.verdict", "recovering")
	first.claim(job, "1").Refused(503, "unavailable", "recovering")
	second.Start()
	hub.awaitStatus("recovering", "")
	hub.claim(job, "1").Want("results.0.verdict", "fenced")
}

func TestACopyOfAWholeHomeIsARestore(t *testing.T) {
	hub := newHub(t)
	hub.spoke(`{"name":"edge"}`).Stop()
	hub.Stop()
	if !strings.Contains(string(given(os.ReadFile(hub.Config.Home.Path("kata.mark")))), `"born":1`) {
		t.Skip("this file system does not say when a file was created")
	}
	copied := t.TempDir()
	if err := os.CopyFS(copied, os.DirFS(string(hub.Config.Home))); err != nil {
		t.Fatal(err)
	}
	hub.Config.Home = home.Dir(copied)
	hub.Start()
	hub.Get("status").Want("recovering.cause", "copy")
}

func TestMoreRevocationsThanFitAMessageAreHandedBack(t *testing.T) {
	hub := newHub(t)
	spoke := hub.spoke(`{"name":"edge"}`)
	ids := hub.manyTokens(1100)
	rollBack := hub.snapshot()
	hub.revokeTokens(ids)
	hub.converge(spoke)
	rollBack()
	hub.Start()
	hub.converge(spoke)
	if live := slices.Index(hub.Get("tokens").Each("tokens", "revoked_at"), ""); live >= 0 {
		t.Errorf("token %d is live again", live)
	}
}

// whileStopped runs a command on the daemon's database, which is far quicker than a request for each event.
func (n node) whileStopped(command func(*fold.Tx) error) {
	n.t.Helper()
	n.Stop()
	defer n.Start()
	update := func(store *fold.Store) error { return store.Update(n.t.Context(), command) }
	if err := n.Config.Home.WithStore(n.t.Context(), update); err != nil {
		n.t.Fatal(err)
	}
}

func (n node) manyTokens(count int) (ids []proto.UID) {
	n.whileStopped(func(tx *fold.Tx) error {
		for range count {
			draft := proto.Token{Actor: "ci", Role: proto.RoleRead}
			ids = append(ids, given(auth.Create(tx, auth.Caller{Owner: true}, "owner", draft)).Token.ID)
		}
		return nil
	})
	return ids
}

func (n node) revokeTokens(ids []proto.UID) {
	n.whileStopped(func(tx *fold.Tx) error {
		for _, id := range ids {
			given(auth.Revoke(tx, auth.Caller{Owner: true}, "owner", id))
		}
		return nil
	})
}

func TestARevocationEndsTheSpokesLocksAndARejoinDoesNot(t *testing.T) {
	hub := newHub(t)
	job, spoke := hub.Job("p", daemontest.Job), hub.spoke(`{"name":"edge"}`)
	lease := "projects/p/issues/" + hub.Issue("p", "leased")
	hub.converge(spoke)
	spoke.claim(job, "1").Want("results.0.verdict", "done")
	spoke.Do("POST "+lease+"/lease", `{}`)
	spoke.Do("POST federation/join", `{"code":%q,"replace":true}`, hub.invite(`{"name":"edge"}`))
	hub.claim(job, "2").Want("results.0.verdict", "busy")
	hub.Try("PATCH "+lease, `{"title":"edited"}`).Refused(409, "leased")

	hub.Do("POST projects/p/federation/spokes/edge/revoke", `{}`)
	hub.claim(job, "2").Want("results.0.verdict", "done")
	hub.Do("PATCH "+lease, `{"title":"edited"}`)
}

func TestARestoreOfOneProjectStopsTheOldHubInThatAlone(t *testing.T) {
	t.Parallel()
	fabric := federation.Fabric{URL: runNATS(t, new(server.Options)).ClientURL()}
	old := nodeOn(t, fabric)
	for _, project := range []string{"p", "stays"} {
		old.Do("POST projects", `{"name":%q}`, project)
		old.Do("POST projects/"+project+"/federation/invites", `{"name":"edge"}`)
	}
	restoredElsewhere(t, old.Get("projects/p/export?with_keys=true").Body, daemon.Config{NATS: fabric})
	old.awaitStatus("replaced.0.project", `"p"`)
	old.Try("POST projects/p/issues", `{"title":"lost"}`).Refused(503, "unavailable", "took over")
	old.Issue("stays", "kept")
}

func TestASpokeTellsTheOldHubWhereHubsMayNotAskEachOther(t *testing.T) {
	old, spoke := newHub(t), newNode(t)
	allowed := old.subjects("hub")
	isBetweenHubs := func(subject string) bool { return strings.Contains(subject, ".hubs.") }
	allowed.Publish = slices.DeleteFunc(allowed.Publish, isBetweenHubs)
	allowed.Subscribe = slices.DeleteFunc(allowed.Subscribe, isBetweenHubs)
	users := []*server.User{limitedUser("hub", allowed), limitedUser("spoke", spoke.subjects("spoke"))}
	srv := runNATS(t, &server.Options{Users: users})
	as := func(user string) federation.Fabric {
		return federation.Fabric{URL: fmt.Sprintf("nats://%s:%s@%s", user, natsPassword, srv.Addr())}
	}
	old.moveTo(as("hub"))
	spoke.moveTo(as("spoke"))
	useEverySubject(old, spoke, old.invite(`{"name":"edge"}`))
	old.status().Want("state", "serving")

	restored := restoredElsewhere(t, old.Get("export?with_keys=true").Body, daemon.Config{NATS: as("hub")})
	old.awaitStatus("replaced.0.project", `"p"`)
	restored.Issue("p", "after the restore")
	restored.converge(spoke)
}

// hubAndSpokeOnFabric starts a NATS server, a hub of the project "p" on it, and that project's spoke "edge".
func hubAndSpokeOnFabric(t *testing.T) (fabric federation.Fabric, hub, spoke node) {
	t.Helper()
	fabric = federation.Fabric{URL: runNATS(t, new(server.Options)).ClientURL()}
	hub, spoke = nodeOn(t, fabric), nodeOn(t, fabric)
	hub.Do("POST projects", `{"name":"p"}`)
	spoke.joinOverFabric(hub, "p", "edge")
	return fabric, hub, spoke
}

func TestALaterRestoreWinsThoughTheEarlierHadAClockAhead(t *testing.T) {
	t.Parallel()
	fabric, first, spoke := hubAndSpokeOnFabric(t)
	backup := first.Get("export?with_keys=true").Body
	first.Stop()
	given(first.Config.Home.Restore(t.Context(), strings.NewReader(backup), home.RestoreOptions{Force: true}))
	first.Advance(365 * 24 * time.Hour)
	first.Start()
	first.converge(spoke)

	second := restoredElsewhere(t, backup, daemon.Config{NATS: fabric})
	first.awaitStatus("replaced.0.project", `"p"`)
	second.converge(spoke)
}

func TestARevocationOutlastsARestoreThatKnewNoSuchToken(t *testing.T) {
	t.Parallel()
	fabric, hub, spoke := hubAndSpokeOnFabric(t)
	before := hub.Get("export?with_keys=true").Body
	token := hub.Do("POST tokens", `{"actor":"ci","role":"admin"}`)
	with := hub.Get("export?with_keys=true").Body
	hub.Do("DELETE tokens/"+token.Text("token.id"), "")
	hub.converge(spoke)
	for _, backup := range []string{before, with} {
		hub.Stop()
		hub = restoredElsewhere(t, backup, daemon.Config{NATS: fabric})
		hub.converge(spoke)
	}
	hub.As(token.Text("plaintext")).Try("GET projects", "").Refused(403, "token_invalid", "revoked")
}

func TestARestoreEndsTheLeasesOfARevokedSpokeAndNoOthers(t *testing.T) {
	for name, wait := range map[string]time.Duration{"in time": time.Minute, "late": time.Nanosecond} {
		t.Run(name, func(t *testing.T) {
			hub := newHub(t)
			passedOn, takenLater := "projects/p/issues/"+hub.Issue("p", "a"), "projects/p/issues/"+hub.Issue("p", "b")
			healthy, dismissed := hub.spoke(`{"name":"healthy"}`), hub.spoke(`{"name":"dismissed"}`)
			dismissed.Do("POST "+passedOn+"/lease", `{}`)
			putBack := hub.export()
			dismissed.Do("POST "+takenLater+"/lease", `{}`)
			dismissed.Do("POST "+passedOn+"/lease", `{"release":true}`)
			healthy.Do("POST "+passedOn+"/lease", `{}`)
			healthy.Stop()
			hub.Do("POST projects/p/federation/spokes/dismissed/revoke", `{}`)
			putBack()
			hub.Config.RecoveryWait = wait
			hub.Start()
			healthy.Start()
			hub.converge(healthy)
			hub.Try("PATCH "+passedOn, `{"title":"edited"}`).Refused(409, "leased", "healthy")
			hub.Do("PATCH "+takenLater, `{"title":"edited"}`)
		})
	}
}
