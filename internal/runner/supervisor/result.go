package supervisor

import (
	"context"
	"errors"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/katacron/katacron/proto"
)

// Cause is why a run was cut short, as the first line of its summary says it. It is an error, so that it can be the
// cause of a context.
type Cause string

// The causes. They are stored, and sent from a runner to supervisors that an earlier version has started.
const (
	TimedOut   Cause = proto.TimedOutLine
	Cancelled  Cause = proto.CancelledLine
	OverBudget Cause = proto.OverBudgetLine
	// LockLost means that another run of the job may soon be allowed to start.
	LockLost Cause = proto.LockLostLine
	// Stopped means that the run could not go on without its machine, its container or its runner.
	Stopped Cause = proto.RunnerStoppedLine
	// Lost means that nothing saw how the run ended.
	Lost Cause = proto.RunnerLostLine
)

func (c Cause) Error() string { return string(c) }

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
	// Progress is set for a Continuable plan that has not succeeded. ResumeAt is set too if its attempt is not over,
	// and says when a step's retry is due.
	Progress Progress  `json:"progress,omitempty"`
	ResumeAt time.Time `json:"resume_at,omitzero"`
}

// Pathless returns the root cause of an error from the system, without the path that it concerns.
func Pathless(err error) string {
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	return err.Error()
}
