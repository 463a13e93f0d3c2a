package cluster

import (
	"bytes"
	"context"
	"errors"
	"io"
	"log"
	"net/http"
	"net/http/httptrace"
	"net/http/httputil"
	"sync"
	"sync/atomic"
	"time"

	"github.com/katacron/katacron/internal/daemon/auth"
	"github.com/katacron/katacron/internal/daemon/httplimit"
	"github.com/katacron/katacron/proto"
)

// This file takes a request to the leader. Reads go there too, so that no member answers from a database that lacks
// a write or a revocation.

const (
	// A request waits this long for a leader, which covers an election.
	leaderWait    = 4 * time.Second
	changeTimeout = 20 * time.Second
	// A leader that is at work is heard from several times within this.
	leaderQuietAfter = electionTimeout / 3
)

// withLeader calls here if this member leads, and otherwise there. It calls them again while they return an error,
// until the member has waited long enough for a leader.
func (m *Member) withLeader(ctx context.Context, here func(*Term, Hub) error, there func(*knownLeader) error) error {
	for deadline := time.Now().Add(leaderWait); ; {
		changed := m.changed.next()
		err := errNotLeading()
		if t, hub := m.serving(); t != nil {
			err = here(t, hub)
		} else if leader := m.otherLeader(); leader != nil && !m.WasRemoved() {
			err = there(leader)
		}
		if err == nil {
			return nil
		}
		isHopeless := m.WasRemoved() || m.leader.get() == nil && m.Leaderless() > 2*leaderWait
		if isHopeless || time.Now().After(deadline) || !pause(ctx, pollEvery, changed) {
			return m.ErrNoLeader(err)
		}
	}
}

// Pass has the leader answer a request, whichever member that is. If it returns an error, no answer has begun.
func (m *Member) Pass(w http.ResponseWriter, r *http.Request) error {
	return m.pass(w, r, func(leader *knownLeader) *knownLeader { return leader })
}

// PassChange is Pass for a change to the cluster itself, which a leader may answer after it has handed over.
func (m *Member) PassChange(w http.ResponseWriter, r *http.Request) error {
	ctx, cancel := context.WithTimeout(m.ctx, changeTimeout)
	defer cancel()
	return m.pass(w, r, func(leader *knownLeader) *knownLeader { return &knownLeader{peer: leader.peer, ctx: ctx} })
}

// pass waits for an answer until the context of what awaited returns has ended.
func (m *Member) pass(w http.ResponseWriter, r *http.Request, awaited func(*knownLeader) *knownLeader) error {
	var body []byte
	canRepeat := r.ContentLength >= 0 && httplimit.Small(int(r.ContentLength))
	return m.withLeader(r.Context(),
		func(t *Term, hub Hub) error {
			if body != nil {
				r.Body = io.NopCloser(bytes.NewReader(body))
			}
			return t.serve(hub, w, r)
		},
		func(leader *knownLeader) (err error) {
			// A write that is sent to a leader which has frozen would have an unknown outcome.
			if !IsRead(r) && time.Since(m.raft.LastContact()) > leaderQuietAfter {
				return errNotLeading()
			}
			leader = awaited(leader)
			if !canRepeat {
				return m.passOnce(leader, w, r)
			}
			if body == nil {
				if body, err = io.ReadAll(r.Body); err != nil {
					Refuse(w, proto.Errorf(proto.CodeValidation, "body: cannot be read: %v", err))
					return nil
				}
			}
			r = r.WithContext(r.Context()) // the server looks at its own request's body to finish it
			r.Body = io.NopCloser(bytes.NewReader(body))
			return m.passTo(leader, w, r)
		})
}

// Observe has a handler answer from this member's own database, once that has caught up. If it cannot catch up,
// only the owner is answered, since any other token may have been revoked.
func (m *Member) Observe(w http.ResponseWriter, r *http.Request, own func() http.Handler) {
	err := m.withLeader(r.Context(),
		func(t *Term, hub Hub) error { return t.serve(hub, w, r) },
		func(leader *knownLeader) error {
			err := m.catchUp(r.Context(), leader)
			if err == nil {
				own().ServeHTTP(w, r)
			}
			return err
		})
	if err != nil && m.IsOwner(r) {
		own().ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), behindKey{}, err.Error())))
	} else if err != nil {
		Refuse(w, err)
	}
}

type behindKey struct{}

// WhyBehind says why Observe has a request answered from a database that has not caught up, if it does.
func WhyBehind(r *http.Request) string {
	why, _ := r.Context().Value(behindKey{}).(string)
	return why
}

// IsOwner reports whether a request has this member's owner token.
func (m *Member) IsOwner(r *http.Request) bool {
	credential, err := auth.Parse(r.Header.Get("Authorization"), m.opts.OwnerToken)
	return err == nil && credential.IsOwner()
}

// serve answers a request on the leader, or returns an error and leaves it alone.
func (t *Term) serve(hub Hub, w http.ResponseWriter, r *http.Request) error {
	// A write is confirmed by its commit, so for one it is enough that the member led a moment ago.
	since := time.Now()
	if !IsRead(r) {
		since = since.Add(-electionTimeout / 2)
	}
	if err := t.confirmSince(since); err != nil {
		return err
	}
	if !hub.TryServe(w, r) {
		return errNotLeading()
	}
	return nil
}

// IsRead reports whether a request changes nothing, and so can be sent twice.
func IsRead(r *http.Request) bool { return r.Method == http.MethodGet || r.Method == http.MethodHead }

// passOnce is for a body that is too large to keep. It is sent only to a leader that has just answered.
func (m *Member) passOnce(leader *knownLeader, w http.ResponseWriter, r *http.Request) error {
	if _, err := call[int64](leader.ctx, m.calls, leader.peer, commitPath, struct{}{}); err != nil {
		return err
	}
	if err := m.passTo(leader, w, r); err != nil {
		Refuse(w, m.ErrNoLeader(err))
	}
	return nil
}

var (
	discardLog  = log.New(io.Discard, "", 0)
	copyBuffers = bufferPool{&sync.Pool{New: func() any { return new([copyBufferBytes]byte) }}}
)

const copyBufferBytes = 16 << 10

// bufferPool implements httputil.BufferPool.
type bufferPool struct{ pool *sync.Pool }

func (p bufferPool) Get() []byte  { return p.pool.Get().(*[copyBufferBytes]byte)[:] }
func (p bufferPool) Put(b []byte) { p.pool.Put((*[copyBufferBytes]byte)(b)) }

// passTo returns an error only if the request has had no effect, and no answer has begun.
func (m *Member) passTo(leader *knownLeader, w http.ResponseWriter, r *http.Request) (err error) {
	ctx, cancel := leader.during(r.Context())
	defer cancel()
	if IsRead(r) {
		// A stream or a long wait must not keep a member from stopping.
		defer context.AfterFunc(m.running, func() { time.AfterFunc(answerGrace, cancel) })()
	}
	var mayHaveArrived atomic.Bool
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		GetConn: func(string) { mayHaveArrived.Store(false) }, // a write is tried again only if none of it was sent
		GotConn: func(httptrace.GotConnInfo) { mayHaveArrived.Store(true) },
	})
	proxy := httputil.ReverseProxy{
		Transport:  m.calls,
		BufferPool: copyBuffers,
		ErrorLog:   discardLog,
		Rewrite:    func(p *httputil.ProxyRequest) { p.Out = aim(m.describeClient(p), leader.peer) },
		ModifyResponse: func(res *http.Response) error {
			if res.Header.Get(notLeadingHeader) != "" {
				mayHaveArrived.Store(false)
				return errNotLeading()
			}
			return nil
		},
		ErrorHandler: func(_ http.ResponseWriter, _ *http.Request, failure error) { err = failure },
	}
	proxy.ServeHTTP(w, r.WithContext(ctx))
	if err == nil || IsRead(r) || !mayHaveArrived.Load() {
		return err
	}
	if refusal, isOfBody := errors.AsType[*proto.Error](err); isOfBody {
		Refuse(w, refusal)
	} else {
		Refuse(w, errOutcomeUnknown("the leader went away before it had answered"))
	}
	return nil
}
