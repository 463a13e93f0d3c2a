package api

import (
	"cmp"
	"fmt"
	"math"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

const (
	maxWaitSeconds = 300
	heartbeat      = 15 * time.Second
)

func (s *server) feedRoutes() {
	afterParam := query(huma.TypeInteger, "after_id", "Only events with a higher ID.")
	read(s, op{
		id:      "listEvents",
		path:    projectPath + "/events",
		need:    readIssues,
		summary: "List events in the order they arrived",
		params:  []*huma.Param{afterParam, limitParam},
	}, func(c *call) (proto.EventList, error) {
		return c.reader().Events(c.afterID(), c.limit(proto.DefaultPageSize)), nil
	})
	s.raw(op{
		id:       "streamEvents",
		method:   http.MethodGet,
		path:     projectPath + "/events/stream",
		need:     readIssues,
		produces: "text/event-stream",
		summary:  "Follow events as server-sent events",
		params: []*huma.Param{
			afterParam,
			query(huma.TypeString, "types",
				"Only events whose type starts with one of these, separated by commas."),
		},
	}, nil, nil, stream)
	act(s, op{
		id:      "getInbox",
		method:  http.MethodGet,
		path:    projectPath + "/inbox",
		need:    readIssues,
		summary: "Read an inbox, acknowledging nothing",
		params: []*huma.Param{
			query(huma.TypeString, "for", "The exact address."),
			query(huma.TypeInteger, "wait_seconds", "How long to wait for a request if there is none, at most 300."),
			limitParam,
			cursorParam,
		},
	}, inbox)
}

func (c *call) afterID() int64 {
	return c.number("after_id", cmp.Or(c.r.Header.Get("Last-Event-ID"), c.query("after_id"), "0"), 0, math.MaxInt64)
}

// watch returns a function that waits, at most for the given time, until the
// project or the caller's access may have changed. It returns false when the
// request should end.
func (c *call) watch() (wait func(time.Duration) bool, stop func()) {
	changed := make(chan struct{}, 1)
	project := c.project.UID
	stop = c.Store.Watch(func(change fold.Change) {
		if change.Project == project || change.Type == proto.TokenRevoked || change.Type == proto.ProjectMerged {
			select {
			case changed <- struct{}{}:
			default:
			}
		}
	})
	c.followProject()
	return func(most time.Duration) bool {
		if expiry := c.caller.Token.ExpiresAt; !expiry.IsZero() {
			most = min(most, expiry.Sub(c.Store.Now()))
		}
		select {
		case <-changed:
		case <-time.After(most):
		case <-c.Stopping:
			return false
		case <-c.r.Context().Done():
			return false
		}
		return true
	}, stop
}

func inbox(c *call, _ *none) (page proto.Inbox, err error) {
	wait, stop := c.watch()
	defer stop()
	for start := time.Now(); ; {
		var timeout time.Duration
		err = c.read(func() (err error) {
			seconds := c.number("wait_seconds", cmp.Or(c.query("wait_seconds"), "0"), 0, maxWaitSeconds)
			timeout = time.Duration(seconds) * time.Second
			page, err = c.reader().Inbox(c.query("for"), c.queryUID("cursor"), c.limit(proto.MaxPageSize))
			return err
		})
		left := timeout - time.Since(start)
		if err != nil || len(page.Requests) > 0 || left <= 0 || !wait(left) {
			return page, err
		}
	}
}

// stream checks the caller again for every page, so revocation and expiry end it. So does a
// replacement of the hub, by which its runners learn to let their jobs go.
func stream(c *call, w http.ResponseWriter) error {
	wait, stop := c.watch()
	defer stop()
	var after int64
	var types []string
	err := c.read(func() error {
		after = c.afterID()
		types = strings.Split(c.query("types"), ",")
		return nil
	})
	if err != nil {
		return err
	}
	w.Header().Set("Content-Type", "text/event-stream")
	w.Header().Set("Cache-Control", "no-store")
	control := http.NewResponseController(w)
	for {
		from := after
		page, release, err := c.build(func() (page []byte, err error) {
			err = c.read(func() error {
				page, after = c.eventsAfter(after, types)
				return c.view.CheckNotReplaced(c.project.UID) // nothing more will happen here
			})
			return page, err
		})
		if err != nil {
			data, _ := proto.Encode(proto.AsError(err))
			_, _ = fmt.Fprintf(w, "event: error\ndata: %s\n\n", data)
			return nil //nolint:nilerr // the status may have been sent, so the error is in the stream
		}
		_, err = w.Write(page)
		release()
		if cmp.Or(err, control.Flush()) != nil || after == from && !wait(heartbeat) {
			return nil //nolint:nilerr // the client has gone
		}
	}
}

// eventsAfter returns the next page of a stream, and the ID at which it ends.
// If there are no new events, the page is a keep-alive comment.
func (c *call) eventsAfter(after int64, types []string) (out []byte, through int64) {
	page := c.reader().Events(after, proto.MaxPageSize)
	if len(page.Events) == 0 {
		return []byte(": alive\n\n"), page.NextAfterID
	}
	for _, event := range page.Events {
		matches := func(prefix string) bool { return strings.HasPrefix(string(event.Type), prefix) }
		if slices.ContainsFunc(types, matches) {
			data, err := proto.Encode(&event)
			c.must(err)
			out = fmt.Appendf(out, "id: %d\nevent: %s\ndata: %s\n\n", event.ID, event.Type, data)
		}
	}
	return out, page.NextAfterID
}
