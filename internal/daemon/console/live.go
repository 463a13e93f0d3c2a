package console

import (
	"cmp"
	"io"
	"net/http"
	"time"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

const (
	// A page is redrawn at most every livePause, and at least every liveBeat: clocks and connections change without an event.
	livePause = time.Second
	liveBeat  = 10 * time.Second
)

// live tells a page when to fetch itself again. It carries no data, so the pages alone decide who sees what.
func (v *visit) live() error {
	project, err := optionalUID(v.query("project"))
	if err != nil {
		return err
	}
	visible := project.IsZero() && len(v.Projects) == 0
	for _, p := range v.Projects {
		visible = visible || p.UID == project
	}
	changed := make(chan struct{}, 1)
	defer v.Store.Watch(func(change fold.Change) {
		if visible && (change.Project == project || project.IsZero()) || change.Type == proto.TokenRevoked {
			nudge(changed)
		}
	})()
	v.w.Header().Set("Content-Type", "text/event-stream")
	control := http.NewResponseController(v.w)
	for {
		ended := v.enter() != nil
		_, err := io.WriteString(v.w, "data: changed\n\n")
		if cmp.Or(err, control.Flush()) != nil || ended || !v.wait(nil, livePause) || !v.wait(changed, liveBeat) {
			return nil //nolint:nilerr // the status has gone out
		}
	}
}

func (v *visit) wait(changed <-chan struct{}, most time.Duration) bool {
	select {
	case <-changed:
	case <-time.After(most):
	case <-v.stopped:
		return false
	case <-v.r.Context().Done():
		return false
	}
	return true
}
