package notify

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/hashicorp/go-hclog"

	"github.com/katacron/katacron/eventlog"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

var cursorsTable = eventlog.Table{Name: "webhook.cursors"} // name -> the last event that has been handled

const (
	postTimeout           = 15 * time.Second
	firstRetry, lastRetry = 500 * time.Millisecond, 5 * time.Minute
	// One scan of the log reads this many events, and ends early once this many of them have messages.
	maxScan, maxMessages = 5000, 100
)

// Sender serves one endpoint. A message that the endpoint refuses holds up those behind it, and none is dropped.
type Sender struct {
	endpoint Endpoint
	store    *fold.Store
	logger   hclog.Logger
	client   *http.Client
	after    int64

	mu     sync.Mutex
	status proto.WebhookStatus
}

// Open returns a sender for each endpoint. A new endpoint starts from the present, and the cursors of
// endpoints that are no longer configured are deleted.
func Open(
	ctx context.Context, store *fold.Store, endpoints []Endpoint, logger hclog.Logger,
) (senders []*Sender, err error) {
	err = store.Update(ctx, func(tx *fold.Tx) error {
		removed := map[string]bool{}
		for name := range tx.Side().Ascend(cursorsTable, nil, nil) {
			removed[string(name)] = true
		}
		senders = nil
		for _, e := range endpoints {
			s := &Sender{
				endpoint: e,
				store:    store,
				logger:   logger.With("webhook", e.Name),
				client:   newClient(),
				after:    tx.Head().Seq,
				status:   proto.WebhookStatus{Name: e.Name},
			}
			if cursor := tx.Side().Get(cursorsTable, []byte(e.Name)); len(cursor) == 8 {
				s.after = int64(binary.BigEndian.Uint64(cursor))
			} else {
				s.saveCursor(tx, s.after)
			}
			senders = append(senders, s)
			delete(removed, e.Name)
		}
		for name := range removed {
			tx.Side().Delete(cursorsTable, []byte(name))
		}
		return nil
	})
	return senders, err
}

func newClient() *http.Client {
	return &http.Client{
		Timeout: postTimeout,
		Transport: &http.Transport{
			Proxy:             http.ProxyFromEnvironment,
			ForceAttemptHTTP2: true,
			IdleConnTimeout:   time.Minute,
		},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}

func (s *Sender) saveCursor(tx *fold.Tx, after int64) {
	tx.Side().Put(cursorsTable, []byte(s.endpoint.Name), binary.BigEndian.AppendUint64(nil, uint64(after)))
}

// Status says when the endpoint last took a message, and whether it is failing.
func (s *Sender) Status() proto.WebhookStatus {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.status
}

// Run sends until ctx ends.
func (s *Sender) Run(ctx context.Context) {
	defer s.client.CloseIdleConnections()
	changed := make(chan struct{}, 1)
	defer s.store.Watch(func(change fold.Change) {
		switch change.Type {
		case proto.IssueCreated, proto.IssueMetadataUpdated, proto.IssueDateReached:
			if len(changed) == 0 {
				changed <- struct{}{} // this cannot block, because only the store's writer sends
			}
		}
	})()
	retry := &backoff.ExponentialBackOff{
		InitialInterval:     firstRetry * 3 / 4,
		MaxInterval:         lastRetry * 3 / 4,
		Multiplier:          2,
		RandomizationFactor: 1.0 / 3,
	}
	for {
		wake, later := changed, (<-chan time.Time)(nil)
		err := s.catchUp(ctx)
		if ctx.Err() != nil {
			return
		}
		s.recordResult(err)
		if err == nil {
			retry.Reset()
		} else {
			pause := retry.NextBackOff()
			if asked, ok := errors.AsType[statusError](err); ok {
				pause = min(max(pause, asked.retryAfter), lastRetry)
			}
			wake, later = nil, time.After(pause)
		}
		select {
		case <-ctx.Done():
			return
		case <-wake:
		case <-later:
		}
	}
}

func (s *Sender) recordResult(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err == nil {
		s.status.LastError, s.status.FailingSince = "", time.Time{}
		return
	}
	if s.status.LastError == "" {
		s.status.FailingSince = s.store.Now()
		s.logger.Warn("cannot deliver, and will keep trying", "error", err)
	}
	s.status.LastError = err.Error()
}

// batch is the messages of one event.
type batch struct {
	seq      int64
	messages []message
}

func (s *Sender) catchUp(ctx context.Context) error {
	for ctx.Err() == nil {
		var batches []batch
		through, scanned, more := s.after, 0, false
		if err := s.store.View(func(v *fold.View) error {
			for r := range v.Records(s.after) {
				scanned++
				if scanned > maxScan || len(batches) == maxMessages {
					more = true
					break
				}
				through = r.Seq
				if r.Stream.IsZero() {
					continue
				}
				if messages := s.endpoint.messages(v, r); len(messages) > 0 {
					batches = append(batches, batch{r.Seq, messages})
				}
			}
			return nil
		}); err != nil {
			return err
		}
		for _, b := range batches {
			if err := s.deliver(ctx, b); err != nil {
				return err
			}
		}
		// Events without messages move the stored cursor only after a full scan, which a restart would
		// otherwise repeat.
		s.after = through
		if !more {
			return nil
		}
		if err := s.advance(ctx, through); err != nil {
			return err
		}
	}
	return ctx.Err()
}

func (s *Sender) advance(ctx context.Context, after int64) error {
	s.after = after
	return s.store.Update(context.WithoutCancel(ctx), func(tx *fold.Tx) error { s.saveCursor(tx, after); return nil })
}

func (s *Sender) deliver(ctx context.Context, b batch) error {
	for i := range b.messages {
		if err := s.post(ctx, &b.messages[i]); err != nil {
			return err
		}
	}
	s.mu.Lock()
	s.status.LastSuccessAt, s.status.LastError, s.status.FailingSince = s.store.Now(), "", time.Time{}
	s.mu.Unlock()
	return s.advance(ctx, b.seq)
}

// statusError is an answer other than success.
type statusError struct {
	status     int
	retryAfter time.Duration
}

func (r statusError) Error() string { return fmt.Sprintf("the endpoint answered HTTP %d", r.status) }

func (s *Sender) post(ctx context.Context, m *message) error {
	body, err := proto.Encode(m)
	if err != nil {
		return err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, s.endpoint.URL, bytes.NewReader(body))
	if err != nil {
		return errors.New("the url is not valid")
	}
	// The timestamp is from the machine's clock and not the store's, since the receiver compares it with its own.
	id, now := m.id(), time.Now().Unix()
	req.Header.Set("Content-Type", "application/json")
	req.Header.Set("Webhook-Id", id)
	req.Header.Set("Webhook-Timestamp", strconv.FormatInt(now, 10))
	req.Header.Set("Webhook-Signature", s.endpoint.sign(id, now, body))
	res, err := s.client.Do(req)
	if withURL, ok := errors.AsType[*url.Error](err); ok {
		return withURL.Err
	} else if err != nil {
		return err
	}
	defer res.Body.Close()
	_, _ = io.CopyN(io.Discard, res.Body, 1<<16) // so that the connection can be used again
	if res.StatusCode/100 != 2 {
		seconds, _ := strconv.ParseUint(res.Header.Get("Retry-After"), 10, 16)
		return statusError{res.StatusCode, time.Duration(seconds) * time.Second}
	}
	return nil
}
