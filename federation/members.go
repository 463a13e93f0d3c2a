package federation

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

// This file holds what federation does about a hub that is a cluster. On the embedded broker every member takes
// spokes, so a spoke needs only their addresses. On an existing NATS deployment it needs nothing.

// Cluster is the one that a hub leads.
type Cluster interface {
	// BrokerAddresses returns the HOST:PORT at which each member takes spokes, starting with the leader's.
	BrokerAddresses() []string
	// Confirm returns nil if this member still leads.
	Confirm() error
}

const (
	embeddedScheme = "tls://"
	maxAddresses   = 16
	// A spoke dials the next member if the one before has not greeted it in this time.
	dialStagger            = 250 * time.Millisecond
	pingAfter, pingTimeout = 500 * time.Millisecond, 2 * time.Second
	// A hub probes a quiet spoke sooner than this. If no probe comes, the member may have vanished.
	clusterPoll = probeAfter + 4*time.Second
)

func embeddedURL(addresses []string) string {
	return embeddedScheme + strings.Join(addresses, ","+embeddedScheme)
}

func addressesIn(url string) []string {
	return strings.Split(strings.ReplaceAll(url, embeddedScheme, ""), ",")
}

// BrokerAddress returns where the embedded broker listens, or "" if none runs.
func (n *Node) BrokerAddress() string {
	if r := n.serving.Load(); r != nil && !r.onFabric() {
		return r.auth.server.Addr().String()
	}
	return ""
}

// memberAddresses returns those that the hub tells its spokes.
func (r *responder) memberAddresses() []string {
	if r.cluster == nil || r.onFabric() {
		return nil
	}
	return r.cluster.BrokerAddresses()
}

// announceMembers wakes every spoke when the members have changed, since the leader may be lost the next moment.
func (r *responder) announceMembers() {
	if addresses := r.memberAddresses(); !slices.Equal(addresses, r.announced) {
		r.announced = addresses
		r.queueWake(wakeReason{everyone: true})
	}
}

// confirmLeader must pass before a spoke is refused or told to start over. A leader that has been deposed without
// knowing it lacks the latest commits, and would take an honest spoke for a stranger, or itself for a restored hub.
func (r *responder) confirmLeader() error {
	if r.cluster == nil {
		return nil
	}
	return r.cluster.Confirm()
}

// hubAddresses holds where a spoke looks for its hub's embedded broker, in the order in which it tries them.
type hubAddresses struct {
	mu sync.Mutex
	// learned is what the hub last said.
	learned, order []string
}

func newHubAddresses(hub proto.HubAddress) *hubAddresses {
	return &hubAddresses{order: addressesIn(hub.URL)}
}

// learn keeps the addresses of the join code too. One may be a name that an operator points at a new hub.
func (a *hubAddresses) learn(hub proto.HubAddress, learned []string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.learned, a.order = learned, slices.Clone(learned)
	for _, address := range addressesIn(hub.URL) {
		if !slices.Contains(a.order, address) {
			a.order = append(a.order, address)
		}
	}
}

func (a *hubAddresses) get() (learned, order []string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.learned, a.order
}

// demote has an address tried last, so that whatever answers there does not hide the others.
func (a *hubAddresses) demote(address string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if i := slices.Index(a.order, address); i >= 0 {
		a.order = append(slices.Delete(slices.Clone(a.order), i, i+1), address)
	}
}

// learningAddresses stores the members' addresses whenever a reply has others than the last.
func (s *syncer) learningAddresses(send exchange) exchange {
	return func(ctx context.Context, req *request) (*reply, error) {
		answer, err := send(ctx, req)
		if err != nil || len(answer.Addresses) == 0 || checkEpoch(req.Epoch, answer) != nil {
			return answer, err
		}
		told := answer.Addresses[:min(len(answer.Addresses), maxAddresses)]
		if known, _ := s.link.addresses.get(); slices.Equal(known, told) {
			return answer, nil
		}
		err = s.spoke.store.Update(ctx, func(tx *fold.Tx) error {
			if project := s.spoke.binding.ProjectUID; tx.Binding(project) == s.spoke.binding {
				followed := loadFollowed(tx.View, project)
				followed.Addresses = told
				followed.save(tx, project)
			}
			return nil
		})
		if err == nil {
			s.link.addresses.learn(s.link.hub, told)
		}
		return answer, err
	}
}

// closeIfVanished pings the broker if a request is still waiting after a moment, and closes the connection if that too
// goes unanswered. It is for the small requests, whose ping waits behind no batch. Another member leads by then.
func (l *link) closeIfVanished() (stop func()) {
	conn := l.conn
	timer := time.AfterFunc(pingAfter, func() {
		if conn.FlushTimeout(pingTimeout) != nil {
			conn.Close()
		}
	})
	return func() { timer.Stop() }
}

// racingDialer connects to whichever member greets first. One that is frozen, or has no leader, takes a connection
// and says nothing.
type racingDialer struct {
	ctx       context.Context
	addresses []string
	winner    string
	// err is kept, since the client would report it as "no servers available".
	err error
}

// greetedConn is a connection whose first bytes have been read into a buffer.
type greetedConn struct {
	net.Conn
	buffer *bufio.Reader
}

func (c greetedConn) Read(p []byte) (int, error) { return c.buffer.Read(p) }

// Dial implements nats.CustomDialer.
func (d *racingDialer) Dial(network, _ string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(d.ctx, dialTimeout)
	defer cancel()
	type attempt struct {
		index int
		conn  net.Conn
		err   error
	}
	ended := make(chan attempt)
	failures := make([]string, len(d.addresses))
	var won net.Conn
	for started, running := 0, 0; running > 0 || won == nil && started < len(d.addresses); {
		var next <-chan time.Time
		if won == nil && started < len(d.addresses) {
			go func(index int) {
				conn, err := dialUntilGreeted(ctx, network, d.addresses[index])
				ended <- attempt{index, conn, err}
			}(started)
			started, running, next = started+1, running+1, time.After(dialStagger)
		}
		select {
		case <-next:
		case a := <-ended:
			running--
			switch {
			case a.err != nil:
				failures[a.index] = fmt.Sprintf("%s: %s", d.addresses[a.index], causeOf(a.err))
			case won != nil:
				_ = a.conn.Close()
			default:
				won, d.winner = a.conn, d.addresses[a.index]
				cancel()
			}
		}
	}
	if won != nil {
		return won, nil
	}
	slices.Sort(failures) // so that the same failure has the same text
	d.err = fmt.Errorf("no member serves spokes (%s)", strings.Join(failures, "; "))
	return nil, d.err
}

func dialUntilGreeted(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	keep := context.AfterFunc(ctx, func() { _ = conn.Close() })
	const smallestBuffer = 16 // larger reads pass it by
	greeted := greetedConn{conn, bufio.NewReaderSize(conn, smallestBuffer)}
	_, err = greeted.buffer.Peek(1)
	if !keep() || err != nil {
		_ = conn.Close()
		return nil, errNoGreeting
	}
	return greeted, nil
}

var errNoGreeting = errors.New("it has no leader, or does not answer")
