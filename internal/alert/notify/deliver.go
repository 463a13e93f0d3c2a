package notify

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/alert/notify/channel"
	"github.com/katacron/katacron/proto"
)

// This file decides what a channel is sent, and what becomes of a message that it does not take.

const (
	// One scan of the log reads this many events, and ends early once this many of them have notices.
	maxScan, maxBatches = 5000, 100
	// A refused message is tried again after as long as it has been refused, within these bounds.
	firstAsideRetry, lastAsideRetry = 5 * time.Second, time.Hour
	// While this many notices wait, a refusal stops the channel instead, and the rest wait in the log.
	maxWaiting = 10_000
	// An own alert that was told before a restart is not called resolved until the checks have had this long.
	ownSettleTime = 30 * time.Second
	// A repeat that has failed is tried again this soon.
	repeatRetry = 10 * time.Second
)

// sendAll returns an error if the channel takes nothing now.
func (s *sender) sendAll(ctx context.Context, c *channel.Channel, why wakeReason) error {
	if why.retry {
		s.repeatAt, s.repeatErr, s.partErr = time.Time{}, nil, nil
	}
	if err := s.sendOwnAlerts(ctx, c); err != nil {
		return err
	}
	if err := s.catchUp(ctx, c); err != nil {
		return err
	}
	if err := s.releaseHeld(ctx, c, why.change); err != nil {
		return err
	}
	if err := s.retrySetAside(ctx, c, why.retry); err != nil {
		return err
	}
	return s.repeat(ctx, c)
}

// save stores the progress. If it cannot, the next save makes up for it, and a crash repeats some messages.
func (s *sender) save(ctx context.Context) {
	err := s.store.Update(context.WithoutCancel(ctx), func(tx *fold.Tx) error {
		// The channel may just have been removed, and must not leave its rows behind.
		if tx.Side().Get(cursorsTable, []byte(s.name)) != nil {
			s.progress.save(tx, s.name)
		}
		return nil
	})
	if err == nil {
		clear(s.progress.unsavedTopics)
		clear(s.progress.unsavedRefs)
	} else if s.saveErr == nil {
		s.logger.Warn("cannot store how far the channel has got", "error", err)
	}
	s.saveErr = err
}

// batch is the notices of one event.
type batch struct {
	seq     int64
	notices []notice
}

// scan reads on from the cursor. It returns how far it got, and whether the log goes on from there.
func (s *sender) scan(v *fold.View, c *channel.Channel) (batches []batch, through int64, more bool) {
	through, scanned := s.progress.after, 0
	for r := range v.Records(through) {
		if scanned == maxScan || len(batches) == maxBatches {
			return batches, through, true
		}
		scanned++
		through = r.Seq
		if notices := noticesOf(v, c, r); len(notices) > 0 {
			batches = append(batches, batch{r.Seq, notices})
		}
	}
	return batches, through, false
}

func (s *sender) isCaughtUp(v *fold.View, c *channel.Channel) bool {
	pending, _, more := s.scan(v, c)
	return len(pending) == 0 && !more
}

func (s *sender) catchUp(ctx context.Context, c *channel.Channel) error {
	for more := true; more && ctx.Err() == nil; {
		var batches []batch
		var through int64
		if err := s.store.View(func(v *fold.View) error {
			batches, through, more = s.scan(v, c)
			return nil
		}); err != nil {
			return err
		}
		for _, b := range batches {
			for i := range b.notices {
				if err := s.deliver(ctx, c, &b.notices[i]); err != nil {
					return err
				}
			}
			s.progress.after = b.seq
			s.save(ctx)
		}
		// Events without notices move the stored cursor only now and then, so that they cost no commit.
		far := through/maxScan > s.progress.after/maxScan
		s.progress.after = through
		if far {
			s.save(ctx)
		}
	}
	return ctx.Err()
}

// deliver sends a notice, holds it back or sets it aside. It replaces the notice of its topic that waits, since
// news must not arrive after later news of the same alert.
func (s *sender) deliver(ctx context.Context, c *channel.Channel, n *notice) error {
	old := s.progress.waiting[n.Topic]
	if old != nil && !old.isHeld() && n.status() != "" {
		// The refused one gets a last chance to go first.
		if err := s.sendOrSetAside(ctx, c, &old.Notice); err != nil {
			return err
		}
		old = s.progress.waiting[n.Topic]
	}
	neverTold := old != nil && old.Notice.status() == channel.Raised
	if neverTold && n.status() == channel.Updated {
		n.setStatus(channel.Raised)
	}
	switch {
	case n.status() == channel.Resolved && neverTold && old.isHeld():
		s.progress.setWaiting(n.Topic, nil)
	case n.status() != channel.Resolved && n.silenced:
		s.progress.setWaiting(n.Topic, &waitingNotice{Notice: *n})
	default:
		return s.sendOrSetAside(ctx, c, n)
	}
	return nil
}

func (s *sender) sendOrSetAside(ctx context.Context, c *channel.Channel, n *notice) error {
	for i := range n.Messages {
		_, err := c.Send(ctx, &n.Messages[i])
		if err == nil || asChannelError(err).Kind == channel.Partial {
			s.partErr = err
			s.recordSuccess()
			continue
		}
		old := s.progress.waiting[n.Topic]
		if asChannelError(err).Kind != channel.Refused || old == nil && len(s.progress.waiting) >= maxWaiting {
			return err
		}
		now := s.store.Now()
		w := &waitingNotice{Notice: *n, Refusal: err.Error(), RefusedAt: now}
		w.Notice.Messages = n.Messages[i:]
		if old != nil && !old.isHeld() && old.Notice.Messages[0].ID == n.Messages[i].ID {
			w.RefusedAt = old.RefusedAt
		}
		w.RetryAt = now.Add(min(max(now.Sub(w.RefusedAt), firstAsideRetry), lastAsideRetry))
		s.progress.setWaiting(n.Topic, w)
		return nil
	}
	s.progress.setWaiting(n.Topic, nil)
	return nil
}

// setAside counts the notices that the channel has refused, and returns the one that it refused last.
func (p *progress) setAside() (n int, latest *waitingNotice) {
	for _, w := range p.waiting {
		if w.isHeld() {
			continue
		}
		n++
		if latest == nil || w.RefusedAt.After(latest.RefusedAt) {
			latest = w
		}
	}
	return n, latest
}

// oldestFirst returns the waiting notices that pass a test.
func (p *progress) oldestFirst(wanted func(*waitingNotice) bool) []*waitingNotice {
	all := slices.DeleteFunc(slices.Collect(maps.Values(p.waiting)), func(w *waitingNotice) bool { return !wanted(w) })
	slices.SortFunc(all, func(a, b *waitingNotice) int {
		return a.Notice.Messages[0].Time.Compare(b.Notice.Messages[0].Time)
	})
	return all
}

func (s *sender) retrySetAside(ctx context.Context, c *channel.Channel, all bool) error {
	now := s.store.Now()
	due := s.progress.oldestFirst(func(w *waitingNotice) bool {
		clockWentBack := w.RetryAt.Sub(now) > lastAsideRetry
		return !w.isHeld() && (all || clockWentBack || !w.RetryAt.After(now))
	})
	for _, w := range due {
		if s.progress.waiting[w.Notice.Topic] != w {
			continue // later news has replaced it
		}
		if err := s.sendOrSetAside(ctx, c, &w.Notice); err != nil {
			return err
		}
		s.save(ctx)
		// News does not wait for a long list of old refusals.
		if err := s.catchUp(ctx, c); err != nil {
			return err
		}
	}
	return nil
}

// releaseHeld sends the alerts that silences no longer cover, as they are now.
func (s *sender) releaseHeld(ctx context.Context, c *channel.Channel, changed bool) error {
	held := s.progress.oldestFirst((*waitingNotice).isHeld)
	if len(held) == 0 {
		return nil
	}
	var released []*notice
	var silences []proto.Silence
	if err := s.store.View(func(v *fold.View) error {
		silences = v.Silences()
		if !changed && len(silences) > 0 && slices.Equal(silences, s.silences) {
			return nil
		}
		// News that is still in the log would repeat what is released here, so it goes first.
		if !s.isCaughtUp(v, c) {
			silences = nil
			return nil
		}
		for _, w := range held {
			n := presentNotice(v, c, w.Notice.Project, w.Notice.Issue, w.Notice.status())
			if n == nil {
				s.progress.setWaiting(w.Notice.Topic, nil) // it has ended, and no recovery is on its way
			} else if !n.silenced {
				released = append(released, n)
			}
		}
		return nil
	}); err != nil {
		return err
	}
	for _, n := range released {
		if err := s.sendOrSetAside(ctx, c, n); err != nil {
			return err
		}
		s.save(ctx)
	}
	s.silences = silences
	return nil
}

// sendOwnAlerts tells the channel of each change in the daemon's own alerts, but not of its own failure.
func (s *sender) sendOwnAlerts(ctx context.Context, c *channel.Channel) error {
	open, pending := s.own.Open()
	p, now := s.progress, s.store.Now()
	for _, t := range open {
		pending = append(pending, t.Ref)
		status := channel.Raised
		told, known := p.told[t.Ref]
		wasTold := known && !told.Unconfirmed
		if wasTold {
			status = channel.Updated
		}
		if t.Ref == troubleRef(s.name) || wasTold && told.Cause == t.Cause {
			continue
		}
		if err := s.tellOwn(ctx, c, t.Alert, status); err != nil {
			return err
		}
	}
	for _, ref := range slices.Sorted(maps.Keys(p.told)) {
		told := p.told[ref]
		unsettled := told.Since.Before(s.startedAt) && now.Sub(s.startedAt).Abs() < ownSettleTime
		if slices.Contains(pending, ref) || unsettled {
			continue
		}
		if err := s.tellOwn(ctx, c, told.Alert, channel.Resolved); err != nil {
			return err
		}
	}
	return nil
}

// tellOwn stores a new alert before it sends that. An own alert is in no event, so if the daemon stopped between the
// two steps the other way round, nothing would ever tell the channel of its end.
func (s *sender) tellOwn(ctx context.Context, c *channel.Channel, shown proto.Alert, status channel.Status) error {
	p := s.progress
	_, known := p.told[shown.Ref]
	if !known {
		p.setTold(shown.Ref, &toldAlert{Alert: shown, Unconfirmed: true})
		s.save(ctx)
	}
	err := s.deliver(ctx, c, new(ownNotice(s.store.Instance(), shown, status, s.store.Now())))
	switch {
	case err == nil && status != channel.Resolved:
		p.setTold(shown.Ref, &toldAlert{Alert: shown})
	case err == nil, !known && ctx.Err() == nil:
		p.setTold(shown.Ref, nil)
	default:
		return err
	}
	s.save(ctx)
	return err
}

// repeat names the open alerts to a service that forgets them otherwise.
func (s *sender) repeat(ctx context.Context, c *channel.Channel) error {
	if c.RepeatEvery == 0 || time.Now().Before(s.repeatAt) {
		return nil
	}
	var open []channel.Alert
	var caughtUp bool
	if err := s.store.View(func(v *fold.View) error {
		// Otherwise an alert could be repeated before the silence that holds it has been seen.
		caughtUp = s.isCaughtUp(v, c)
		if caughtUp {
			open = s.openAlerts(v, c)
		}
		return nil
	}); err != nil || !caughtUp {
		return err
	}
	s.repeatAt, s.repeatErr = time.Now().Add(c.RepeatEvery), nil
	if len(open) == 0 {
		return nil
	}
	if err := c.Repeat(ctx, open); err != nil {
		s.repeatAt = time.Now().Add(max(repeatRetry, min(asChannelError(err).RetryAfter, longestPause)))
		s.repeatErr = fmt.Errorf("the open alerts cannot be repeated: %w", err)
	}
	return nil
}

// openAlerts returns those that the channel has been told of.
func (s *sender) openAlerts(v *fold.View, c *channel.Channel) (open []channel.Alert) {
	add := func(n *notice) {
		if w := s.progress.waiting[n.Topic]; w == nil || w.Notice.status() != channel.Raised {
			open = append(open, *n.Messages[0].Alert)
		}
	}
	for _, told := range s.progress.told {
		add(new(ownNotice(v.Instance(), told.Alert, channel.Raised, v.Now())))
	}
	for _, n := range openNotices(v, c) {
		add(n)
	}
	return open
}
