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
	// A page is redrawn at most every minRedrawInterval. It is also redrawn at least every maxRedrawInterval,
	// because clocks and connections change without an event.
	minRedrawInterval = time.Second
	maxRedrawInterval = 10 * time.Second
	// A page costs more with each machine, so in a large fleet it waits this long for each.
	redrawIntervalPerMachine = 5 * time.Millisecond
)

// live tells a page when to fetch itself again. It carries no data, so the pages alone decide who sees what.
func (v *pageRequest) live() error {
	project, err := optionalUID(v.query("project"))
	if err != nil {
		return err
	}
	caller := v.caller
	changed := make(chan struct{}, 1)
	defer v.Store.Watch(func(change fold.Change) {
		isShown := caller.Sees(change.Project) && (change.Project == project || project.IsZero())
		if isShown || change.Type == proto.TokenRevoked {
			wake(changed)
		}
	})()
	v.w.Header().Set("Content-Type", "text/event-stream")
	control := http.NewResponseController(v.w)
	for {
		ended := v.authorize() != nil
		_, err := io.WriteString(v.w, "data: changed\n\n")
		failed := cmp.Or(err, control.Flush()) != nil
		if failed || ended || !v.wait(nil, v.redrawInterval(project)) || !v.wait(changed, maxRedrawInterval) {
			return nil //nolint:nilerr // the status has already been sent
		}
	}
}

func (v *pageRequest) redrawInterval(project proto.UID) time.Duration {
	var machines int
	// If the store is damaged, the page reports it.
	_ = v.Store.View(func(view *fold.View) error {
		for p := range view.ProjectsWithMachines() {
			if p == project || project.IsZero() {
				machines += len(view.Machines(p).All())
			}
		}
		return nil
	})
	return min(max(minRedrawInterval, time.Duration(machines)*redrawIntervalPerMachine), maxRedrawInterval)
}

// awaitChecks has a page drawn again in a second, if it shows a state that is about to be checked again. In a large
// fleet some always is, and the page waits for its stream.
func (v *pageRequest) awaitChecks(isOutdated bool) {
	v.Changing = v.Changing || isOutdated && v.redrawInterval(v.Project.UID) == minRedrawInterval
}

func (v *pageRequest) wait(changed <-chan struct{}, most time.Duration) bool {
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

// wake signals a waiter without blocking.
func wake(waiter chan<- struct{}) {
	select {
	case waiter <- struct{}{}:
	default:
	}
}
