package federation

import (
	"errors"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/katacron/katacron/eventlog"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

func succeed(t testing.TB, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func wantForbidden(t *testing.T, what string, err error) {
	t.Helper()
	if err == nil || proto.AsError(err).Code != proto.CodeForbidden {
		t.Errorf("%s: got %v, want it forbidden", what, err)
	}
}

// emptyHub returns a node with one project, and its owner's command there.
func emptyHub(t testing.TB) (n *Node, owner Command) {
	t.Helper()
	log, err := eventlog.Open(filepath.Join(t.TempDir(), "hub.db"), eventlog.Options{})
	succeed(t, err)
	t.Cleanup(func() { succeed(t, log.Close()) })
	store, err := fold.Open(t.Context(), log, fold.Options{Now: time.Now})
	succeed(t, err)
	project := proto.NewUID(time.Now())
	succeed(t, store.Update(t.Context(), func(tx *fold.Tx) error {
		name := &proto.ProjectName{Name: "p"}
		return tx.Emit(fold.Draft{Project: project, Type: proto.ProjectCreated, Actor: "owner", Payload: name})
	}))
	n, err = Start(Options{Store: store, Secret: Secret{'h'}, Listen: "127.0.0.1:0"})
	succeed(t, err)
	t.Cleanup(n.Close)
	return n, Command{Project: project, Authorize: func(*fold.View) (string, error) { return "owner", nil }}
}

// hubOfTwo returns a hub and the links of two spokes that have joined it.
func hubOfTwo(t *testing.T) (n *Node, a, b *link) {
	t.Helper()
	t.Parallel()
	n, owner := emptyHub(t)
	enroll := func(name string) *link {
		invite, err := n.Invite(t.Context(), owner, proto.InviteRequest{Name: name})
		succeed(t, err)
		code, err := parseCode(invite.Code)
		succeed(t, err)
		l := n.link(code.Hub, code.Enrollment)
		l.key = Secret{name[0]}.keys().signing
		l.proof = code.proof(public(l.key))
		t.Cleanup(l.close)
		req := syncRequest(&l)
		req.Instance, req.Proof = proto.NewUID(time.Now()), l.proof
		_, err = l.to(l.channel().join())(t.Context(), req)
		succeed(t, err)
		l.close()
		l.proof = nil
		return &l
	}
	return n, enroll("a"), enroll("b")
}

func syncRequest(l *link) *request {
	return &request{hello: hello{Protocol: protocolVersion}, Enrollment: l.enrollment}
}

func TestBrokerKeepsASpokeToItsOwnSubjects(t *testing.T) {
	_, a, b := hubOfTwo(t)
	denied := func(use func() error) bool {
		succeed(t, a.dial())
		defer a.close()
		succeed(t, use(), a.conn.Flush())
		return errors.Is(a.conn.LastError(), nats.ErrPermissionViolation)
	}
	own, other := a.channel(), b.channel()
	for subject, allowed := range map[string]bool{
		own.wake():             true,
		own.replies() + ".1":   true,
		own.sync():             false,
		other.wake():           false,
		other.sync():           false,
		other.replies() + ".>": false,
		"_INBOX.>":             false,
		"kata.>":               false,
		">":                    false,
	} {
		if denied(func() error { _, err := a.conn.SubscribeSync(subject); return err }) == allowed {
			t.Errorf("subscribing to %s: want allowed to be %t", subject, allowed)
		}
	}
	for subject, allowed := range map[string]bool{
		own.sync(): true, other.sync(): false, other.join(): false, other.wake(): false, other.replies() + ".1": false,
	} {
		if denied(func() error { return a.conn.Publish(subject, nil) }) == allowed {
			t.Errorf("publishing to %s: want allowed to be %t", subject, allowed)
		}
	}
}

func TestBrokerLetsInOnlyTheEnrolledKey(t *testing.T) {
	_, a, b := hubOfTwo(t)
	a.enrollment = b.enrollment
	wantForbidden(t, "one spoke's key with another's enrollment", a.dial())
	if conn, err := nats.Connect(b.hub.URL, nats.Secure(pinnedTLS(b.hub.Pin))); !errors.Is(err, nats.ErrAuthorization) {
		conn.Close()
		t.Errorf("without a key: got %v", err)
	}
}

// The messages go straight to the responder, as if a broker had let them through.
func TestHubDoesNotRelyOnTheBrokerForIdentity(t *testing.T) {
	n, a, b := hubOfTwo(t)
	own, borrowed := a.channel(), channelOf(a.hub.Instance, public(a.key), b.enrollment)
	send := func(req *request, signedFor, subject, replyTo string, alter *strings.Replacer) error {
		message, err := pack(forRequest, a.key, []byte(signedFor), req)
		succeed(t, err)
		message = []byte(alter.Replace(string(message)))
		data, err := n.responder.answer(t.Context(), &nats.Msg{Subject: subject, Reply: replyTo + ".1", Data: message})
		if err != nil {
			return err
		}
		var answer reply
		_, err = unpack(forReply, data, message, &answer)
		succeed(t, err)
		if answer.Error != nil {
			return answer.Error
		}
		return nil
	}
	intact, altered := strings.NewReplacer(), strings.NewReplacer(`"nonce":""`, `"nonce":"x"`)
	other := b.channel()
	succeed(t, send(syncRequest(a), own.sync(), own.sync(), own.replies(), intact))
	wantForbidden(t, "another's subject", send(syncRequest(b), other.sync(), other.sync(), other.replies(), intact))
	wantForbidden(t, "another's enrollment",
		send(syncRequest(b), borrowed.sync(), borrowed.sync(), borrowed.replies(), intact))
	wantForbidden(t, "another's reply subject", send(syncRequest(a), own.sync(), own.sync(), other.replies(), intact))
	wantForbidden(t, "signed for another subject", send(syncRequest(a), own.join(), own.sync(), own.replies(), intact))
	wantForbidden(t, "altered on the way", send(syncRequest(a), own.sync(), own.sync(), own.replies(), altered))
}

func TestSpokeBelievesOnlyRepliesSignedByItsHub(t *testing.T) {
	_, a, b := hubOfTwo(t)
	a.hub.Key = public(b.key)
	_, err := a.to(a.channel().sync())(t.Context(), syncRequest(a))
	wantForbidden(t, "a reply under another key", err)
}

func TestAnotherProtocolVersionIsRefusedByNumber(t *testing.T) {
	_, a, _ := hubOfTwo(t)
	req := syncRequest(a)
	req.Protocol = 99
	_, err := a.to(a.channel().sync())(t.Context(), req)
	if err == nil || proto.AsError(err).Code != proto.CodeUnsupportedFeatures || !strings.Contains(err.Error(), "99") {
		t.Errorf("got %v", err)
	}
}

// A spoke that lost its connection asks again while the hub may still be at its earlier request.
func TestRequestThatOvertakesAnAbandonedOneIsAnswered(t *testing.T) {
	_, a, _ := hubOfTwo(t)
	succeed(t, a.dial())
	subject, replies := a.channel().sync(), a.channel().replies()
	message, err := pack(forRequest, a.key, []byte(subject), syncRequest(a))
	succeed(t, err)
	answers, err := a.conn.SubscribeSync(replies + ".awaited")
	succeed(t, err)
	for range 20 {
		succeed(t, a.conn.PublishRequest(subject, replies+".abandoned", message))
		succeed(t, a.conn.PublishRequest(subject, answers.Subject, message))
		_, err := answers.NextMsg(dialTimeout)
		succeed(t, err)
	}
}

func TestANewStartIsServedThoughTheDeadOnesConnectionLingers(t *testing.T) {
	n, dead, _ := hubOfTwo(t)
	ask := func(l *link) error { _, err := l.to(l.channel().sync())(t.Context(), syncRequest(l)); return err }
	var ahead atomic.Int64
	began := time.Now()
	n.starts.mu.Lock()
	n.starts.now = func() time.Time { return began.Add(time.Duration(ahead.Load())) }
	n.starts.mu.Unlock()
	succeed(t, ask(dead))
	next := n.link(dead.hub, dead.enrollment)
	next.key, next.start.claim.ID = dead.key, proto.NewUID(time.Now())
	t.Cleanup(next.close)
	for _, subject := range []string{next.channel().claims(), next.channel().lease(), next.channel().sync()} {
		if _, err := next.to(subject)(t.Context(), syncRequest(&next)); !isUndecided(err) {
			t.Fatalf("the first answer on %s is %v", subject, err)
		}
	}
	ahead.Store(int64(restartPatience))
	succeed(t, ask(&next))
	if cloned := n.ClonedSpokes(); len(cloned) > 0 {
		t.Errorf("the hub tells of clones: %v", cloned)
	}
}
