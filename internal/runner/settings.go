package runner

import (
	"context"

	"github.com/pelletier/go-toml/v2"

	"github.com/katacron/katacron/internal/dispatch/ledger"
	"github.com/katacron/katacron/internal/runner/function"
)

// settings is a config that has been checked, with what follows from it. It is never changed, only replaced.
type settings struct {
	Config
	endpoints map[string]*function.Endpoint
	paths     []string
	// replaced is closed once other settings are in force.
	replaced chan struct{}
}

func newSettings(cfg Config) (*settings, error) {
	cfg.setDefaults()
	if err := cfg.validate(); err != nil {
		return nil, err
	}
	endpoints, err := cfg.compileEndpoints()
	return &settings{Config: cfg, endpoints: endpoints, paths: cfg.localPaths(), replaced: make(chan struct{})}, err
}

// Check returns what would keep a runner from starting with the config.
func (c Config) Check() error {
	_, err := newSettings(c)
	return err
}

func (r *Runner) config() *settings { return r.settings.Load() }

func (r *Runner) saveConfig(cfg *Config) error {
	text, err := toml.Marshal(cfg)
	if err != nil {
		return err
	}
	return r.updateMeta(func(m *meta) { m.Config = string(text) })
}

func (r *Runner) updateMeta(change func(*meta)) error {
	return r.update(func(b ledger.Ledger) {
		stored, _ := metaTable.Get(b.Tx, metaKey)
		change(&stored)
		metaTable.Put(b.Tx, metaKey, &stored)
	})
}

// reloadOnSignal takes up the config anew each time it is asked to. If that is wrong, the old one stays.
func (r *Runner) reloadOnSignal(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-r.opts.ReloadSignals:
		}
		if err := r.reload(); err != nil {
			r.reloadFailure.Store(new(err.Error()))
			r.logger.Error("cannot reload the config, and keeps the old one", "error", err)
		} else {
			r.reloadFailure.Store(nil)
			r.logger.Info("reloaded the config")
		}
	}
}

func (r *Runner) reload() error {
	cfg, err := r.opts.Reload()
	if err != nil {
		return err
	}
	old := r.config()
	next, err := newSettings(cfg)
	switch {
	case err != nil:
		return err
	case next.Label != old.Label || next.StateDir != old.StateDir:
		return invalid("label and state_dir say which runner this is, and change only with a restart")
	case next.Project != old.Project || next.MetricsListen != old.MetricsListen:
		return invalid("project and metrics_listen change only with a restart")
	}
	if err := next.CheckTakesJobs(); err != nil {
		return err
	}
	if err := r.saveConfig(&next.Config); err != nil {
		return err
	}
	r.settings.Store(next)
	close(old.replaced)
	r.logs.Keep(next.AllLogBytes)
	r.slots.add(next.MaxConcurrent - old.MaxConcurrent)
	for _, p := range r.allProjects() {
		p.dropJobsNotTaken()
	}
	r.rereadRosters()
	return nil
}
