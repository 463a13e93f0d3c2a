package runner_test

import (
	"bytes"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
)

// fault stands between a runner and its daemon. It gets each request as "METHOD URI BODY",
// and forward, which has the daemon answer. It reports whether the runner may have that answer.
type fault func(request string, forward func()) (answered bool)

// network is a proxy whose faults a test sets.
type network struct {
	fault atomic.Pointer[fault]
	// full has observations refused, as by a spoke whose disk is full and which still passes claims on.
	full atomic.Bool
}

func (n *network) set(f fault) { n.fault.Store(&f) }
func (n *network) mend()       { n.fault.Store(nil) }

// drop keeps the requests that hold a text from the daemon.
func (n *network) drop(text string) {
	n.set(func(request string, forward func()) bool {
		if !strings.Contains(request, text) {
			forward()
		}
		return !strings.Contains(request, text)
	})
}

// network must be called before the runner starts.
func (w *worker) network() *network {
	n, transport := new(network), new(http.Transport)
	proxy := &httputil.ReverseProxy{
		Transport: transport, ErrorLog: log.New(io.Discard, "", 0),
		Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(given(url.Parse(w.s.address.Load().URL))) },
	}
	server := httptest.NewServer(http.HandlerFunc(func(out http.ResponseWriter, req *http.Request) {
		body, _ := io.ReadAll(req.Body)
		req.Body = io.NopCloser(bytes.NewReader(body))
		if n.full.Load() && strings.Contains(req.URL.Path, "/cron/runs/") {
			const diskFull = `{"status":507,"error":{"code":"storage_full","message":"the disk is full"}}`
			http.Error(out, diskFull, http.StatusInsufficientStorage)
			return
		}
		f, answer := n.fault.Load(), httptest.NewRecorder()
		isStream := strings.Contains(req.URL.Path, "/events") || strings.HasSuffix(req.URL.Path, "/output/requests")
		if f == nil || isStream {
			proxy.ServeHTTP(out, req)
			return
		}
		if !(*f)(req.Method+" "+req.RequestURI+" "+string(body), func() { proxy.ServeHTTP(answer, req) }) {
			panic(http.ErrAbortHandler)
		}
		out.Header().Set("Content-Type", answer.Header().Get("Content-Type"))
		out.WriteHeader(answer.Code)
		_, _ = answer.Body.WriteTo(out)
	}))
	w.via = server.URL
	w.s.t.Cleanup(func() { n.mend(); w.stop(); server.Close(); transport.CloseIdleConnections() })
	return n
}
