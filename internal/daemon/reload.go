package daemon

import (
	"context"
	"fmt"
	"os"
	"sync"

	"github.com/katacron/katacron/internal/alert"
	"github.com/katacron/katacron/internal/alert/notify"
	"github.com/katacron/katacron/internal/alert/notify/channel"
	"github.com/katacron/katacron/internal/daemon/cluster"
	"github.com/katacron/katacron/proto"
)

// Reloadable is the part of a daemon's configuration that can change while it runs.
type Reloadable struct {
	Channels channel.Config
	// Settings is the text of a config.toml that would start a daemon with this configuration.
	Settings string
}

// reloader holds the daemon's own channels, and gives the hub's notifier new ones. If they are wrong, the old
// ones stay.
type reloader struct {
	cfg *Config

	// configuring is held across a transaction, and guards the notifier. That is nil while the daemon runs no hub.
	configuring sync.Mutex
	notifier    *notify.Notifier

	mu      sync.Mutex
	own     Reloadable
	groups  cluster.Settings
	failure error
}

func newReloader(cfg *Config) (*reloader, error) {
	r := &reloader{cfg: cfg}
	return r, r.take(context.Background(), cfg.Reloadable)
}

func (r *reloader) run(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-r.cfg.ReloadSignals:
		}
		next, err := r.cfg.Reload()
		if err == nil {
			err = r.take(ctx, next)
		}
		r.mu.Lock()
		r.failure = err
		r.mu.Unlock()
		if err != nil {
			r.cfg.Logger.Error("cannot reload the channels, and keeps the old ones", "error", err)
		} else {
			r.cfg.Logger.Info("reloaded the channels; other settings need a restart")
		}
	}
}

func (r *reloader) take(ctx context.Context, next Reloadable) error {
	r.configuring.Lock()
	defer r.configuring.Unlock()
	channels, err := channel.New(next.Channels, string(r.cfg.Home))
	if err != nil {
		return err
	}
	groups, err := sharedSettings(r.cfg, next)
	if err != nil {
		return err
	}
	// A leader that is left without channels starts its hub again, with any that another member has.
	if r.notifier != nil && (len(channels) > 0 || !r.cfg.Home.IsMember()) {
		if err := r.notifier.Configure(ctx, channels); err != nil {
			return err
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.own, r.groups = next, groups
	return nil
}

// attach gives a hub's notifier its channels, now and after each reload until detach.
func (r *reloader) attach(ctx context.Context, notifier *notify.Notifier, inherited cluster.Settings) error {
	r.configuring.Lock()
	defer r.configuring.Unlock()
	channels, err := r.channelsWith(inherited)
	if err != nil {
		return err
	}
	r.notifier = notifier
	return notifier.Configure(ctx, channels)
}

func (r *reloader) detach() {
	r.configuring.Lock()
	defer r.configuring.Unlock()
	r.notifier = nil
}

// channelsWith returns the daemon's own channels, as they were last loaded, or else those that it inherits.
func (r *reloader) channelsWith(inherited cluster.Settings) ([]*channel.Channel, error) {
	r.mu.Lock()
	config := r.own.Channels
	r.mu.Unlock()
	for _, groups := range []cluster.Settings{inherited, r.shared()} {
		if err := inherit(groups, channelsGroup, &config); err != nil {
			return nil, err
		}
	}
	return channel.New(config, string(r.cfg.Home))
}

func (r *reloader) shared() cluster.Settings {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.groups
}

func (r *reloader) settingsWith(inherited cluster.Settings) string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return withInheritedText(r.own.Settings, inherited)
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
