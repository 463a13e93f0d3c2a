package api

import (
	"net/http"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/alert"
	"github.com/katacron/katacron/internal/daemon/auth"
	"github.com/katacron/katacron/proto"
)

// HealthPath is the one route that needs no token.
const HealthPath = "/healthz"

const metricsPath = "/metrics"

var readDaemon = auth.Need{Role: proto.RoleRead, Reach: auth.Daemon}

func (s *server) operationsRoutes() {
	s.raw(op{
		id:       "getMetrics",
		method:   http.MethodGet,
		path:     metricsPath,
		need:     readDaemon,
		produces: "text/plain",
		summary:  "Read the Prometheus metrics",
	}, nil, nil, func(c *call, w http.ResponseWriter) error {
		s.Metrics.ServeHTTP(w, c.r)
		return nil
	})
	write(s, op{
		id:      "retireCronJobActor",
		method:  http.MethodPost,
		path:    cronPath + "/jobs/{" + cronUID + "}/retire",
		need:    writeProject,
		summary: "Stop expecting a job's runs from one actor",
	}, func(c *call, in *proto.RetireRequest) (proto.SignalResponse, error) {
		return alert.Retire(c.tx, c.project.UID, c.pathUID(cronUID), c.actor(in.Actor), in.Retiree)
	})
}

// health needs no token, so it reveals only whether the database can be read, and a hub is behind the address.
func (s *server) health(w http.ResponseWriter, _ *http.Request) {
	err := s.Store.View(func(v *fold.View) error {
		v.RecordAt(v.Head().Seq)
		if s.waitsToJoin(v) {
			return errWaitsToJoin()
		}
		return nil
	})
	status, ok := http.StatusOK, err == nil && s.Cluster.HasLeader()
	if !ok {
		status = http.StatusServiceUnavailable
	}
	s.respond(w, status, map[string]bool{"ok": ok})
}

func (c *call) webhookStatus() []proto.WebhookStatus {
	if c.caller.Permit(adminDaemon) != nil {
		return nil
	}
	return c.Notifier.Status()
}
