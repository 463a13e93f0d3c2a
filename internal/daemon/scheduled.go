package daemon

import (
	"context"
	"sync"
	"time"

	"github.com/katacron/katacron/cron"
	"github.com/katacron/katacron/federation"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/agenda"
	"github.com/katacron/katacron/internal/alert"
	"github.com/katacron/katacron/internal/tracker"
	"github.com/katacron/katacron/proto"
)

// runScheduled does what a daemon does by itself for the projects that it owns.
func runScheduled(ctx context.Context, cfg *Config, store *fold.Store, node *federation.Node, metrics *metrics) {
	select {
	case <-time.After(cfg.HoldDelivery):
	case <-ctx.Done():
		return
	}
	var all sync.WaitGroup
	for name, run := range map[string]func(context.Context, *fold.Store, cron.Options){"delivery": cron.RunDelivery, "retention": cron.RunRetention} {
		all.Go(func() {
			run(ctx, store, cron.Options{Logger: cfg.Logger.Named(name), SweepInterval: cfg.SweepInterval, Delivered: observer(metrics.lateness)})
		})
	}
	for name, work := range map[string]agenda.Work{"dates": tracker.DateSweeper{Timezone: cfg.Timezone}, "recurrences": tracker.Recurrences{}} {
		all.Go(func() {
			agenda.Run(ctx, work, agenda.Options{Store: store, Logger: cfg.Logger.Named(name), Sweep: cfg.SweepInterval})
		})
	}
	all.Go(func() {
		alert.Run(ctx, alert.Options{Store: store, Logger: cfg.Logger.Named("monitor"), Timezone: cfg.Timezone, Spokes: presences(node)})
	})
	all.Wait()
}

func presences(node *federation.Node) func(proto.UID) map[string]alert.Presence {
	return func(project proto.UID) map[string]alert.Presence {
		connected, revoked, _ := node.Connected(project) // damage fails the review that follows
		all := map[string]alert.Presence{}
		for actor := range revoked {
			all[actor] = alert.Revoked
		}
		for actor, is := range connected {
			if all[actor] = alert.Offline; is {
				all[actor] = alert.Connected
			}
		}
		return all
	}
}
