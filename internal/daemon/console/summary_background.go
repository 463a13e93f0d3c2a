package console

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

const (
	// The background spends this much at a time, and then rests for as long as that took.
	backgroundBudget = 200
	// If no page asks, a pass is followed by the next after idleRestFactor times as long as it took.
	idleRestFactor            = 100
	shortestRest, longestRest = 250 * time.Millisecond, time.Minute
	maxAwaited                = 16
)

// jobBatch is some of one project's jobs.
type jobBatch struct {
	project proto.UID
	jobs    []proto.UID
}

// keepFresh checks jobs in the background, for as long as the console is in use. Otherwise it holds nothing.
func (s *summary) keepFresh(ctx context.Context, inUse func() bool) {
	defer s.reset()
	// The daemon has most to do just after its start.
	for again := time.After(shortestRest); ; {
		select {
		case <-ctx.Done():
			return
		case batch := <-s.awaited:
			s.checkAwaited(batch)
			continue
		case <-s.wanted:
		case <-again:
		}
		if again = nil; !inUse() {
			s.reset()
			continue
		}
		began := time.Now()
		s.checkAll(ctx)
		again = time.After(min(max(shortestRest, idleRestFactor*time.Since(began)), longestRest))
	}
}

// checkAll ignores errors, because a page meets them too and reports them.
func (s *summary) checkAll(ctx context.Context) {
	var projects []proto.Project
	_ = s.store.View(func(v *fold.View) error { projects = slices.Collect(v.Projects()); return nil })
	for _, project := range projects {
		_ = s.takeInChanges(project.UID)
		var jobs []proto.UID
		s.read(project.UID, func(p *projectJobs) { jobs = slices.Collect(maps.Keys(p.outdated)) })
		slices.SortFunc(jobs, proto.UID.Compare) // as they lie in the file
		for len(jobs) > 0 {
			s.giveWay()
			began := time.Now()
			read, _, err := s.check(project.UID, jobs, backgroundBudget, true)
			if err != nil || !s.rest(ctx, time.Since(began)) {
				return
			}
			jobs = jobs[read:]
		}
	}
}

// rest checks meanwhile what pages are waiting for. It reports false if ctx has ended.
func (s *summary) rest(ctx context.Context, length time.Duration) bool {
	for over := time.After(length); ; {
		select {
		case <-ctx.Done():
			return false
		case batch := <-s.awaited:
			s.checkAwaited(batch)
		case <-over:
			return true
		}
	}
}

// giveWay waits a moment while pages are being drawn.
func (s *summary) giveWay() {
	const step, longest = 5 * time.Millisecond, 100 * time.Millisecond
	for waited := time.Duration(0); s.drawing.Load() > 0 && waited < longest; waited += step {
		time.Sleep(step)
	}
}

func (s *summary) checkAwaited(batch jobBatch) {
	s.giveWay()
	// A page meets any error too, and reports it.
	_, _, _ = s.check(batch.project, s.outdatedJobs(batch.project, batch.jobs, noLimit), noLimit, true)
}

func (s *summary) reset() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.changes.stop()
	s.projects = nil
}
