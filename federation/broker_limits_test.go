package federation

import (
	"errors"
	"io"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/nats-io/nats.go"

	"github.com/katacron/katacron/proto"
)

func TestSpokeBeyondTheBrokersLimitWaitsForAPlace(t *testing.T) {
	first, a, b := hubOfTwo(t)
	first.Close()
	opts := first.opts
	opts.MaxConnections = 1
	n, err := Start(opts)
	succeed(t, err)
	t.Cleanup(n.Close)

	succeed(t, a.dial())
	if err := b.dial(); err == nil || proto.AsError(err).Code != proto.CodeUnavailable {
		t.Fatalf("the second spoke got %v", err)
	}
	_, err = a.to(a.channel().sync())(t.Context(), syncRequest(a))
	succeed(t, err)
	a.close()
	waitUntil(t, "the second spoke is let in", func() bool { return b.dial() == nil })
}

func TestBrokerTakesNoLargerMessageThanItAnnounces(t *testing.T) {
	_, a, _ := hubOfTwo(t)
	succeed(t, a.dial())
	succeed(t, a.conn.Publish(a.channel().sync(), make([]byte, 1<<20)), a.conn.Flush())
	if err := a.conn.Publish(a.channel().sync(), make([]byte, 1<<20+1)); !errors.Is(err, nats.ErrMaxPayload) {
		t.Errorf("got %v", err)
	}
}

// freezable is a reader that waits for as long as its lock is held.
type freezable struct {
	io.Reader
	sync.Mutex
}

func (f *freezable) Read(p []byte) (int, error) {
	n, err := f.Reader.Read(p)
	f.Lock()
	defer f.Unlock()
	return n, err
}

func TestSpokeThatStopsReadingIsCutOffAndHoldsUpNoOther(t *testing.T) {
	n, a, b := hubOfTwo(t)
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	succeed(t, err)
	defer listener.Close()
	toHub, err := new(net.Dialer).DialContext(t.Context(), "tcp", strings.TrimPrefix(a.hub.URL, "tls://"))
	succeed(t, err)
	defer toHub.Close()
	fromHub := &freezable{Reader: toHub}
	go func() {
		if spoke, err := listener.Accept(); err == nil {
			defer spoke.Close()
			go io.Copy(toHub, spoke) //nolint:errcheck // it ends with the connection
			_, _ = io.Copy(spoke, fromHub)
		}
	}()
	a.hub.URL = "tls://" + listener.Addr().String()
	succeed(t, a.dial(), a.conn.Flush())

	fromHub.Lock()
	defer fromHub.Unlock()
	message := make([]byte, maxMessageBytes)
	for range maxPendingBytes/maxMessageBytes + 32 { // the sockets hold some
		succeed(t, n.responder.conn.publish(a.channel().wake(), message))
	}
	succeed(t, n.responder.conn.current.Load().Flush())
	if slow := n.broker.server.NumSlowConsumers(); slow == 0 {
		t.Error("the broker still queues for it")
	}
	_, err = b.to(b.channel().sync())(t.Context(), syncRequest(b))
	succeed(t, err)
}

func TestHubDecodesNoMoreOfAListThanItCouldTake(t *testing.T) {
	items := "[" + strings.Repeat("{},", 100_000) + "{}]"
	var req request
	succeed(t, json.Unmarshal([]byte(`{"claims":`+items+`,"events":`+items+`,"after":7}`), &req))
	if len(req.Claims) != 1001 || len(req.Events) != 1001 || req.After != 7 {
		t.Errorf("got %d claims, %d events, and after %d", len(req.Claims), len(req.Events), req.After)
	}
}

func TestCopiesOfASpokeCloseNeitherEachOthersConnectionsNorTheOneThatIsServed(t *testing.T) {
	n, original, _ := hubOfTwo(t)
	_, err := original.to(original.channel().sync())(t.Context(), syncRequest(original))
	succeed(t, err)
	dialCopies := func(count int) {
		for range count {
			l := n.link(original.hub, original.enrollment)
			l.key, l.start.claim.ID = original.key, proto.NewUID(time.Now())
			succeed(t, l.dial())
			t.Cleanup(l.close)
		}
	}
	dialCopies(6)
	if got := len(n.broker.auth.clientsOf(original.enrollment)); got != 7 {
		t.Errorf("a spoke and six copies have %d connections", got)
	}
	dialCopies(maxConnectionsOfCopies)
	if got := len(n.broker.auth.clientsOf(original.enrollment)); got != 1+maxConnectionsOfCopies {
		t.Errorf("a spoke and too many copies have %d connections", got)
	}
	succeed(t, original.conn.Flush())
}
