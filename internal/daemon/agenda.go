package daemon

import (
	"time"

	"github.com/katacron/katacron/cron"
	"github.com/katacron/katacron/federation"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/agenda"
	"github.com/katacron/katacron/internal/alert"
	"github.com/katacron/katacron/internal/alert/health"
	"github.com/katacron/katacron/internal/daemon/metrics"
	"github.com/katacron/katacron/internal/dispatch"
	"github.com/katacron/katacron/internal/tracker"
)

// dueWork lists the background work that a daemon does for its projects.
func dueWork(
	cfg *Config,
	store *fold.Store,
	node *federation.Node,
	rule health.Rule,
	m *metrics.Metrics,
) agenda.Options {
	delivery := cron.Delivery{Delivered: func(occurrence time.Time) { m.Delivered(store.Now().Sub(occurrence)) }}
	kinds := []agenda.Kind{
		{Name: "delivery", Work: delivery},
		{Name: "dates", Work: tracker.DateSweeper{Timezone: cfg.Timezone}},
		{Name: "recurrences", Work: tracker.Recurrences{}},
		{Name: "pauses", Work: cron.TimedPauses{}},
		// Every run is news to a chain, so they are gathered for a moment.
		{Name: "chains", Work: dispatch.Chains{}, Batch: 20 * time.Millisecond},
		{Name: "skips", Work: dispatch.JobEdits{}},
		{Name: "triggers", Work: dispatch.StrandedTriggers{}, Batch: 250 * time.Millisecond},
		{Name: "retention", Work: cron.Pruning{}},
	}
	for i := range kinds {
		kinds[i].Hold = cfg.HoldDelivery
	}
	return agenda.Options{
		Store:  store,
		Logger: cfg.Logger,
		Sweep:  cfg.SweepInterval,
		Kinds:  kinds,
		Chores: []agenda.Chore{
			saveClock(store),
			logPruneHolds(store, cfg.Logger.Named("retention")),
			dispatch.Reaper(store),
			rule.LostRunners(),
			alert.NewWatcher(store, rule, cfg.HoldDelivery).Chore(),
			node.HeldEvents(),
			node.Recovery(),
			node.EphemeralMachines(),
		},
	}
}
