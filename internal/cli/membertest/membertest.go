// Package membertest stands in for the members of a cluster, as a client sees them. Each is a server on loopback that
// passes requests on to one real daemon, and fails as a test tells it to.
package membertest

import (
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/katacron/katacron/proto"
)

// State is how a member behaves.
type State int

// The states of a member.
const (
	// Live passes everything on.
	Live State = iota
	// Frozen takes connections and sends nothing, also in the answers that it has begun.
	Frozen
	// Leaderless answers /healthz with 503, and takes no request.
	Leaderless
	// Deposed is Leaderless, but still says that it is healthy.
	Deposed
	// LosesAnswers passes a request on, and then closes the connection.
	LosesAnswers
	// CutsAnswers passes a request on, and sends half of the answer.
	CutsAnswers
	// LosesLeader passes a request on, and then says that its outcome is unknown.
	LosesLeader
)

// NoLeader is the reason that a member without a leader gives.
const NoLeader = "the cluster has no leader"

// Member is one address of a cluster.
type Member struct {
	URL string

	t      testing.TB
	server *httptest.Server
	proxy  *httputil.ReverseProxy
	killed chan struct{}
	kill   func()

	mu       sync.Mutex
	state    State
	requests []string
}

// New starts a live member for the daemon at a URL. It ends with the test.
func New(t testing.TB, daemonURL string) *Member {
	t.Helper()
	target, err := url.Parse(daemonURL)
	if err != nil {
		t.Fatal(err)
	}
	m := &Member{t: t, killed: make(chan struct{})}
	m.proxy = &httputil.ReverseProxy{
		Transport: &http.Transport{DisableKeepAlives: true},
		ErrorLog:  log.New(io.Discard, "", 0),
		Rewrite:   func(r *httputil.ProxyRequest) { r.SetURL(target) },
	}
	m.server = httptest.NewServer(http.HandlerFunc(m.serve))
	m.URL = m.server.URL
	m.kill = sync.OnceFunc(func() {
		close(m.killed)
		_ = m.server.Config.Close() // its listener may fail only by being closed
		m.server.Close()
	})
	t.Cleanup(m.Kill)
	return m
}

// Set changes how the member behaves from now on.
func (m *Member) Set(state State) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.state = state
}

// Kill closes the member's port and its connections for good.
func (m *Member) Kill() { m.kill() }

// Disconnect ends the member's connections, as a change of leader ends its streams.
func (m *Member) Disconnect() { m.server.CloseClientConnections() }

// Count returns how many of the requests that have reached the member hold a text in their "METHOD URI".
func (m *Member) Count(text string) int {
	m.mu.Lock()
	defer m.mu.Unlock()
	others := func(request string) bool { return !strings.Contains(request, text) }
	return len(slices.DeleteFunc(slices.Clone(m.requests), others))
}

func (m *Member) currentState() State {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.state
}

func (m *Member) serve(out http.ResponseWriter, r *http.Request) {
	m.mu.Lock()
	m.requests = append(m.requests, r.Method+" "+r.RequestURI)
	state := m.state
	m.mu.Unlock()

	w := freezingWriter{out, m}
	w.stopIfFrozen()
	isProbe := r.URL.Path == "/healthz"
	if isProbe && r.Header.Get("Authorization") != "" {
		m.t.Error("a token was sent to /healthz")
	}
	switch {
	case state == Leaderless, state == Deposed && !isProbe:
		refuse(w, proto.Errorf(proto.CodeUnavailable, NoLeader).NotTaken())
		return
	case state == Live, isProbe:
		m.proxy.ServeHTTP(w, r)
		return
	}
	answer := httptest.NewRecorder()
	m.proxy.ServeHTTP(answer, r)
	if state == LosesLeader {
		refuse(w, proto.Errorf(proto.CodeUnavailable, "the leader was lost"))
		return
	}
	if state == CutsAnswers {
		_, _ = w.Write(answer.Body.Next(answer.Body.Len() / 2))
		_ = http.NewResponseController(w).Flush()
	}
	panic(http.ErrAbortHandler)
}

func refuse(w http.ResponseWriter, reason *proto.Error) {
	body, _ := proto.Encode(proto.ErrorResponse{Status: http.StatusServiceUnavailable, Error: reason})
	http.Error(w, string(body), http.StatusServiceUnavailable)
}

type freezingWriter struct {
	http.ResponseWriter
	member *Member
}

func (w freezingWriter) stopIfFrozen() {
	if w.member.currentState() == Frozen {
		<-w.member.killed
		panic(http.ErrAbortHandler)
	}
}

func (w freezingWriter) Write(p []byte) (int, error) {
	w.stopIfFrozen()
	return w.ResponseWriter.Write(p)
}

func (w freezingWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }
