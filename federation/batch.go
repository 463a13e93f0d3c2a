package federation

import (
	"encoding/base64"
	"encoding/hex"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/katacron/katacron/eventlog"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

type wireEvent struct {
	Event jsontext.Value `json:"event"`
	Hash  proto.Hash     `json:"hash"`
	Tag   eventlog.Tag   `json:"tag,omitzero"`
}

func (w wireEvent) unseal() (*fold.Sealed, error) {
	var content proto.Content
	if err := proto.Decode(w.Event, &content); err != nil {
		return nil, err
	}
	return fold.VerifyEvent(content, w.Hash)
}

// appendEvents writes the JSON of events from the log, whose bytes the encoder would parse once more.
func appendEvents(b []byte, events []wireEvent) []byte {
	size := 0
	for i := range events {
		size += len(events[i].Event) + eventOverhead
	}
	b = append(slices.Grow(b, size), '[')
	for _, e := range events {
		if b = append(append(b, `{"event":`...), e.Event...); len(e.Event) == 0 {
			b = append(b, "null"...)
		}
		b = hex.AppendEncode(append(b, `,"hash":"`...), e.Hash[:])
		if e.Tag != (eventlog.Tag{}) {
			b = base64.StdEncoding.AppendEncode(append(b, `","tag":"`...), e.Tag[:])
		}
		b = append(b, `"},`...)
	}
	return append(b[:len(b)-1], ']')
}

// batch is the events of one message, as it is filled.
type batch struct {
	events []wireEvent
	bytes  int
}

// add copies a record into the batch, unless the batch is full.
func (b *batch) add(r eventlog.Record, tag eventlog.Tag) bool {
	size := b.bytes + len(r.Data) + eventOverhead
	if len(b.events) == maxBatchEvents || size > maxBatchBytes {
		return false
	}
	b.events, b.bytes = append(b.events, wireEvent{Event: slices.Clone(r.Data), Hash: r.Hash, Tag: tag}), size
	return true
}

const unsealChunk = 32

// unsealing is the events of one message, which spare cores check ahead of their reader.
type unsealing struct {
	wire   []wireEvent
	events []*fold.Sealed
	errs   []error
	taken  atomic.Int64 // how many chunks have been begun
	done   []sync.WaitGroup
}

func unsealAhead(wire []wireEvent) *unsealing {
	u := &unsealing{wire: wire, events: make([]*fold.Sealed, len(wire)), errs: make([]error, len(wire))}
	u.done = make([]sync.WaitGroup, (len(wire)+unsealChunk-1)/unsealChunk)
	for i := range u.done {
		u.done[i].Add(1)
	}
	for range min(runtime.GOMAXPROCS(0), len(u.done)) - 1 {
		go func() {
			for more := true; more; {
				more = u.unsealNext()
			}
		}()
	}
	return u
}

func (u *unsealing) unsealNext() bool {
	chunk := int(u.taken.Add(1) - 1)
	if chunk >= len(u.done) {
		return false
	}
	defer u.done[chunk].Done()
	for i := chunk * unsealChunk; i < min((chunk+1)*unsealChunk, len(u.wire)); i++ {
		u.events[i], u.errs[i] = u.wire[i].unseal()
	}
	return true
}

// at returns an event, or what is wrong with it. Rather than wait for its chunk, it works on the next.
func (u *unsealing) at(i int) (*fold.Sealed, error) {
	chunk := i / unsealChunk
	for int(u.taken.Load()) <= chunk+1 && u.unsealNext() {
		continue
	}
	u.done[chunk].Wait()
	return u.events[i], u.errs[i]
}

// unsealAll returns the events, or the first thing that is wrong with one.
func unsealAll(wire []wireEvent) ([]*fold.Sealed, error) {
	u := unsealAhead(wire)
	for i := range wire {
		if _, err := u.at(i); err != nil {
			return nil, err
		}
	}
	return u.events, nil
}
