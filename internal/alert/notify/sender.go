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

var cursorsTable = eventlog.Table{Name: "webhook.cursors"} // name -> the last event that is dealt with

const (
	postTimeout           = 15 * time.Second
	firstRetry, lastRetry = 500 * time.Millisecond, 5 * time.Minute
	// One look reads this many events, and ends early once it has this many messages.
	maxScan, maxMessages = 5000, 100
)

// Sender serves one endpoint. A message that is not taken holds up those behind it, and none is dropped.
type Sender struct {
	endpoint Endpoint
	store    *fold.Store
	logger   hclog.Logger
	client   *http.Client
	after    int64

	mu     sync.Mutex
	status proto.WebhookStatus
}

// Open returns a sender for each endpoint. A new one starts from the present; the places of those that are gone are forgotten.
func Open(ctx context.Context, store *fold.Store, endpoints []Endpoint, logger hclog.Logger) (senders []*Sender, err error) {
	err = store.Update(ctx, func(tx *fold.Tx) error {
		gone := map[string]bool{}
		for name := range tx.Side().Ascend(cursorsTable, nil, nil) {
			gone[string(name)] = true
		}
		senders = nil
		for _, e := range endpoints {
			s := &Sender{endpoint: e, store: store, logger: logger.With("webhook", e.Name), after: tx.Head().Seq, status: proto.WebhookStatus{Name: e.Name}}
			s.client = &http.Client{
				Timeout: postTimeout, Transport: &http.Transport{Proxy: http.ProxyFromEnvironment, ForceAttemptHTTP2: true, IdleConnTimeout: time.Minute},
				CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
			}
			if cursor := tx.Side().Get(cursorsTable, []byte(e.Name)); len(cursor) == 8 {
				s.after = int64(binary.BigEndian.Uint64(cursor))
			} else {
				s.put(tx, s.after)
			}
			senders = append(senders, s)
			delete(gone, e.Name)
		}
		for name := range gone {
			tx.Side().Delete(cursorsTable, []byte(name))
		}
		return nil
	})
	return senders, err
}

func (s *Sender) put(tx *fold.Tx, after int64) {
	tx.Side().Put(cursorsTable, []byte(s.endpoint.Name), binary.BigEndian.AppendUint64(nil, uint64(after)))
}

// Status says how the endpoint stands.
func (s *Sender) Status() proto.WebhookStatus {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.status
}

// Run sends until ctx ends.
func (s *Sender) Run(ctx context.Context) {
	defer s.client.CloseIdleConnections()
	news := make(chan struct{}, 1)
	defer s.store.Watch(func(change fold.Change) {
		if len(news) == 0 && (change.Type == proto.IssueCreated || change.Type == proto.IssueMetadataUpdated || change.Type == proto.IssueDateReached) {
			news <- struct{}{} // the writer is the only one to send
		}
	})()
	retry := &backoff.ExponentialBackOff{
		InitialInterval:     firstRetry * 3 / 4,
		MaxInterval:         lastRetry * 3 / 4,
		Multiplier:          2,
		RandomizationFactor: 1.0 / 3,
	}
	for {
		wake, later := news, (<-chan time.Time)(nil)
		err := s.catchUp(ctx)
		if ctx.Err() != nil {
			return
		}
		if s.note(err); err == nil {
			retry.Reset()
		} else {
			pause := retry.NextBackOff()
			if asked, ok := errors.AsType[refused](err); ok {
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

func (s *Sender) note(err error) {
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
				if scanned++; scanned > maxScan || len(batches) == maxMessages {
					more = true
					break
				}
				if through = r.Seq; !r.Stream.IsZero() {
					if messages := s.endpoint.messages(v, r); len(messages) > 0 {
						batches = append(batches, batch{r.Seq, messages})
					}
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
		// Without a message, the place is stored only after a long stretch, which a restart would otherwise read again.
		if s.after = through; !more {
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
	return s.store.Update(context.WithoutCancel(ctx), func(tx *fold.Tx) error { s.put(tx, after); return nil })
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

// refused is an answer other than success.
type refused struct {
	status     int
	retryAfter time.Duration
}

func (r refused) Error() string { return fmt.Sprintf("the endpoint answered HTTP %d", r.status) }

func (s *Sender) post(ctx context.Context, m *message) error {
	body, err := proto.Encode(m)
	if err != nil {
		return err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, s.endpoint.URL, bytes.NewReader(body))
	if err != nil {
		return errors.New("the url is not valid")
	}
	// The machine's time and not the daemon's, since the receiver compares it with its own.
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
		return refused{res.StatusCode, time.Duration(seconds) * time.Second}
	}
	return nil
}
