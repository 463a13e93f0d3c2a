// Package notify takes inbox requests and news of alerts to the channels that the daemon's own config
// names, at least once. Each channel has a sender that follows the log with a cursor of its own.
package notify

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/hashicorp/go-hclog"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/alert"
	"github.com/katacron/katacron/internal/alert/notify/channel"
	"github.com/katacron/katacron/proto"
)

// Notifier runs a sender for each channel.
type Notifier struct {
	store  *fold.Store
	own    *alert.Own
	logger hclog.Logger

	// configuring is held across a transaction. mu, which transactions take, is not.
	configuring sync.Mutex
	mu          sync.Mutex
	senders     []*sender
}

// New returns a notifier without channels.
func New(store *fold.Store, own *alert.Own, logger hclog.Logger) *Notifier {
	return &Notifier{store: store, own: own, logger: logger}
}

func (n *Notifier) running() []*sender {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.senders
}

func (n *Notifier) sender(name string) *sender {
	for _, s := range n.running() {
		if s.name == name {
			return s
		}
	}
	return nil
}

// Configure replaces the channels. One that keeps its name keeps its place and what waits for it, and tries that
// again at once. A new one is sent the open alerts. What was stored for any other is deleted.
func (n *Notifier) Configure(ctx context.Context, channels []*channel.Channel) error {
	n.configuring.Lock()
	defer n.configuring.Unlock()
	var senders []*sender
	if err := n.store.Update(ctx, func(tx *fold.Tx) error {
		senders = nil
		for _, c := range channels {
			s := n.sender(c.Name)
			if s == nil {
				s = newSender(n, c.Name, loadProgress(tx, c))
			}
			senders = append(senders, s)
		}
		dropProgress(tx, func(name string) bool {
			return !slices.ContainsFunc(channels, func(c *channel.Channel) bool { return c.Name == name })
		})
		return nil
	}); err != nil {
		return err
	}
	for i, s := range senders {
		s.use(channels[i])
	}
	n.replace(senders)
	return nil
}

// Close stops the senders. A message that was on its way is sent again after the next start.
func (n *Notifier) Close() {
	n.configuring.Lock()
	defer n.configuring.Unlock()
	n.replace(nil)
}

func (n *Notifier) replace(senders []*sender) {
	n.mu.Lock()
	old := n.senders
	n.senders = senders
	n.mu.Unlock()
	for _, s := range old {
		if !slices.Contains(senders, s) {
			s.stop()
		}
	}
	for _, s := range senders {
		if !slices.Contains(old, s) {
			s.start()
		}
	}
}

// Status says how each channel has fared.
func (n *Notifier) Status() (all []proto.WebhookStatus) {
	for _, s := range n.running() {
		all = append(all, s.status())
	}
	return all
}

// Troubles returns one for each channel that is failing.
func (n *Notifier) Troubles() (all []alert.OwnTrouble) {
	for _, s := range n.running() {
		if t, failing := s.trouble(); failing {
			all = append(all, t)
		}
	}
	return all
}

// Try sends a trial alert to one channel, ahead of whatever waits for it.
func (n *Notifier) Try(ctx context.Context, name string) (proto.ChannelTrial, error) {
	s := n.sender(name)
	if s == nil {
		err := proto.Errorf(proto.CodeNotFound, "this daemon has no channel named %.80q", name)
		return proto.ChannelTrial{}, err.WithHint(
			"`kata status` lists them; after you edit config.toml, send the daemon SIGHUP")
	}
	c, now := s.channel.Load(), n.store.Now()
	trial := channel.Alert{
		Alert: proto.Alert{
			Ref:     "daemon/trial",
			Cause:   proto.AlertChannel,
			Title:   "This is a trial of the channel " + name,
			Detail:  "Somebody ran `kata alerts test`. Nothing is wrong.",
			Since:   now,
			Command: "kata alerts",
		},
		Key:    "trial:" + proto.NewUID(now).String(),
		Status: channel.Raised,
	}
	answer, err := c.Send(ctx, &channel.Message{ID: messageID(trial.Key, trial.Status), Time: now, Alert: &trial})
	if err == nil && c.AlertsOnly {
		// Otherwise the trial would leave an incident open.
		trial.Status, trial.Resolution = channel.Resolved, "The trial is over."
		_, err = c.Send(ctx, &channel.Message{ID: messageID(trial.Key, trial.Status), Time: now, Alert: &trial})
	}
	if err != nil {
		return proto.ChannelTrial{Name: name, Answer: err.Error()}, nil
	}
	s.use(nil)
	return proto.ChannelTrial{Name: name, OK: true, Answer: answer}, nil
}

// asChannelError counts an error of the store as transient.
func asChannelError(err error) *channel.Error {
	if e, ok := errors.AsType[*channel.Error](err); ok {
		return e
	}
	return &channel.Error{Kind: channel.Transient}
}
