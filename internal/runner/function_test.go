package runner_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"

	"github.com/katacron/katacron/internal/daemon/daemontest"
)

// function is an endpoint that records its calls.
type function struct {
	URL string
	t   *testing.T

	mu      sync.Mutex
	status  int
	output  string
	gate    chan struct{}
	bodies  []string
	headers []http.Header
}

func newFunction(t *testing.T) *function {
	f := &function{t: t, status: http.StatusOK, output: `{}`}
	server := httptest.NewServer(f)
	t.Cleanup(server.Close)
	f.URL = server.URL
	return f
}

func (f *function) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	body, _ := io.ReadAll(req.Body)
	f.mu.Lock()
	f.bodies = append(f.bodies, string(body))
	f.headers = append(f.headers, req.Header)
	status, output, gate := f.status, f.output, f.gate
	f.gate = nil
	f.mu.Unlock()
	if gate != nil {
		select {
		case <-gate:
		case <-req.Context().Done():
		}
	}
	w.WriteHeader(status)
	_, _ = io.WriteString(w, output)
}

// answer sets the answer to the calls that arrive from now on.
func (f *function) answer(status int, output string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.status, f.output = status, output
}

// hold keeps the next call waiting.
func (f *function) hold() (release func()) {
	gate := make(chan struct{})
	f.mu.Lock()
	defer f.mu.Unlock()
	f.gate = gate
	return func() { close(gate) }
}

func (f *function) inputs() []string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.bodies
}

func (f *function) header(name string) (values []string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, h := range f.headers {
		values = append(values, h.Get(name))
	}
	return values
}

func (f *function) called(n int) {
	f.t.Helper()
	daemontest.Eventually(f.t, "the function is called", func() bool { return len(f.inputs()) >= n })
}
