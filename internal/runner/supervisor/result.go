package supervisor

import (
	"context"
	"errors"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/katacron/katacron/proto"
)

// Cause is why a run was cut short. It is an error, so that it can be the cause of a context.
type Cause string

// The causes. They are stored, and sent from a runner to supervisors that an earlier version has started.
const (
	TimedOut   Cause = "timed_out"
	Cancelled  Cause = "cancelled"
	OverBudget Cause = "budget_exceeded"
	// LockLost means that another run of the job may soon be allowed to start.
	LockLost Cause = "lock_lost"
	// Stopped means that the run could not go on without its machine, its container or its runner.
	Stopped Cause = "runner_stopped"
	// Lost means that nothing saw how the run ended.
	Lost Cause = "runner_lost"
)

func (c Cause) Error() string { return string(c) }

// Line returns the line with which the summary of such a run starts.
func (c Cause) Line() string { return proto.ReasonPrefix + string(c) }

// CauseOf returns why a context has ended, or nothing if it has not.
func CauseOf(ctx context.Context) Cause {
	cause, known := errors.AsType[Cause](context.Cause(ctx))
	if !known && ctx.Err() != nil {
		return Stopped
	}
	return cause
}

// Result is how a run went.
type Result struct {
	// OK says that the run succeeded. A run that was cut short never has.
	OK      bool   `json:"ok"`
	Message string `json:"message"`
	Usage   Usage  `json:"usage,omitzero"`
	Cause   Cause  `json:"cause,omitzero"`
	// EndedAt is on this machine's clock.
	EndedAt time.Time `json:"ended_at,omitzero"`
	// Cursor is what a function has returned. Unlike the rest, it must not be shared.
	Cursor jsontext.Value `json:"cursor,omitzero"`
}

// Pathless returns the root cause of an error from the system, without the path that it concerns.
func Pathless(err error) string {
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	return err.Error()
}
