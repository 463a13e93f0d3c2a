package federation

import (
	"crypto/sha256"
	"sync"
	"time"

	"github.com/katacron/katacron/proto"
)

// All transfers together hold at most this much of a hub's memory.
const maxTransferBytes = 256 << 20

// transfers holds the messages that a hub is taking or sending in parts: at most one on each subject.
type transfers struct {
	mu        sync.Mutex
	bySubject map[string]transfer
	bytes     int
}

// transfer is the start of a request, or a whole reply.
type transfer struct {
	of               proto.Hash
	isReply          bool
	data             []byte
	began, touchedAt time.Time
}

func errTransferLost() error {
	return proto.Errorf(proto.CodeUnavailable, "the hub no longer has the other parts of the message")
}

// put needs mu. A transfer without data frees the subject.
func (t *transfers) put(subject string, next transfer) error {
	t.bytes -= len(t.bySubject[subject].data)
	delete(t.bySubject, subject)
	if t.bytes+len(next.data) > maxTransferBytes {
		return proto.Errorf(proto.CodeUnavailable, "the hub has too many large messages under way")
	}
	if len(next.data) > 0 {
		next.touchedAt = time.Now()
		t.bySubject[subject] = next
		t.bytes += len(next.data)
	}
	return nil
}

// receive adds a part to a request. After the last it returns the request, and how long ago its first part came.
func (t *transfers) receive(subject string, p *part) (whole []byte, age time.Duration, err error) {
	if p.Size > maxMessageBytes || p.Offset < 0 || len(p.Data) == 0 || p.Offset > p.Size || p.end() > p.Size {
		return nil, 0, proto.Errorf(proto.CodeValidation,
			"a part must lie within a message of at most %d bytes", maxMessageBytes)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	held := t.bySubject[subject]
	if p.Offset == 0 {
		held = transfer{of: p.Of, began: time.Now()}
	}
	if held.of != p.Of || held.isReply || len(held.data) != p.Offset {
		return nil, 0, errTransferLost()
	}
	held.data = append(held.data, p.Data...)
	if len(held.data) < p.Size {
		return nil, 0, t.put(subject, held)
	}
	if err := t.put(subject, transfer{}); err != nil || sha256.Sum256(held.data) != p.Of {
		return nil, 0, proto.Errorf(proto.CodeValidation, "the parts of the request do not fit together")
	}
	return held.data, time.Since(held.began), nil
}

// offer returns the first part of the reply to a request, and keeps the rest to be fetched.
func (t *transfers) offer(subject string, request, reply []byte, room int) (*part, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.cut(subject, transfer{of: sha256.Sum256(request), isReply: true, data: reply}, 0, room)
}

func (t *transfers) fetch(subject string, wanted *part, room int) (*part, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	held := t.bySubject[subject]
	if held.of != wanted.Of || !held.isReply || wanted.Offset < 0 || wanted.Offset >= len(held.data) {
		return nil, errTransferLost()
	}
	return t.cut(subject, held, wanted.Offset, room)
}

func (t *transfers) cut(subject string, held transfer, offset, room int) (*part, error) {
	next := cutPart(held.of, held.data, offset, room)
	if next.end() == next.Size {
		held = transfer{}
	}
	return next, t.put(subject, held)
}

// dropAbandoned frees the transfers for which no spoke can still be waiting.
func (t *transfers) dropAbandoned(now time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for subject, held := range t.bySubject {
		if now.Sub(held.touchedAt) > lastTimeout {
			_ = t.put(subject, transfer{}) // it adds nothing
		}
	}
}
