package runner

import (
	"context"
	"slices"
	"strings"

	"github.com/katacron/katacron/internal/dispatch/ledger"
	"github.com/katacron/katacron/internal/instant"
	"github.com/katacron/katacron/proto"
)

// A runner keeps no account of how its jobs have fared. It asks for the status that a daemon has
// folded from the runs and skips, and adds only what has not reached that daemon.

// A status shows this many of the skips that are unsent.
const maxUnsentShown = 50

// readFireState returns a job's status, whether the hub has handled the occurrence of its dated
// trigger, and whether a part is missing because a daemon could not be asked.
func (t *task) readFireState(d *assignedJob) (state proto.FireState, handled, partial bool) {
	// These are read first, so that one which is sent meanwhile is seen twice rather than not at all.
	// If the runner's state cannot be read, Status fails when it counts the buffered runs.
	var unsent []unsentSkip
	_ = t.p.r.view(func(b ledger.Ledger) { unsent = slices.Collect(unsentSkipsTable.Rows(b.Tx, d.Job.UID[:], nil)) })
	state, handled, err := t.askForStatus(d)
	partial = err != nil
	// A spoke has this runner's own skips before the hub does.
	if d.usesSharedLedger() && (partial || d.Role == proto.RoleSpoke) {
		own, _ := t.askForOwnStatus(d)
		for _, skip := range own.Skips {
			if skip.Runner != "" {
				addSkip(&state, skip)
			}
		}
	}
	for _, skip := range unsent[max(len(unsent)-maxUnsentShown, 0):] {
		addSkip(&state, (&proto.ListedSkip{SkippedSpan: skip.Span}).FireSkip())
		trigger, isTrigger := strings.CutPrefix(skip.Span.Key, proto.ManualKeyPrefix)
		if isTrigger && !skip.Span.LeftToOthers && !skip.Span.SkippedAt.Before(state.LastFireTime) {
			state.LastManualTrigger = trigger
		}
	}
	_ = t.p.r.view(func(b ledger.Ledger) {
		if d.usesSharedLedger() {
			state.LastScheduleTime = instant.Latest(state.LastScheduleTime, b.Through(d.Job.UID))
		} else {
			b.AddLocksAndCursor(&state, d.ProjectUID, &d.Job)
		}
	})
	return state, handled, partial
}

// askForStatus asks the hub about a job placed on one, and the runner's own daemon about any other.
func (t *task) askForStatus(d *assignedJob) (state proto.FireState, handled bool, err error) {
	if !d.usesSharedLedger() {
		state, err = t.askForOwnStatus(d)
		return state, false, err
	}
	peek := &proto.ClaimOp{Kind: proto.OpPeek}
	if due, dated := d.datedOccurrence(); dated {
		peek.Due = due
	}
	result, err := t.p.askLedger(d, peek)
	if err == nil && result.State == nil {
		err = proto.Errorf(proto.CodeUnavailable, "the hub does not have the job")
	}
	if err != nil {
		return state, false, err
	}
	return *result.State, result.Verdict == proto.VerdictTaken, nil
}

func (t *task) askForOwnStatus(d *assignedJob) (proto.FireState, error) {
	r := t.p.r
	api, err := t.p.api()
	if err != nil {
		return proto.FireState{}, err
	}
	// The time limit runs while it waits its turn, so that a silent daemon is waited for once, and not for each job.
	ctx, cancel := context.WithTimeout(r.apiCtx, requestTimeout)
	defer cancel()
	select {
	case r.statusSlots <- struct{}{}:
		defer func() { <-r.statusSlots }()
	case <-ctx.Done():
		return proto.FireState{}, ctx.Err()
	}
	return api.MachineStatus(ctx, d.Job.UID, proto.Machine{Actor: r.actor, Label: r.config().Label})
}

// addSkip puts a span among a state's, in place of a shorter account of itself.
func addSkip(state *proto.FireState, skip proto.FireSkip) {
	for i, known := range state.Skips {
		alike := known.Runner == skip.Runner && known.Key == skip.Key && known.Reason == skip.Reason
		if !alike || skip.First.Before(known.First) || skip.First.After(known.Last) {
			continue
		}
		if !skip.Last.After(known.Last) {
			return
		}
		state.Skips = slices.Delete(state.Skips, i, i+1)
		break
	}
	state.Skips = append(state.Skips, skip)
	slices.SortStableFunc(state.Skips, func(a, b proto.FireSkip) int { return a.First.Compare(b.First) })
	if skip.SkippedAt.After(state.LastSkipTime) {
		state.LastSkipTime, state.LastSkipReason = skip.SkippedAt, skip.Reason
	}
}
