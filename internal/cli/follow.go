package cli

import (
	"context"
	"time"

	"github.com/katacron/katacron/internal/runner/clock"
	"github.com/katacron/katacron/proto"
	"github.com/katacron/katacron/proto/client"
)

const (
	// A command that follows or waits gives up on a daemon that has been away this long.
	followPatience = 10 * time.Minute
	followRetry    = 250 * time.Millisecond
	// An outage that is shorter than this is not worth a note.
	outageNoteAfter = 3 * time.Second
)

// isOutage reports whether an error may pass with a change of leader, or a restart of the daemon.
func isOutage(err error) bool {
	return err != nil && proto.AsError(err).Code == proto.CodeUnavailable &&
		proto.HoldingState(err) != proto.StateReplaced
}

// followThroughOutages calls follow again after each outage, with the same project even if that was renamed. The
// daemon must answer at the start, so that a wrong address is named promptly.
func (a *app) followThroughOutages(ctx context.Context, p client.Project, follow func(client.Project) error) error {
	found, err := p.Get(a.ctx)
	if err != nil {
		return err
	}
	for {
		cause := follow(p)
		if !isOutage(cause) {
			return cause
		}
		if p, err = a.awaitDaemon(ctx, found.Project.UID, cause); err != nil {
			return err
		}
	}
}

// pollThroughOutages calls look until that reports the end. The pauses between the calls grow up to longest.
func (a *app) pollThroughOutages(
	p client.Project, longest time.Duration, look func(client.Project) (ended bool, err error),
) error {
	const firstPause = 20 * time.Millisecond
	pauses := clock.DoublingPauses(firstPause, longest)
	return a.followThroughOutages(a.ctx, p, func(p client.Project) error {
		for {
			if ended, err := look(p); ended || err != nil {
				return err
			}
			if !clock.Sleep(a.ctx, clock.Real{}, pauses.NextBackOff()) {
				return a.ctx.Err()
			}
		}
	})
}

// awaitDaemon returns a project once its daemon answers again. If ctx ends first, it returns why the daemon is away.
func (a *app) awaitDaemon(ctx context.Context, project proto.UID, cause error) (p client.Project, err error) {
	awaySince, told := time.Now(), false
	for time.Since(awaySince) < followPatience && clock.Sleep(ctx, clock.Real{}, followRetry) {
		c, err := a.reconnect()
		if err == nil {
			p = c.Project(project.String())
			_, err = p.Get(ctx)
		}
		if ctx.Err() != nil {
			break
		}
		if !isOutage(err) {
			return p, err
		}
		cause = err
		if !told && time.Since(awaySince) > outageNoteAfter {
			told = true
			a.note("Waiting to go on, since %v.", cause)
		}
	}
	if a.ctx.Err() != nil {
		return p, a.ctx.Err()
	}
	return p, cause
}

// reconnect looks for the daemon anew. The home's may come back at another address, and its owner token must not go
// to whatever has the old one.
func (a *app) reconnect() (*client.Client, error) {
	if a.connected != nil {
		a.connected.Close()
		a.connected = nil
	}
	c, err := a.connect()
	if err != nil && proto.AsError(err).Code == proto.CodeAuthRequired {
		// The server was named by its URL, and the command began with the owner token.
		return nil, proto.Errorf(proto.CodeUnavailable, "the home's daemon is not running at that address")
	}
	return c, err
}
