package client_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/katacron/katacron/internal/cli/membertest"
	"github.com/katacron/katacron/internal/daemon"
	"github.com/katacron/katacron/internal/daemon/daemontest"
	"github.com/katacron/katacron/proto"
	"github.com/katacron/katacron/proto/client"
)

// cluster is two members of one hub, and a client of both.
type cluster struct {
	*daemontest.Daemon
	ctx           context.Context
	first, second *membertest.Member
	client        *client.Client
	demo          client.Project
}

func newCluster(t *testing.T) *cluster {
	c := &cluster{Daemon: start(t)}
	ctx, cancel := context.WithTimeout(t.Context(), daemontest.Patience)
	t.Cleanup(cancel)
	c.ctx = ctx
	c.first, c.second = membertest.New(t, c.URL), membertest.New(t, c.URL)
	c.client = connect(t, c.first.URL+","+c.second.URL, c.Token)
	c.demo = c.client.Project("demo")
	return c
}

// settle has the client make a request, and returns the member that it chose and then the other.
func (c *cluster) settle() (used, spare *membertest.Member) {
	must(c.client.Whoami(c.ctx))
	if c.first.Count("/whoami") > 0 {
		return c.first, c.second
	}
	return c.second, c.first
}

func (c *cluster) write() error {
	_, err := c.demo.CreateIssue(c.ctx, proto.CreateIssueRequest{Title: "t"}, "")
	return err
}

func (c *cluster) wantIssues(t *testing.T, want int) {
	t.Helper()
	if got := strings.Count(c.Get("projects/demo/issues").Raw("issues"), `"title"`); got != want {
		t.Errorf("the hub has %d issues, want %d", got, want)
	}
}

// No client of this test makes a request.
func TestNewChecksEveryAddressOfAList(t *testing.T) {
	t.Parallel()
	for list, want := range map[string]proto.Code{
		" https://a.invalid , https://b.invalid/,":     "",
		"https://a.invalid,,https://a.invalid":         "",
		"https://a.invalid,http://b.invalid":           proto.CodeForbidden,
		"https://a.invalid,b.invalid:7477":             proto.CodeValidation,
		"https://a.invalid https://b.invalid":          proto.CodeValidation,
		"https://a.invalid,https://me:hunter2@invalid": proto.CodeValidation,
		"https://me:1,hunter2@a.invalid":               proto.CodeValidation,
		" , ":                                          proto.CodeValidation,
	} {
		_, err := client.New(client.Options{URL: list})
		if codeOf(err) != want || err != nil && strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q: got %v, want the code %q", list, err, want)
		}
	}
}

func TestOneAddressGetsNoExtraRequest(t *testing.T) {
	c := newCluster(t)
	demo := connect(t, c.first.URL+", "+c.first.URL+"/,", c.Token).Project("demo")
	must(demo.Inbox(c.ctx, "worker", client.InboxOptions{WaitSeconds: 2}))
	c.first.Set(membertest.Leaderless)
	if _, err := demo.Get(c.ctx); !proto.WasNotTaken(err) {
		t.Errorf("got %v", err)
	}
	if got := c.first.Count(""); got != 2 {
		t.Errorf("two calls made %d requests", got)
	}
}

func TestClientKeepsToTheMemberThatWorks(t *testing.T) {
	c := newCluster(t)
	used, spare := c.settle()
	used.Set(membertest.Deposed)
	must(0, c.write())
	used.Set(membertest.Live)
	for range 5 {
		must(0, c.write())
	}
	if used.Count("POST") != 1 || spare.Count("POST") != 6 {
		t.Errorf("the members got %d and %d writes", used.Count("POST"), spare.Count("POST"))
	}
	c.wantIssues(t, 6)
}

func TestFirstWriteAvoidsAMemberThatCannotTakeIt(t *testing.T) {
	for name, fail := range map[string]func(*membertest.Member){
		"dead":       (*membertest.Member).Kill,
		"frozen":     func(m *membertest.Member) { m.Set(membertest.Frozen) },
		"leaderless": func(m *membertest.Member) { m.Set(membertest.Leaderless) },
	} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t)
			fail(c.first)
			var writers sync.WaitGroup
			for range 20 {
				writers.Go(func() {
					if err := c.write(); err != nil {
						t.Error(err)
					}
				})
			}
			writers.Wait()
			c.wantIssues(t, 20)
			link := must(c.client.ConsoleLink(c.ctx, proto.ActorRequest{}))
			if !strings.HasPrefix(link.URL, c.second.URL+"/") {
				t.Errorf("the console's link is %s", link.URL)
			}
			if got := c.first.Count("/api/"); got != 0 && name == "frozen" {
				t.Errorf("it got %d requests", got)
			}
		})
	}
}

func TestWriteThatFindsNoConnectionGoesToAnotherMember(t *testing.T) {
	c := newCluster(t)
	used, _ := c.settle()
	c.client.Close()
	used.Kill()
	must(0, c.write())
	c.wantIssues(t, 1)
}

func TestUntrustedMemberIsPassedOverAndNamedIfItIsTheLast(t *testing.T) {
	c := newCluster(t)
	untrusted := httptest.NewUnstartedServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		t.Error("it got a request")
	}))
	untrusted.Config.ErrorLog = log.New(io.Discard, "", 0)
	untrusted.StartTLS()
	defer untrusted.Close()
	list := untrusted.URL + "," + c.first.URL
	must(connect(t, list, c.Token).Status(c.ctx))

	c.first.Kill()
	_, err := connect(t, list, c.Token).CreateProject(c.ctx, proto.ProjectRequest{Name: "p"})
	namesBoth := strings.Contains(err.Error(), untrusted.URL) && strings.Contains(err.Error(), c.first.URL)
	if !proto.WasNotTaken(err) || !namesBoth || !strings.Contains(proto.AsError(err).Hint, "KATA_CA_FILE") {
		t.Errorf("got %+v", proto.AsError(err))
	}
}

var lostAnswers = map[string]membertest.State{
	"closed":      membertest.LosesAnswers,
	"cut short":   membertest.CutsAnswers,
	"leader lost": membertest.LosesLeader,
	"frozen":      membertest.Frozen,
}

func TestWriteThatMayHaveArrivedIsNotSentAgain(t *testing.T) {
	for name, state := range lostAnswers {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t)
			used, spare := c.settle()
			used.Set(state)
			if err := c.write(); codeOf(err) != proto.CodeUnavailable || proto.WasNotTaken(err) {
				t.Errorf("got %v", err)
			}
			if used.Count("POST") != 1 || spare.Count("POST") != 0 {
				t.Errorf("the members got %d and %d writes", used.Count("POST"), spare.Count("POST"))
			}
			used.Set(membertest.Frozen)
			must(0, c.write())
		})
	}
}

func TestRefusalDoesNotHideThatAWriteMayHaveArrivedElsewhere(t *testing.T) {
	c := newCluster(t)
	used, spare := c.settle()
	used.Set(membertest.Deposed)
	spare.Set(membertest.LosesAnswers)
	if err := c.write(); codeOf(err) != proto.CodeUnavailable || proto.WasNotTaken(err) {
		t.Errorf("got %v", err)
	}
	c.wantIssues(t, 1)
}

func TestReadIsSentAgainAfterALostAnswer(t *testing.T) {
	for name, state := range lostAnswers {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t)
			used, _ := c.settle()
			used.Set(state)
			if got, err := c.demo.Get(c.ctx); err != nil || got.Project.Name != "demo" {
				t.Errorf("got %+v, %v", got, err)
			}
		})
	}
}

func TestHubsOwnRefusalIsNotTakenToAnotherMember(t *testing.T) {
	c := newCluster(t)
	_, spare := c.settle()
	if _, err := c.client.Project("absent").Get(c.ctx); codeOf(err) != proto.CodeNotFound || spare.Count("/api/") > 0 {
		t.Errorf("got %v, and the other member got %d requests", err, spare.Count("/api/"))
	}
}

func TestDaemonThatHasLeftTheClusterIsPassedOver(t *testing.T) {
	c := newCluster(t)
	stranger := daemontest.New(t, daemon.Config{})
	const writer = `{"actor":"ci","role":"write"}`
	c.client = connect(t, stranger.URL+","+c.second.URL, c.Do("POST tokens", writer).Text("plaintext"))
	c.demo = c.client.Project("demo")
	if err := c.write(); err != nil {
		t.Fatal(err)
	}
	c.wantIssues(t, 1)

	unknown := stranger.Do("POST tokens", writer).Text("plaintext")
	c.first.Kill()
	_, err := connect(t, c.first.URL+","+c.URL+","+c.second.URL, unknown).Whoami(c.ctx)
	if codeOf(err) != proto.CodeTokenInvalid {
		t.Errorf("a token that two members refuse gets %v", err)
	}
	c.second.Kill()
	_, err = c.client.Whoami(c.ctx)
	if codeOf(err) != proto.CodeUnavailable || !strings.Contains(err.Error(), stranger.URL+" says that") {
		t.Errorf("while the members are away, a good token gets %v", err)
	}
}

func TestClusterWithoutAMajorityGivesAMembersReason(t *testing.T) {
	c := newCluster(t)
	dead := membertest.New(t, c.URL)
	dead.Kill()
	c.first.Set(membertest.Frozen)
	c.second.Set(membertest.Leaderless)
	list := strings.Join([]string{c.first.URL, c.second.URL, dead.URL}, ",")
	_, err := connect(t, list, c.Token).CreateProject(c.ctx, proto.ProjectRequest{Name: "p"})
	if !proto.WasNotTaken(err) || err.Error() != membertest.NoLeader {
		t.Errorf("got %v", err)
	}
}

func TestMembersThatHoldARequestAreNotAllWaitedFor(t *testing.T) {
	t.Parallel()
	var asked atomic.Int64
	var list string
	for range 5 {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path != "/healthz" {
				asked.Add(1)
				time.Sleep(3100 * time.Millisecond)
			}
			const refusal = `{"error":{"code":"unavailable","message":"no leader","data":{"not_taken":true}}}`
			http.Error(w, refusal, http.StatusServiceUnavailable)
		}))
		defer server.Close()
		list += server.URL + ","
	}
	_, err := connect(t, list, "secret").Status(t.Context())
	if fmt.Sprint(err) != "no leader" || asked.Load() != 2 {
		t.Errorf("got %v after %d requests", err, asked.Load())
	}
}

func TestStreamGoesOnAtAnotherMemberWithNoGapAndNoRepeat(t *testing.T) {
	for name, fail := range map[string]func(*membertest.Member){
		"dead":   (*membertest.Member).Kill,
		"frozen": func(m *membertest.Member) { m.Set(membertest.Frozen) },
	} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t)
			used, _ := c.settle()
			var got, want []int64
			var errs []error
			for event, err := range c.demo.Stream(c.ctx, 0) {
				if err != nil {
					errs = append(errs, err)
					continue
				}
				got = append(got, event.ID)
				fail(used)
				c.Issue("demo", "during the outage")
			}
			if len(errs) != 1 || codeOf(errs[0]) != proto.CodeUnavailable {
				t.Fatalf("the stream ended with %v", errs)
			}
			direct := connect(t, c.URL, c.Token).Project("demo")
			for _, event := range must(direct.Events(c.ctx, client.EventsOptions{})).Events {
				want = append(want, event.ID)
			}
			for event, err := range c.demo.Stream(c.ctx, got[len(got)-1]) {
				if got = append(got, must(event, err).ID); len(got) == len(want) {
					break
				}
			}
			if !slices.Equal(got, want) || used.Count("/stream") != 1 {
				t.Errorf("got %v, want %v; the failed member got %d streams", got, want, used.Count("/stream"))
			}
		})
	}
}

func TestLongPollOutlastsTheWatchOnAMemberThatAnswers(t *testing.T) {
	c := newCluster(t)
	used, spare := c.settle()
	got := make(chan error)
	go func() {
		_, err := c.demo.Inbox(c.ctx, "worker", client.InboxOptions{WaitSeconds: 300})
		got <- err
	}()
	daemontest.Eventually(t, "the poll waits", func() bool { return used.Count("/inbox") > 0 })
	// Any answer to a probe shows that the member is alive, even a 503.
	used.Set(membertest.Leaderless)
	daemontest.Eventually(t, "it has been watched for a while", func() bool { return used.Count("/healthz") > 4 })

	ref := c.Issue("demo", "t")
	must(c.demo.Notify(c.ctx, ref, proto.NotifyRequest{To: "worker", Message: "wake"}))
	if err := <-got; err != nil || spare.Count("/inbox") > 0 {
		t.Errorf("got %v, and the other member got %d polls", err, spare.Count("/inbox"))
	}
	if used.Count("POST") > 0 {
		t.Error("a new request went to the member that says that it has no leader")
	}
}

func TestExportFromAFrozenMemberIsCutShort(t *testing.T) {
	t.Parallel()
	var frozen atomic.Bool
	handler := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/healthz" {
			w.Header().Set(proto.BackupHeader, "{}")
			fmt.Fprint(w, "the start")
			must(0, http.NewResponseController(w).Flush())
			frozen.Store(true)
		}
		if frozen.Load() {
			<-r.Context().Done()
		}
	})
	first, second := httptest.NewServer(handler), httptest.NewServer(handler)
	defer first.Close()
	defer second.Close()
	ctx, cancel := context.WithTimeout(t.Context(), daemontest.Patience)
	defer cancel()
	backup := must(connect(t, first.URL+","+second.URL, "secret").Export(ctx, client.ExportOptions{}))
	defer backup.Close()
	data, err := io.ReadAll(backup)
	if string(data) != "the start" || codeOf(err) != proto.CodeUnavailable || !strings.Contains(err.Error(), "silent") {
		t.Errorf("got %q, %v", data, err)
	}
}
