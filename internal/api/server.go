// Package api is the daemon's HTTP interface. It authenticates, decodes and
// routes; every decision is a command's, made inside the write transaction.
package api

import (
	"context"
	"errors"
	"net/http"
	"strconv"
	"time"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humago"
	"github.com/hashicorp/go-hclog"

	"github.com/katacron/katacron/backup"
	"github.com/katacron/katacron/federation"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

// Options is what the API serves.
type Options struct {
	Store      *fold.Store
	Federation *federation.Node
	Logger     hclog.Logger
	OwnerToken string
	Timezone   string
	Version    string
	// ScratchDir holds an export or a verification while it is made.
	ScratchDir string
	// Files is what an export may be asked to hold beside the database.
	Files backup.Files
	// BackupStatus is set if the daemon makes backups by itself.
	BackupStatus func() proto.BackupStatus
	Webhooks     func() []proto.WebhookStatus
	Metrics      http.Handler
	// ConsoleLink makes a sign-in link for the token of an authenticated request.
	ConsoleLink func(r *http.Request, actor string) (proto.ConsoleLink, error)
	// Stopping is closed when streams and waits should end.
	Stopping <-chan struct{}
}

type server struct {
	Options
	api     huma.API
	started time.Time
}

// New returns the handler of every route.
func New(opts Options) http.Handler {
	mux := http.NewServeMux()
	s := &server{Options: opts, api: humago.New(mux, huma.Config{OpenAPI: newDocument(opts.Version)}), started: opts.Store.Now()}
	s.daemonRoutes()
	s.backupRoutes()
	s.projectRoutes()
	s.cronRoutes()
	s.runnerRoutes()
	s.issueRoutes()
	s.recurrenceRoutes()
	s.feedRoutes()
	s.federationRoutes()
	s.operationsRoutes()
	s.consoleRoutes()
	mux.HandleFunc("GET /healthz", s.health)
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) { s.fail(w, r, noRoute(mux, w, r)) })
	features := opts.Store.Features().String()
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set(proto.FeaturesHeader, features)
		w.Header().Set("X-Content-Type-Options", "nosniff")
		mux.ServeHTTP(w, r)
	})
}

func noRoute(mux *http.ServeMux, w http.ResponseWriter, r *http.Request) error {
	for _, method := range []string{http.MethodGet, http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete} {
		if _, pattern := mux.Handler(&http.Request{Method: method, URL: r.URL}); pattern != "/" {
			w.Header().Add("Allow", method)
		}
	}
	if allowed := w.Header().Values("Allow"); len(allowed) > 0 {
		return proto.Errorf(proto.CodeMethodNotAllowed, "this route takes %v, not %.20q", allowed, r.Method)
	}
	return proto.Errorf(proto.CodeNotFound, "there is no route %.200q", r.URL.Path).WithHint("GET /openapi.json lists the routes")
}

func (s *server) respond(w http.ResponseWriter, status int, body any) {
	data, err := proto.Encode(body)
	if err != nil {
		s.Logger.Error("cannot encode a response", "error", err)
		status, data = http.StatusInternalServerError, []byte(`{"status":500,"error":{"code":"internal","message":"the response has no JSON form"}}`)
	}
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Content-Length", strconv.Itoa(len(data)+1))
	w.WriteHeader(status)
	_, _ = w.Write(append(data, '\n')) // a client that has gone needs no answer
}

func (s *server) fail(w http.ResponseWriter, r *http.Request, err error) {
	e := proto.AsError(err)
	if e.Code == proto.CodeInternal && !errors.Is(err, context.Canceled) {
		s.Logger.Error("a request failed", "route", r.Pattern, "error", err)
	}
	if e.Code == proto.CodeAuthRequired {
		w.Header().Set("WWW-Authenticate", "Bearer")
	}
	s.respond(w, e.Code.Status(), proto.ErrorResponse{Status: e.Code.Status(), Error: e})
}
