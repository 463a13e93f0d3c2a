package client

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"io"
	"iter"
	"net/http"
	"strings"

	"github.com/go-json-experiment/json"

	"github.com/katacron/katacron/proto"
)

// EventsOptions selects a page of events.
type EventsOptions struct {
	AfterID int64
	Limit   int
}

// Events lists the project's events in the order that the daemon took them in.
func (p Project) Events(ctx context.Context, opts EventsOptions) (proto.EventList, error) {
	query := values("after_id", opts.AfterID, "limit", opts.Limit)
	r := request{method: http.MethodGet, path: "/events", query: query}
	return sendInProject[proto.EventList](ctx, p, r)
}

// Stream yields the events after afterID, and then each as it commits. It ends
// with one error; to go on, call it again with the last ID that it yielded.
// IDs are the same on all members of a cluster, and that call goes to a live one.
// With types, it yields only the events whose type starts with one of them.
func (p Project) Stream(ctx context.Context, afterID int64, types ...string) iter.Seq2[proto.Event, error] {
	return func(yield func(proto.Event, error) bool) {
		query := values("after_id", afterID, "types", strings.Join(types, ","))
		r := request{method: http.MethodGet, path: p.path + "/events/stream", query: query, stream: true}
		res, err := p.client.open(ctx, r)
		if err != nil {
			yield(proto.Event{}, err)
			return
		}
		defer res.Body.Close()
		lines := bufio.NewScanner(res.Body)
		lines.Buffer(nil, 2*proto.MaxEventBytes)
		for failed := false; lines.Scan(); {
			failed = failed || lines.Text() == "event: error"
			data, ok := bytes.CutPrefix(lines.Bytes(), []byte("data: "))
			if !ok {
				continue
			}
			refusal := new(proto.Error)
			if failed && json.Unmarshal(data, refusal) == nil {
				if mayBeTheMembersFault(refusal) {
					p.client.noteFailed(res.from)
				}
				yield(proto.Event{}, refusal)
				return
			}
			var event proto.Event
			if err = json.Unmarshal(data, &event); err != nil {
				break
			}
			if !yield(event, nil) {
				return
			}
		}
		yield(proto.Event{}, res.noAnswer(ctx, cmp.Or(err, lines.Err(), io.ErrUnexpectedEOF)))
	}
}
