package notify

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/hashicorp/go-hclog"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/alert"
	"github.com/katacron/katacron/internal/alert/notify/channel"
	"github.com/katacron/katacron/internal/textio"
	"github.com/katacron/katacron/proto"
)

// This file decides when a channel is tried, and says how it is doing.

const (
	firstRetry, lastRetry = 500 * time.Millisecond, 5 * time.Minute
	// A channel may ask for a pause of up to this long.
	longestPause = time.Hour
	// The daemon's own alerts, and the end of a silence, come with no event. They are looked for this often.
	lookEvery = time.Second
	// A channel that does not answer is reported through the others after this long.
	failurePatience = 30 * time.Second
)

// sender serves one channel. While the channel takes nothing, its messages wait in the log, in order.
type sender struct {
	*Notifier
	name    string
	logger  hclog.Logger
	channel atomic.Pointer[channel.Channel]
	// retryNow ends any pause, and has the messages that were set aside tried again.
	retryNow chan struct{}
	stop     func()

	// Only the sender's goroutine uses these.
	progress  *progress
	startedAt time.Time
	// silences are those that the held notices were last checked against.
	silences  []proto.Silence
	repeatAt  time.Time
	repeatErr error
	saveErr   error
	// partErr names a recipient who did not get the last message, although others did.
	partErr error

	statusMu sync.Mutex
	state    proto.WebhookStatus
	// lasting says that the failure will not end by waiting.
	lasting bool
}

func newSender(n *Notifier, name string, p *progress) *sender {
	return &sender{
		Notifier:  n,
		name:      name,
		logger:    n.logger.With("channel", name),
		retryNow:  make(chan struct{}, 1),
		progress:  p,
		startedAt: n.store.Now(),
		state:     proto.WebhookStatus{Name: name},
	}
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// use gives the sender new settings, unless c is nil, and has it try again at once.
func (s *sender) use(c *channel.Channel) {
	if c != nil {
		if old := s.channel.Swap(c); old != nil {
			old.Close()
		}
	}
	signal(s.retryNow)
}

func (s *sender) start() {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { s.run(ctx) })
	s.stop = func() {
		cancel()
		running.Wait()
		s.channel.Load().Close()
	}
}

func (s *sender) run(ctx context.Context) {
	changed := make(chan struct{}, 1)
	defer s.store.Watch(func(change fold.Change) {
		if makesNotices(change.Type) {
			signal(changed)
		}
	})()
	retry := &backoff.ExponentialBackOff{
		InitialInterval:     firstRetry * 3 / 4,
		MaxInterval:         lastRetry * 3 / 4,
		Multiplier:          2,
		RandomizationFactor: 1.0 / 3,
	}
	wake, later := changed, (<-chan time.Time)(nil)
	for {
		var why wakeReason
		select {
		case <-ctx.Done():
			return
		case <-s.retryNow:
			why = wakeReason{retry: true, change: true}
			retry.Reset()
		case <-wake:
			why.change = true
		case <-later:
			why.change = wake == nil
		}
		err := s.sendAll(ctx, s.channel.Load(), why)
		if ctx.Err() != nil {
			return
		}
		s.recordResult(err)
		switch failure := asChannelError(err); {
		case err == nil:
			retry.Reset()
			wake, later = changed, time.After(lookEvery)
		case failure.Kind == channel.Gone:
			wake, later = nil, nil
		default:
			wake, later = nil, time.After(max(retry.NextBackOff(), min(failure.RetryAfter, longestPause)))
		}
	}
}

// wakeReason says what may have happened since the sender last looked.
type wakeReason struct{ retry, change bool }

func (s *sender) recordSuccess() {
	s.statusMu.Lock()
	defer s.statusMu.Unlock()
	s.state.LastSuccessAt = s.store.Now()
}

func (s *sender) recordResult(err error) {
	setAside, latest := s.progress.setAside()
	var failure string
	lasting := asChannelError(err).Kind == channel.Gone
	switch {
	case lasting:
		failure = fmt.Sprintf("%v, so nothing more is sent until the settings are reloaded", err)
	case err != nil || s.repeatErr != nil:
		failure = cmp.Or(err, s.repeatErr).Error()
	case setAside > 0:
		failure = fmt.Sprintf("%s; messages set aside: %d", latest.Refusal, setAside)
		lasting = true
	case s.partErr != nil:
		failure, lasting = s.partErr.Error(), true
	}
	s.statusMu.Lock()
	defer s.statusMu.Unlock()
	switch {
	case failure == "":
		s.state.FailingSince = time.Time{}
	case s.state.LastError == "":
		s.state.FailingSince = s.store.Now()
		s.logger.Warn("cannot deliver", "error", failure)
	}
	s.state.LastError, s.state.SetAside, s.lasting = failure, setAside, lasting
}

func (s *sender) status() proto.WebhookStatus {
	s.statusMu.Lock()
	defer s.statusMu.Unlock()
	return s.state
}

// troubleRef returns the ref of the alert that says that a channel is failing.
func troubleRef(name string) string { return "daemon/channel/" + name }

func (s *sender) trouble() (alert.OwnTrouble, bool) {
	s.statusMu.Lock()
	defer s.statusMu.Unlock()
	t := alert.OwnTrouble{Alert: proto.Alert{
		Ref:     troubleRef(s.name),
		Cause:   proto.AlertChannel,
		Title:   "The channel " + s.name + " does not take its messages",
		Detail:  "Its last error was: " + s.state.LastError,
		Command: textio.ShellLine("kata", "alerts", "test", s.name),
	}}
	if !s.lasting {
		t.Patience = failurePatience
	}
	return t, s.state.LastError != ""
}
