package cluster

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/tracker"
	"github.com/katacron/katacron/proto"
)

// These tests give members a hub of their own making, so that it can be slow, fail or hang.

type idleHub struct{}

func (idleHub) TryServe(http.ResponseWriter, *http.Request) bool { return false }
func (idleHub) BrokerAddress() string                            { return "" }
func (idleHub) TakeSpooled(context.Context, []byte) error        { return nil }

// trio is three members. Its beforeServing, if set, runs whenever one of them starts its hub.
type trio struct {
	*testing.T
	members       []*Member
	beforeServing atomic.Pointer[func(context.Context, *Term) error]
}

func (c *trio) must(err error) {
	c.Helper()
	if err != nil {
		c.Fatal(err)
	}
}

func (c *trio) lead(ctx context.Context, t *Term) error {
	if before := c.beforeServing.Load(); before != nil {
		if err := (*before)(ctx, t); err != nil {
			return err
		}
	}
	t.Serve(idleHub{})
	<-ctx.Done()
	return nil
}

func newTrio(t *testing.T) *trio {
	t.Parallel()
	c := &trio{T: t}
	for _, name := range []string{"one", "two", "three"} {
		db := openDatabase(t)
		port, err := Listen(t.Context(), "127.0.0.1:0", "")
		c.must(err)
		t.Cleanup(port.Close)
		db.Mark, _, err = db.Home.NoticeCopy(t.Context(), db.Store())
		c.must(err)
		opts := Options{
			Database: db, Port: port, Logger: hclog.NewNullLogger(), Name: name, Lead: c.lead,
			FederationSecret: db.Home.FederationSecret,
			Settings:         func() Settings { return nil },
			Trouble:          func() string { return "" },
		}
		if len(c.members) == 0 {
			c.must(Found(db.Home, name, 0))
		} else {
			invite, err := c.members[0].Invite(t.Context())
			c.must(errors.Join(err, Join(t.Context(), &opts, invite.Code)))
		}
		m, err := Start(opts)
		c.must(err)
		t.Cleanup(func() { c.must(m.Close()) })
		c.members = append(c.members, m)
	}
	c.await("all three vote", func() bool { return len(c.members[0].voters()) == 3 })
	return c
}

func (c *trio) await(what string, done func() bool) {
	c.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(pollEvery) {
		if time.Now().After(deadline) {
			c.Fatalf("gave up waiting until %s", what)
		}
	}
}

// awaitTerm returns that of the first of some members to serve.
func (c *trio) awaitTerm(among ...*Member) (t *Term) {
	c.Helper()
	c.await("a hub serves", func() bool {
		return slices.ContainsFunc(among, func(m *Member) bool { t, _ = m.serving(); return t != nil })
	})
	return t
}

func createProject(ctx context.Context, t *Term, name string, onCommit func()) error {
	return t.Store.Update(ctx, func(tx *fold.Tx) error {
		tx.OnCommit(onCommit)
		_, err := tracker.CreateProject(tx, "ops", name)
		return err
	})
}

func TestHubThatIsSlowToStartIsGivenItsTime(t *testing.T) {
	c := newTrio(t)
	c.beforeServing.Store(new(func(ctx context.Context, _ *Term) error {
		pause(ctx, silentAfter+time.Second, nil)
		return ctx.Err()
	}))
	c.awaitTerm(c.members[0]).handOver(c.members[1].id)
	c.awaitTerm(c.members[1:]...)
}

func TestMemberThatCannotRunTheHubHandsOverAndSaysWhy(t *testing.T) {
	c := newTrio(t)
	c.beforeServing.Store(new(func(_ context.Context, t *Term) error {
		if t.member == c.members[1] {
			return errors.New("a file is missing")
		}
		return nil
	}))
	c.awaitTerm(c.members[0]).handOver(c.members[1].id)
	c.await("the leader knows the cause", func() bool {
		const want = "it could not run the hub when it was elected: a file is missing"
		return c.members[2].Status(t.Context()).Members[1].Problem == want
	})
}

func TestLeaderWhoseDiskHangsIsReplaced(t *testing.T) {
	c := newTrio(t)
	first, diskIsBack := c.awaitTerm(c.members[0]), make(chan struct{})
	answered := make(chan error)
	go func() { answered <- createProject(context.Background(), first, "hung", func() { <-diskIsBack }) }()
	defer func() {
		close(diskIsBack)
		c.must(<-answered)
	}()
	c.must(createProject(t.Context(), c.awaitTerm(c.members[1:]...), "after", func() {}))
}

func TestStoreOfAnEarlierTermWritesNothing(t *testing.T) {
	c := newTrio(t)
	old := c.awaitTerm(c.members[0])
	old.handOver(c.members[1].id)
	next := c.awaitTerm(c.members[1])
	c.must(createProject(t.Context(), next, "a", func() {}))
	next.handOver(c.members[0].id)
	c.awaitTerm(c.members[0])
	if err := createProject(t.Context(), old, "b", func() { t.Error("it was committed") }); !proto.WasNotTaken(err) {
		t.Errorf("got %v", err)
	}
}

func TestPortServesNoStrangerAndNoImpostor(t *testing.T) {
	c := newTrio(t)
	leader := peer{c.members[0].id, c.members[0].opts.Port.Advertise}
	other := identity{ID: c.members[1].id, Authority: [32]byte{1}}
	certificate, err := other.certificate()
	c.must(err)
	stranger := &network{ctx: t.Context(), name: "stranger", authority: c.members[0].network.authority}
	impostor := *stranger
	impostor.certificates = append(impostor.certificates, certificate)
	for name, over := range map[string]*http.Transport{
		"no certificate":           newCallTransport(stranger, forCalls),
		"another cluster's":        newCallTransport(&impostor, forCalls),
		"the connection of a join": newCallTransport(stranger, forJoin),
	} {
		if _, err := call[int64](t.Context(), over, leader, commitPath, struct{}{}); err == nil {
			t.Errorf("a call with %s was answered", name)
		}
	}
	own := c.members[1].calls
	_, err = call[int64](t.Context(), own, leader, commitPath, struct{}{})
	c.must(err)
	replaced := peer{proto.NewUID(time.Now()), leader.Address}
	if _, err := call[int64](t.Context(), own, replaced, commitPath, struct{}{}); !errors.Is(err, errOtherMember) {
		t.Errorf("a call to another ID at the leader's address gave %v", err)
	}
}
