package runner

import (
	"context"
	"runtime"
	"sync"
	"time"

	"github.com/katacron/katacron/internal/runner/outbox"
	"github.com/katacron/katacron/proto"
)

// This file tells the daemon what this machine is, and takes in what the daemon says of it.

const (
	// The daemon judges silence by real time, so this does not follow the runner's clock.
	checkInEvery = 5 * time.Second
	// A daemon that does not take the last check-in finds the runner silent soon after.
	lastCheckInTimeout = time.Second
)

// checkIns keeps a project's check-ins in order.
type checkIns struct {
	mu      sync.Mutex
	stopped bool
	// failed says that the last did not get through, and refusal is the last refusal that was logged.
	failed  bool
	refusal string
}

// machine returns this machine as the runner names it. Its token or its spoke may fix another actor.
func (r *Runner) machine() proto.Machine {
	return proto.Machine{Actor: r.actor, Label: r.config().Label}
}

func (r *Runner) info(state proto.RunnerState) proto.RunnerInfo {
	cfg := r.config()
	return proto.RunnerInfo{
		Label:        cfg.Label,
		StartUID:     r.startUID,
		State:        state,
		Version:      r.opts.Version,
		OS:           runtime.GOOS,
		Arch:         runtime.GOARCH,
		Tags:         cfg.Tags,
		Jobs:         cfg.Jobs,
		Agents:       cfg.OnlyAgents,
		SharesOutput: cfg.sharesOutput(),
	}
}

// checkIn reports whether it got through after one that did not. The roster may then be another.
func (p *project) checkIn(ctx context.Context) (recovered bool) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	return p.sendCheckIn(ctx, proto.RunnerUp)
}

func (p *project) sendCheckIn(ctx context.Context, state proto.RunnerState) (recovered bool) {
	c := &p.checkIns
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.stopped {
		return false
	}
	c.stopped = state == proto.RunnerStopped

	api, err := p.api()
	if err == nil {
		_, err = api.CheckIn(ctx, proto.CheckInRequest{Actor: p.r.actor, Runner: p.r.info(state)})
	}
	recovered, c.failed = c.failed && err == nil, err != nil
	if mustStartNothing(err) {
		p.reread() // the roster is refused too, and the runner lets go of its jobs
	}
	// Whoever follows the project logs a daemon that is away.
	if err != nil && !outbox.Unavailable(timeoutAsUnavailable(err)) && err.Error() != c.refusal {
		c.refusal = err.Error()
		p.logger.Warn("the daemon does not list this machine", "error", err, "hint", proto.AsError(err).Hint)
	}
	return recovered
}

// keepCheckingIn goes on until the runner takes no more work, and then says so.
func (p *project) keepCheckingIn(ctx context.Context) {
	ticker := time.NewTicker(checkInEvery)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			if p.checkIn(ctx) {
				p.reread()
			}
		case <-ctx.Done():
			last, cancel := context.WithTimeout(p.r.apiCtx, lastCheckInTimeout)
			defer cancel()
			p.sendCheckIn(last, proto.RunnerStopped)
			return
		}
	}
}

// noteMachine takes in what a roster, which covers one job or all, says of this machine.
func (p *project) noteMachine(roster *proto.Roster, only proto.UID) {
	m := roster.Machine
	before := p.machine.Swap(m)
	switch wasIdle := before != nil && before.Idle != ""; {
	case m != nil && m.Idle != "" && !wasIdle:
		p.logger.Info("this machine starts no runs", "project", roster.Project.Name, "because", m.Idle)
	case m != nil && m.Idle == "" && wasIdle:
		p.logger.Info("this machine starts runs again", "project", roster.Project.Name)
	}
	if !only.IsZero() {
		return
	}
	p.drainEndsIn.Store(0)
	if m != nil && m.Idle != "" && m.ResumesAt.After(roster.Now) {
		p.drainEndsIn.Store(int64(m.ResumesAt.Sub(roster.Now)))
	}
}
