package daemon

import (
	"context"
	"fmt"
	"os"
	"sync"

	"github.com/katacron/katacron/internal/alert"
	"github.com/katacron/katacron/internal/alert/notify"
	"github.com/katacron/katacron/internal/alert/notify/channel"
	"github.com/katacron/katacron/proto"
)

// Reloadable is the part of a daemon's configuration that can change while it runs.
type Reloadable struct {
	Channels channel.Config
	// Settings is the text of a config.toml that would start a daemon with this configuration.
	Settings string
}

// reloader gives the notifier new channels. If they are wrong, the old ones stay.
type reloader struct {
	cfg      *Config
	notifier *notify.Notifier

	mu       sync.Mutex
	settings string
	failure  error
}

func (r *reloader) run(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-r.cfg.ReloadSignals:
		}
		settings, err := r.reload(ctx)
		r.mu.Lock()
		r.failure = err
		if err == nil {
			r.settings = settings
		}
		r.mu.Unlock()
		if err != nil {
			r.cfg.Logger.Error("cannot reload the channels, and keeps the old ones", "error", err)
		} else {
			r.cfg.Logger.Info("reloaded the channels; other settings need a restart")
		}
	}
}

func (r *reloader) reload(ctx context.Context) (settings string, err error) {
	next, err := r.cfg.Reload()
	if err != nil {
		return "", err
	}
	channels, err := channel.New(next.Channels, string(r.cfg.Home))
	if err != nil {
		return "", err
	}
	return next.Settings, r.notifier.Configure(ctx, channels)
}

func (r *reloader) currentSettings() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.settings
}

// troubles tells of a reload that failed, since a signal has no answer and the next start would fail too.
func (r *reloader) troubles() []alert.OwnTrouble {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.failure == nil {
		return nil
	}
	return []alert.OwnTrouble{{Alert: proto.Alert{
		Ref:     "daemon/config",
		Cause:   proto.AlertChannel,
		Title:   "The channels could not be reloaded",
		Detail:  "The old ones are still in use. The daemon's log says what is wrong; mend it, and send SIGHUP again.",
		Command: fmt.Sprint("kill -HUP ", os.Getpid()),
	}}}
}
