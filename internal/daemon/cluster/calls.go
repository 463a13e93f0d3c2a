package cluster

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/katacron/katacron/proto"
)

// This file carries the calls between members, as JSON over HTTP. Fields that are not known are ignored, since
// members differ in version during an upgrade.

const (
	reportPath = "/report"
	commitPath = "/commit"
	joinPath   = "/join"

	callTimeout     = 3 * time.Second
	maxCallBytes    = 4 << 20
	idleConnections = 256
	idleTimeout     = time.Minute
)

// peerKey holds, in a request's context, the member that it goes to or comes from.
type peerKey struct{}

func newCallTransport(n *network, use protocol) *http.Transport {
	return &http.Transport{
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return n.dial(ctx, ctx.Value(peerKey{}).(peer), use)
		},
		MaxIdleConnsPerHost: idleConnections,
		IdleConnTimeout:     idleTimeout,
		DisableCompression:  true,
	}
}

// aim makes a request one for a member. The connection beneath it has TLS already.
func aim(r *http.Request, to peer) *http.Request {
	r = r.WithContext(context.WithValue(r.Context(), peerKey{}, to))
	r.URL.Scheme, r.URL.Host = "http", to.ID.String()
	return r
}

func call[Out any](ctx context.Context, over http.RoundTripper, to peer, path string, in any) (out Out, err error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	body, err := json.Marshal(in)
	if err != nil {
		return out, err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, path, bytes.NewReader(body))
	if err != nil {
		return out, err
	}
	res, err := over.RoundTrip(aim(req, to))
	if err != nil {
		return out, err
	}
	defer res.Body.Close()
	answer := io.LimitReader(res.Body, maxCallBytes)
	if res.StatusCode == http.StatusOK {
		return out, json.UnmarshalRead(answer, &out)
	}
	var refusal proto.ErrorResponse
	if json.UnmarshalRead(answer, &refusal) != nil || refusal.Error == nil {
		return out, errors.New("it answered " + res.Status)
	}
	return out, refusal.Error
}

// isAnswer reports whether a call has reached its member, whatever that said.
func isAnswer(err error) bool {
	_, isRefusal := errors.AsType[*proto.Error](err)
	return err == nil || isRefusal
}

// answering returns the handler of a call that only the leader answers.
func answering[In, Out any](m *Member, handle func(*Term, context.Context, proto.UID, *In) (Out, error)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		t, _ := m.serving()
		if t == nil {
			Refuse(w, errNotLeading())
			return
		}
		in := new(In)
		if json.UnmarshalRead(http.MaxBytesReader(w, r.Body, maxCallBytes), in) != nil {
			Refuse(w, proto.Errorf(proto.CodeValidation, "the call cannot be read"))
			return
		}
		out, err := handle(t, r.Context(), callerOf(r), in)
		if err != nil {
			Refuse(w, err)
			return
		}
		_ = json.MarshalWrite(w, out) // the caller asks again
	})
}

// Refuse answers a request with an error, as the API would.
func Refuse(w http.ResponseWriter, err error) {
	e := proto.AsError(err)
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(e.Code.Status())
	_ = json.MarshalWrite(w, proto.ErrorResponse{Status: e.Code.Status(), Error: e}) // the client may have gone
}

// callerOf returns the member that a request on the cluster port comes from, or zero for a daemon that asks to join.
func callerOf(r *http.Request) proto.UID { return r.Context().Value(peerKey{}).(peer).ID }

// serveCalls starts answering, and returns the queue for its connections.
func (m *Member) serveCalls() *queue {
	members, strangers := http.NewServeMux(), http.NewServeMux()
	members.Handle("POST "+reportPath, answering(m, (*Term).answerReport))
	members.Handle("POST "+commitPath, answering(m, (*Term).answerCommit))
	members.Handle("POST "+statusPath, answering(m, (*Term).answerStatus))
	members.Handle("POST "+spoolPath, answering(m, (*Term).answerSpooled))
	strangers.Handle("POST "+joinPath, answering(m, (*Term).answerJoin))
	m.calls = newCallTransport(m.network, forCalls)
	m.httpServer = &http.Server{
		ReadHeaderTimeout: handshakeTimeout,
		ReadTimeout:       idleTimeout,
		IdleTimeout:       2 * idleTimeout, // so that it is the caller who closes, and no request meets a closing end
		ErrorLog:          discardLog,
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			return context.WithValue(ctx, peerKey{}, peer{ID: conn.(*peerConn).from})
		},
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			switch {
			case callerOf(r).IsZero():
				strangers.ServeHTTP(w, r)
			case r.Header.Get(forwardedHeader) != "":
				m.servePassedOn(w, r)
			default:
				members.ServeHTTP(w, r)
			}
		}),
	}
	conns := newQueue(m.ctx, m.opts.Port.Advertise)
	m.tasks.start(func() { _ = m.httpServer.Serve(conns) }) // it ends only when the member is closed
	return conns
}
