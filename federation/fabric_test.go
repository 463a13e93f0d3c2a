package federation_test

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nkeys"

	"github.com/katacron/katacron/federation"
	"github.com/katacron/katacron/internal/daemon"
	"github.com/katacron/katacron/internal/daemon/daemontest"
	"github.com/katacron/katacron/internal/daemon/home"
	"github.com/katacron/katacron/proto"
)

// given takes the result of a call that only sets a test up.
func given[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func runNATS(t *testing.T, opts *server.Options) *server.Server {
	t.Helper()
	opts.Host, opts.Port, opts.NoSigs, opts.NoLog = "127.0.0.1", server.RANDOM_PORT, true, true
	opts.AuthTimeout, opts.TLSTimeout = daemontest.Patience.Seconds(), daemontest.Patience.Seconds()
	srv := given(server.NewServer(opts))
	srv.Start()
	t.Cleanup(func() { srv.Shutdown(); srv.WaitForShutdown() })
	if !srv.ReadyForConnections(daemontest.Patience) {
		t.Fatal("the NATS server did not start")
	}
	return srv
}

func runCluster(t *testing.T) (nodes []*server.Server) {
	t.Helper()
	var routes []*url.URL
	for i := range 3 {
		srv := runNATS(t, &server.Options{
			ServerName: fmt.Sprint("n", i), NoSystemAccount: true, Routes: slices.Clone(routes),
			Cluster: server.ClusterOpts{Name: "fabric", Host: "127.0.0.1", Port: server.RANDOM_PORT, PoolSize: -1},
		})
		nodes = append(nodes, srv)
		routes = append(routes, &url.URL{Scheme: "nats-route", Host: srv.ClusterAddr().String()})
	}
	daemontest.Eventually(t, "the cluster has formed", func() bool {
		return !slices.ContainsFunc(nodes, func(srv *server.Server) bool { return srv.NumRemotes() < 2 })
	})
	return nodes
}

func nodeOn(t *testing.T, fabric federation.Fabric) node {
	t.Helper()
	return node{daemontest.New(t, daemon.Config{NATS: fabric}), t}
}

func (n node) moveTo(fabric federation.Fabric) {
	n.t.Helper()
	n.Stop()
	n.Config.NATS = fabric
	n.Start()
}

// joinOverFabric allows for the moment that a hub's subscriptions take to cross a cluster.
func (n node) joinOverFabric(hub node, project, name string) {
	n.t.Helper()
	code := hub.Do("POST projects/"+project+"/federation/invites", `{"name":%q}`, name).Text("code")
	var r daemontest.Reply
	daemontest.Eventually(n.t, "the hub answers", func() bool { r = n.join(code); return r.Status != 503 })
	r.WantStatus(200)
}

// doorway is a client's way to one NATS node. It lets in a set number of
// connections, and can lose all replies to one that has sent over 40 KiB.
type doorway struct {
	url    string
	places atomic.Int64
	lossy  atomic.Bool
	// deafened counts the connections that have lost a reply.
	deafened atomic.Int64
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

func newDoorway(t *testing.T, srv *server.Server) *doorway {
	listener, target := given(net.Listen("tcp", "127.0.0.1:0")), srv.Addr().String()
	d := &doorway{url: "nats://" + listener.Addr().String()}
	var tasks sync.WaitGroup
	t.Cleanup(func() { listener.Close(); tasks.Wait() })
	tasks.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			tasks.Go(func() { d.carry(client, target) })
		}
	})
	return d
}

func (d *doorway) carry(client net.Conn, target string) {
	defer client.Close()
	if d.places.Add(-1) < 0 {
		return
	}
	upstream, err := net.Dial("tcp", target)
	if err != nil {
		return
	}
	var sent atomic.Int64
	lost := false
	go func() {
		defer upstream.Close()
		_, _ = io.Copy(writerFunc(func(p []byte) (int, error) {
			sent.Add(int64(len(p)))
			return upstream.Write(p)
		}), client)
	}()
	_, _ = io.Copy(writerFunc(func(p []byte) (int, error) {
		if d.lossy.Load() && sent.Load() > 40<<10 {
			if !lost {
				lost = true
				d.deafened.Add(1)
			}
			return len(p), nil
		}
		return client.Write(p)
	}), upstream)
}

func TestClusterOfTwoHubsLosesANodeDuringAPush(t *testing.T) {
	t.Parallel()
	cluster := runCluster(t)
	var doors []*doorway
	var urls []string
	for _, srv := range cluster {
		door := newDoorway(t, srv)
		doors, urls = append(doors, door), append(urls, door.url)
	}
	admit := func(places ...int64) {
		for i, door := range doors {
			door.places.Store(places[i])
		}
	}
	const plenty = 1 << 20
	admit(plenty, plenty, plenty)
	both := nodeOn(t, federation.Fabric{URL: strings.Join(urls, ",")})

	// The hub of p is on the node that will fail, and learns of the others from
	// it. The hub of q is on another, which its second spoke has from the join code.
	projects := []string{"p", "q"}
	hubs := map[string]node{}
	readers := map[string]node{"p": nodeOn(t, federation.Fabric{URL: cluster[2].ClientURL()}), "q": newNode(t)}
	for i, project := range projects {
		hubs[project] = nodeOn(t, federation.Fabric{URL: cluster[i].ClientURL()})
		hubs[project].Do("POST projects", `{"name":%q}`, project)
		both.joinOverFabric(hubs[project], project, "both")
		readers[project].joinOverFabric(hubs[project], project, "reader")
	}
	created := func(n node, project string) []string {
		return n.Get("projects/"+project+"/events?limit=1000").Each("events", "uid")[1:]
	}

	// Several batches for each hub.
	const events = 80
	admit(0, 0, 0)
	both.restart()
	written := map[string][]string{}
	for _, project := range projects {
		for range events {
			body := strings.Repeat(`"`, 500)
			r := both.Do("POST projects/"+project+"/issues", `{"title":"large","body":%q}`, body)
			written[project] = append(written[project], r.Text("event.uid"))
		}
	}
	both.Stop()
	admit(2, 0, 0)
	doors[0].lossy.Store(true)
	both.Start()

	// Each hub has committed a batch that the spoke has not heard of.
	daemontest.Eventually(t, "a reply of each hub is lost", func() bool { return doors[0].deafened.Load() == 2 })
	for _, project := range projects {
		daemontest.Eventually(t, "the hub is ahead of what it has acknowledged", func() bool {
			pending := given(strconv.Atoi(both.Get("projects/" + project + "/federation").Text("pending")))
			return pending < events && len(created(hubs[project], project)) > events-pending
		})
	}
	cluster[0].Shutdown()
	cluster[0].WaitForShutdown()
	admit(plenty, plenty, plenty)

	for _, project := range projects {
		hub, status := hubs[project], "projects/"+project+"/federation"
		daemontest.Eventually(t, "the push ends by itself", func() bool {
			return both.Get(status).Text("state") == "synced"
		})
		after := hub.Do("POST projects/"+project+"/issues", `{"title":"after"}`)
		written[project] = append(written[project], after.Text("event.uid"))
		lastIssue := after.Text("event.issue_uid")
		last := "GET projects/" + project + "/issues/" + lastIssue
		digest := hub.verify().Text("projects.0.digest")
		for _, n := range []node{hub, both, readers[project]} {
			daemontest.Eventually(t, "a wake-up crosses what is left", func() bool {
				return n.Try(last, "").Status == 200
			})
			if got := created(n, project); !slices.Equal(got, written[project]) {
				t.Errorf("%s holds %v, want %v", project, got, written[project])
			}
			digests := n.verify().Each("projects", "digest")
			if !slices.Contains(digests, digest) || n != both && len(digests) != 1 {
				t.Errorf("%s: the digests are %v, and the hub's is %s", project, digests, digest)
			}
			n.Get(status).Want("quarantined", "0")
		}
		hub.Get(status).Want("state", "serving")
	}
}

func secretFile(t *testing.T, data []byte) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(path, data, 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func loopbackTLS(t *testing.T) (config *tls.Config, caFile string) {
	key := ed25519.NewKeyFromSeed([]byte(rand.Text() + rand.Text())[:ed25519.SeedSize])
	template := &x509.Certificate{
		IPAddresses:           []net.IP{net.IPv4(127, 0, 0, 1)},
		NotAfter:              time.Now().Add(time.Hour),
		IsCA:                  true,
		BasicConstraintsValid: true,
	}
	der := given(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key))
	return &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: key}}},
		secretFile(t, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))
}

func (n node) subjects(role string) (subjects proto.Subjects) {
	n.t.Helper()
	err := json.Unmarshal([]byte(n.Get("federation/permissions").Raw(role)), &subjects)
	// NATS takes an empty list to allow everything.
	if err != nil || len(subjects.Publish) == 0 || len(subjects.Subscribe) == 0 {
		n.t.Fatalf("the %s's subjects are %v: %v", role, subjects, err)
	}
	return subjects
}

const natsPassword = "open-sesame"

func limitedUser(name string, subjects proto.Subjects) *server.User {
	return &server.User{Username: name, Password: natsPassword, Permissions: &server.Permissions{
		Publish:   &server.SubjectPermission{Allow: subjects.Publish},
		Subscribe: &server.SubjectPermission{Allow: subjects.Subscribe},
	}}
}

// useEverySubject joins, pushes, is woken and takes a lease.
func useEverySubject(hub, spoke node, code string) {
	hub.t.Helper()
	spoke.Do("POST federation/join", `{"code":%q}`, code)
	spoke.Do("POST projects/p/issues/"+spoke.Issue("p", "up")+"/lease", `{}`)
	route := "GET projects/p/issues/" + hub.Issue("p", "down")
	daemontest.Eventually(hub.t, "the spoke is woken", func() bool { return spoke.Try(route, "").Status == 200 })
	hub.converge(spoke)
}

func TestFabricWithTLSAndThePrintedPermissions(t *testing.T) {
	hub, spoke := newHub(t), newNode(t)
	config, ca := loopbackTLS(t)
	users := []*server.User{limitedUser("hub", hub.subjects("hub")), limitedUser("spoke", spoke.subjects("spoke"))}
	srv := runNATS(t, &server.Options{TLSConfig: config, Users: users})
	as := func(user, password string) federation.Fabric {
		return federation.Fabric{URL: fmt.Sprintf("tls://%s:%s@%s", user, password, srv.Addr()), CAFile: ca}
	}
	discreet := func(texts ...string) {
		t.Helper()
		for _, text := range texts {
			if strings.Contains(text, natsPassword) {
				t.Errorf("the password shows in %s", text)
			}
		}
	}
	hub.moveTo(as("hub", natsPassword))
	invite := hub.Do("POST projects/p/federation/invites", `{"name":"edge"}`).
		Want("address", "tls://"+srv.Addr().String())
	code := invite.Text("code")
	discreet(invite.Body, string(given(base64.RawURLEncoding.DecodeString(strings.TrimPrefix(code, "kata1_")))))

	spoke.moveTo(federation.Fabric{URL: as("spoke", natsPassword).URL})
	discreet(spoke.join(code).Refused(503, "unavailable", "certificate").Body)
	spoke.moveTo(as("spoke", natsPassword+"!"))
	discreet(spoke.join(code).Refused(403, "forbidden", "credentials").Body)
	spoke.moveTo(as("spoke", natsPassword))
	useEverySubject(hub, spoke, code)
	hub.status().Want("state", "serving").Want("spokes.0.connected", "true")
	discreet(hub.status().Body, spoke.status().Body, hub.Get("export").Body, spoke.Get("export").Body)

	// A hub that NATS turns away, or lets in without its subjects, says so.
	for _, c := range []struct{ user, password, state, cause string }{
		{"hub", natsPassword + "!", "offline", "authorization"},
		{"spoke", natsPassword, "refused", "permissions"},
	} {
		hub.moveTo(as(c.user, c.password))
		daemontest.Eventually(t, "the hub's status tells of "+c.cause, func() bool {
			r := hub.status()
			discreet(r.Body)
			return r.Text("state") == c.state && strings.Contains(strings.ToLower(r.Raw("last_error")), c.cause)
		})
	}
	srv.Shutdown()
	refusal := spoke.Try("POST projects/p/federation/sync", "").Refused(503, "unavailable")
	discreet(refusal.Body, spoke.status().Body, hub.status().Body)
}

func TestFabricURLThatWouldShowItsSecretIsRefused(t *testing.T) {
	t.Parallel()
	secrets := []string{"user:open,sesame", "user:open%sesame", "user:4711/sesame", "sesame#1", "sesame?1"}
	for _, secret := range secrets {
		fabric := federation.Fabric{URL: "nats://" + secret + "@127.0.0.1:1"}
		_, stop, err := daemontest.Launch(daemon.Config{Home: home.Dir(t.TempDir()), NATS: fabric})
		if err == nil {
			t.Errorf("%s was taken: %v", secret, stop())
		} else if !strings.Contains(err.Error(), "--nats-url") || strings.Contains(err.Error(), "sesame") {
			t.Errorf("%s: got %v", secret, err)
		}
	}
}

func TestFabricWithCredentialsFiles(t *testing.T) {
	hub, spoke := newHub(t), newNode(t)
	operator, account := given(nkeys.CreateOperator()), given(nkeys.CreateAccount())
	accounts, accountID := new(server.MemAccResolver), given(account.PublicKey())
	if err := accounts.Store(accountID, given(jwt.NewAccountClaims(accountID).Encode(operator))); err != nil {
		t.Fatal(err)
	}
	srv := runNATS(t, &server.Options{TrustedKeys: []string{given(operator.PublicKey())}, AccountResolver: accounts})
	credentials := func(subjects proto.Subjects) string {
		user := given(nkeys.CreateUser())
		claims := jwt.NewUserClaims(given(user.PublicKey()))
		claims.Pub.Allow, claims.Sub.Allow = subjects.Publish, subjects.Subscribe
		return secretFile(t, given(jwt.FormatUserConfig(given(claims.Encode(account)), given(user.Seed()))))
	}
	hub.moveTo(federation.Fabric{URL: srv.ClientURL(), CredentialsFile: credentials(hub.subjects("hub"))})
	code := hub.invite(`{"name":"edge"}`)
	spoke.join(code).Refused(403, "forbidden", "credentials")
	spoke.moveTo(federation.Fabric{CredentialsFile: credentials(spoke.subjects("spoke"))})
	useEverySubject(hub, spoke, code)
}

func TestHubThatNATSRefusesAlertsUntilItIsLetIn(t *testing.T) {
	hub := newHub(t)
	srv := runNATS(t, &server.Options{Username: "hub", Password: "another"})
	hub.moveTo(federation.Fabric{URL: fmt.Sprintf("nats://hub:%s@%s", natsPassword, srv.Addr())})
	hub.invite(`{"name":"edge"}`)
	var alerts string
	daemontest.Eventually(t, "the hub says so", func() bool {
		hub.Advance(20 * time.Second)
		hub.Issue("p", "Work that wakes the daemon")
		alerts = hub.Get("alerts").Body
		return strings.Contains(alerts, "This hub cannot serve its spokes")
	})
	if !strings.Contains(alerts, "Authorization Violation") || strings.Contains(alerts, natsPassword) {
		t.Errorf("got %s", alerts)
	}
	mended := &server.Options{Host: "127.0.0.1", Port: server.RANDOM_PORT, NoSigs: true, NoLog: true}
	mended.Username, mended.Password = "hub", natsPassword
	mended.AuthTimeout, mended.TLSTimeout = daemontest.Patience.Seconds(), daemontest.Patience.Seconds()
	if err := srv.ReloadOptions(mended); err != nil {
		t.Fatal(err)
	}
	daemontest.Eventually(t, "the alert ends", func() bool {
		hub.Advance(20 * time.Second)
		hub.Issue("p", "Work that wakes the daemon")
		return !strings.Contains(hub.Get("alerts").Body, "This hub cannot serve its spokes")
	})
}
