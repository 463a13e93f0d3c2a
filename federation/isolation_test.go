package federation

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/katacron/katacron/eventlog"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

const isolationPatience = 30 * time.Second

func waitUntil(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(isolationPatience); !done(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// tenancy is a hub with two projects, each of which has one spoke.
type tenancy struct {
	t         *testing.T
	hub       *Node
	own, next tenant
}

type tenant struct {
	*link
	owner    Command
	instance proto.UID
}

// newTenancy uses the embedded broker, or a server that lets anybody do anything.
func newTenancy(t *testing.T, embedded bool) *tenancy {
	t.Helper()
	t.Parallel()
	if embedded {
		return tenancyOn(t, Fabric{})
	}
	return tenancyOn(t, openFabric(t, new(server.Options)))
}

func openFabric(t *testing.T, options *server.Options) Fabric {
	t.Helper()
	options.Host, options.Port, options.NoSigs, options.NoLog = "127.0.0.1", server.RANDOM_PORT, true, true
	srv, err := server.NewServer(options)
	succeed(t, err)
	srv.Start()
	t.Cleanup(func() { srv.Shutdown(); srv.WaitForShutdown() })
	waitUntil(t, "NATS is ready", func() bool { return srv.ReadyForConnections(time.Second) })
	return Fabric{URL: srv.ClientURL()}
}

func tenancyOn(t *testing.T, fabric Fabric) *tenancy {
	t.Helper()
	log, err := eventlog.Open(filepath.Join(t.TempDir(), "hub.db"), eventlog.Options{})
	succeed(t, err)
	t.Cleanup(func() { succeed(t, log.Close()) })
	store, err := fold.Open(t.Context(), log, fold.Options{Now: time.Now})
	succeed(t, err)
	hub, err := Start(Options{Store: store, Secret: Secret{'h'}, Listen: "127.0.0.1:0", Fabric: fabric})
	succeed(t, err)
	t.Cleanup(hub.Close)
	y := &tenancy{t: t, hub: hub}
	y.own, y.next = y.enroll("own"), y.enroll("next")
	return y
}

func onEitherBroker(t *testing.T, test func(*testing.T, *tenancy)) {
	t.Parallel()
	for name, embedded := range map[string]bool{"embedded": true, "open": false} {
		t.Run(name, func(t *testing.T) { test(t, newTenancy(t, embedded)) })
	}
}

// enroll makes a project and a spoke of one name.
func (y *tenancy) enroll(name string) tenant {
	t, ctx := y.t, y.t.Context()
	owner := Command{
		Project:   proto.NewUID(time.Now()),
		Authorize: func(*fold.View) (string, error) { return "owner", nil },
	}
	succeed(t, y.hub.opts.Store.Update(ctx, func(tx *fold.Tx) error {
		payload := &proto.ProjectName{Name: name}
		return tx.Emit(fold.Draft{Project: owner.Project, Type: proto.ProjectCreated, Actor: "owner", Payload: payload})
	}))
	invite, err := y.hub.Invite(ctx, owner, proto.InviteRequest{Name: name})
	succeed(t, err)
	code, err := parseCode(invite.Code)
	succeed(t, err)
	l := y.hub.link(code.Hub, code.Enrollment)
	l.key, l.timeout = Secret{name[0]}.keys().signing, isolationPatience
	t.Cleanup(l.close)
	s := tenant{&l, owner, proto.NewUID(time.Now())}
	l.proof = code.proof(public(l.key))
	req := syncRequest(&l)
	req.Instance, req.Proof = s.instance, l.proof
	_, err = l.to(l.channel().join())(ctx, req)
	succeed(t, err)
	l.proof = nil
	return s
}

func (s tenant) ask(ctx context.Context, req *request) (*reply, error) {
	return s.to(s.channel().sync())(ctx, req)
}

// push returns a request of the spoke's that creates an issue in a project.
func (y *tenancy) push(s tenant, actor string, project proto.UID) (req *request, issue proto.UID) {
	now := y.hub.opts.Store.Now()
	event := proto.Content{
		UID:           proto.NewUID(now),
		Type:          proto.IssueCreated,
		ProjectUID:    project,
		IssueUID:      proto.NewUID(now),
		Origin:        s.instance,
		Actor:         actor,
		CreatedAt:     now,
		HLCPhysicalMS: now.UnixMilli(),
		Payload:       []byte(`{"title":"pushed"}`),
	}
	data, hash, err := event.Seal()
	succeed(y.t, err)
	req = syncRequest(s.link)
	req.Events = []wireEvent{{Event: data, Hash: hash}}
	return req, event.IssueUID
}

func (y *tenancy) holds(project, issue proto.UID) (held bool) {
	succeed(y.t, y.hub.opts.Store.View(func(v *fold.View) error { _, held = v.IssueHead(project, issue); return nil }))
	return held
}

// awaitHandled waits until the hub is through with all that a spoke has published.
func (y *tenancy) awaitHandled(s tenant) {
	_, err := s.ask(y.t.Context(), syncRequest(s.link))
	succeed(y.t, err)
	r := y.hub.responder
	waitUntil(y.t, "the hub is idle", func() bool { r.mu.Lock(); defer r.mu.Unlock(); return len(r.busy) == 0 })
	succeed(y.t, r.conn.current.Load().Flush(), s.conn.Flush())
}

func TestSpokeIsKeptOutOfAnotherProject(t *testing.T) {
	onEitherBroker(t, func(t *testing.T, y *tenancy) {
		ctx, theirs := t.Context(), y.next.owner.Project
		req, issue := y.push(y.next, "next", theirs)
		if _, err := y.next.ask(ctx, req); err != nil || !y.holds(theirs, issue) {
			t.Fatalf("the project's own spoke cannot write: %v", err)
		}

		// Its own event there, and the other spoke's, each over its own enrollment.
		for actor, origin := range map[string]tenant{"own": y.own, "next": y.next} {
			req, planted := y.push(origin, actor, theirs)
			req.Enrollment = y.own.enrollment
			answer, err := y.own.ask(ctx, req)
			succeed(t, err)
			if len(answer.Refused) != 1 || y.holds(theirs, planted) || y.holds(y.own.owner.Project, planted) {
				t.Errorf("an event by %s was taken: %+v", actor, answer)
			}
			if len(answer.Events) != 1 || strings.Contains(string(answer.Events[0].Event), theirs.String()) {
				t.Errorf("the spoke was sent %d events, want its project's one", len(answer.Events))
			}
		}
		lease := syncRequest(y.own.link)
		lease.Issue = issue
		askLease := y.own.to(y.own.channel().lease())
		if _, err := askLease(ctx, lease); err == nil || proto.AsError(err).Code != proto.CodeIssueNotFound {
			t.Errorf("a lease in another project: got %v", err)
		}
	})
}

func TestOpenFabricLetsNobodyAskForAnother(t *testing.T) {
	y := newTenancy(t, false)
	own, other := y.own.channel(), y.next.channel()
	borrowed := channelOf(y.own.hub.Instance, public(y.own.key), y.next.enrollment)
	replies, err := y.own.conn.SubscribeSync("kata.*.*.*.reply.probe")
	succeed(t, err)
	elsewhere, err := y.own.conn.SubscribeSync("elsewhere")
	succeed(t, err)
	mine, myIssue := y.push(y.own, "own", y.own.owner.Project)
	theirs, theirIssue := y.push(y.next, "next", y.next.owner.Project)
	send := func(req *request, sender tenant, subject, replyTo string) []byte {
		message, err := pack(forRequest, y.own.key, []byte(subject), req)
		succeed(t, err)
		key := public(sender.key)
		copy(message, key[:])
		succeed(t, y.own.conn.PublishRequest(subject, replyTo, message))
		y.awaitHandled(y.own)
		if y.holds(y.own.owner.Project, myIssue) || y.holds(y.next.owner.Project, theirIssue) {
			t.Fatalf("a push on %s with replies to %s was taken", subject, replyTo)
		}
		return message
	}
	send(theirs, y.own, other.sync(), other.replies()+".probe")
	send(theirs, y.own, other.sync(), own.replies()+".probe")
	send(theirs, y.next, other.sync(), other.replies()+".probe")
	send(theirs, y.own, own.sync(), own.replies()+".probe")
	send(mine, y.own, own.sync(), other.replies()+".probe")
	send(mine, y.own, own.sync(), "elsewhere")
	send(mine, y.own, own.sync(), own.replies()+".*")
	for _, sub := range []*nats.Subscription{replies, elsewhere} {
		if count, _, err := sub.Pending(); count > 0 || err != nil {
			t.Fatalf("the hub sent %d messages to %s: %v", count, sub.Subject, err)
		}
	}

	// Under its own key it gets an answer, which is a refusal and nothing more.
	message := send(theirs, y.own, borrowed.sync(), borrowed.replies()+".probe")
	msg, err := replies.NextMsg(isolationPatience)
	succeed(t, err)
	var answer reply
	_, err = unpack(forReply, msg.Data, message, &answer)
	if err != nil || answer.Error == nil || answer.Error.Code != proto.CodeForbidden || len(answer.Events) > 0 {
		t.Errorf("another's enrollment: got %+v, %v", answer, err)
	}
}

func TestOpenFabricLetsNobodyAnswerForTheHub(t *testing.T) {
	y := newTenancy(t, false)
	victim, conn := y.next, y.own.conn
	overheard, err := conn.SubscribeSync(victim.channel().replies() + ".>")
	succeed(t, err, conn.Flush())
	_, err = victim.ask(t.Context(), syncRequest(victim.link))
	succeed(t, err)
	genuine, err := overheard.NextMsg(isolationPatience)
	succeed(t, err)
	y.hub.Close() // so that the forgery is the only reply

	forge := func(request []byte) []byte {
		message, _ := pack(forReply, y.own.key, request, &reply{hello: hello{Protocol: protocolVersion}})
		return message
	}
	for name, answer := range map[string]func(request []byte) []byte{
		"signed by another spoke": forge,
		"under the hub's name": func(request []byte) []byte {
			return slices.Concat(victim.hub.Key[:], forge(request)[len(victim.hub.Key):])
		},
		"the hub's earlier reply": func([]byte) []byte { return genuine.Data },
	} {
		sub, err := conn.Subscribe(victim.channel().sync(), func(msg *nats.Msg) { _ = msg.Respond(answer(msg.Data)) })
		succeed(t, err, conn.Flush())
		req := syncRequest(victim.link)
		req.Nonce = name
		_, err = victim.ask(t.Context(), req)
		wantForbidden(t, name, err)
		succeed(t, sub.Unsubscribe())
	}
}

func TestRevokedSpokeIsCutOffForGood(t *testing.T) {
	onEitherBroker(t, func(t *testing.T, y *tenancy) {
		ctx, live, bystander := t.Context(), y.own.conn, y.next.conn
		_, err := y.hub.Revoke(ctx, y.own.owner, "own")
		succeed(t, err)
		if y.own.embedded() {
			waitUntil(t, "the connection is cut", live.IsClosed)
			wantForbidden(t, "connecting again", y.own.dial())
		}
		req, issue := y.push(y.own, "own", y.own.owner.Project)
		req.Instance = y.own.instance
		for _, subject := range y.own.channel().toHub() {
			_, err := y.own.to(subject)(ctx, req)
			wantForbidden(t, subject, err)
		}
		if y.holds(y.own.owner.Project, issue) {
			t.Error("the revoked spoke has written")
		}
		status, err := y.hub.Status(y.own.owner.Project)
		succeed(t, err)
		if status.Spokes[0].State != proto.SpokeRevoked || status.Spokes[0].Connected {
			t.Errorf("the hub shows %+v", status.Spokes[0])
		}
		y.awaitHandled(y.next)
		if bystander.IsClosed() {
			t.Error("the other spoke was cut off too")
		}
	})
}

// Each lease is asked for on a connection of its own.
func TestOnlyLiveConnectionsCountTowardsASpokesLimit(t *testing.T) {
	y := newTenancy(t, true)
	first, srv := y.own.conn, y.hub.broker.server
	another := func() *link {
		l := y.hub.link(y.own.hub, y.own.enrollment)
		l.key = y.own.key
		t.Cleanup(l.close)
		succeed(t, l.dial())
		return &l
	}
	before := srv.NumClients()
	for range 2 * maxConnections {
		another().close()
		waitUntil(t, "the broker sees it closed", func() bool { return srv.NumClients() <= before })
	}
	if err := first.Flush(); err != nil {
		t.Fatalf("closed connections have pushed out the live one: %v", err)
	}
	for range maxConnections {
		another()
	}
	waitUntil(t, "the oldest is cut", first.IsClosed)
}

func TestFloodFromOneSpokeStarvesNoOther(t *testing.T) {
	onEitherBroker(t, func(t *testing.T, y *tenancy) {
		ctx, r, flooder := t.Context(), y.hub.responder, y.own
		answers, err := flooder.conn.SubscribeSync(flooder.channel().replies() + ".flood")
		succeed(t, err)

		y.awaitHandled(flooder)

		// With the writer held, whatever the hub takes in hand stays there.
		held, done := make(chan struct{}), make(chan error, 1)
		hold, release := context.WithCancel(ctx)
		defer release()
		go func() {
			done <- y.hub.opts.Store.Update(ctx, func(*fold.Tx) error { close(held); <-hold.Done(); return nil })
		}()
		<-held
		req, _ := y.push(flooder, "own", flooder.owner.Project)
		req.Start = flooder.start.get()
		flood := func(c channel, subject string, count int) {
			message, err := pack(forRequest, flooder.key, []byte(subject), req)
			succeed(t, err)
			for range count {
				succeed(t, flooder.conn.PublishRequest(subject, c.replies()+".flood", message))
			}
		}
		flood(flooder.channel(), flooder.channel().sync(), 2*maxInProgress)
		inProgress := func() int { r.mu.Lock(); defer r.mu.Unlock(); return r.inProgress[keyID(public(flooder.key))] }
		waitUntil(t, "the flood has arrived", func() bool { return inProgress() > 0 })
		if !flooder.embedded() { // a fabric's permissions leave the enrollment open
			for range maxInProgress + 1 {
				req.Enrollment = proto.NewUID(time.Now())
				c := channelOf(flooder.hub.Instance, public(flooder.key), req.Enrollment)
				flood(c, c.join(), 1)
			}
		}
		succeed(t, flooder.conn.Flush())
		if answer, err := y.next.ask(ctx, syncRequest(y.next.link)); err != nil || len(answer.Events) != 1 {
			t.Fatalf("a pull behind the flood: got %+v, %v", answer, err)
		}
		if got := inProgress(); got > maxInProgressPerKey {
			t.Errorf("the hub has %d of the flood in hand", got)
		}

		release()
		push, issue := y.push(y.next, "next", y.next.owner.Project)
		if _, err := y.next.ask(ctx, push); errors.Join(err, <-done) != nil || !y.holds(y.next.owner.Project, issue) {
			t.Errorf("a push behind the flood: %v", err)
		}
		y.awaitHandled(y.next)
		succeed(t, flooder.conn.Flush())
		if got, _, err := answers.Pending(); got != 2 {
			t.Errorf("the hub answered %d of the flood, want the first and the last: %v", got, err)
		}
	})
}

// Lists are compared member by member, and for a lease while the writer is held.
func TestEndlessListsOfFeaturesAreNotCompared(t *testing.T) {
	y := newTenancy(t, true)
	var many proto.Features
	for i := range 1000 {
		many = append(many, proto.Feature(fmt.Sprint("f", i)))
	}
	long := proto.Features{proto.Feature(strings.Repeat("f", 1000))}
	for name, list := range map[string]proto.Features{"many": many, "long": long} {
		req := syncRequest(y.own.link)
		req.Features, req.Requires = list, list
		if _, err := y.own.ask(t.Context(), req); err == nil || proto.AsError(err).Code != proto.CodeValidation {
			t.Errorf("%s: got %.200v", name, err)
		}
		status, err := y.hub.Status(y.own.owner.Project)
		succeed(t, err)
		if len(status.Spokes[0].Negotiation.Missing) > 0 {
			t.Errorf("%s: the hub keeps the list", name)
		}
	}
}
