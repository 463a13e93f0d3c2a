package dispatch

import (
	"slices"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/instant"
	"github.com/katacron/katacron/proto"
)

// A FireState shows this many of the latest spans.
const fireStateSkips = 50

// FireState returns the status of a job placed on one as runners are told it. It is nil for any
// other job, and on a spoke, which has neither the locks nor the hub's skips.
func FireState(v *fold.View, project proto.UID, job *proto.Job) *proto.FireState {
	d := &job.Definition
	if v.Binding(project).Role == proto.RoleSpoke || d.Native() || d.Placement() != proto.PlaceOne {
		return nil
	}
	status := v.CombineStatuses(project, job.UID, v.Statuses(project, job.UID))
	state := fireStateOf(v, project, job, &status)
	state.LastScheduleTime = instant.Latest(state.LastScheduleTime, v.ScheduledThrough(project, job.UID))
	ledgerOf(v).AddLocksAndCursor(state, project, job)
	return state
}

// MachineFireState returns a job's status on one machine. Its runner adds its own locks and cursor.
func MachineFireState(v *fold.View, project proto.UID, job *proto.Job, machine proto.Machine) *proto.FireState {
	return fireStateOf(v, project, job, new(v.Status(project, job.UID, machine)))
}

func fireStateOf(v *fold.View, project proto.UID, job *proto.Job, status *fold.Status) *proto.FireState {
	run, skip := status.LastRun(), status.LastSkip()
	state := &proto.FireState{
		LastFireTime:        run.StartedAt,
		LastInvocationID:    run.UID,
		LastOutcome:         proto.FireOutcome(status.LastEnded().Result),
		LastSuccessTime:     status.Last(proto.HistorySucceeded).EndedAt,
		ConsecutiveFailures: status.Failures,
		LastSkipTime:        skip.EndedAt,
		LastSkipReason:      proto.FireSkipReason(skip.Result),
		LastManualTrigger:   status.Last(proto.HistoryTriggered).Result,
	}
	skips := ListSkips(v, project, job, fold.SkipQuery{Machine: status.Machine}, fireStateSkips).Skips
	for _, skip := range slices.Backward(skips) {
		state.Skips = append(state.Skips, skip.FireSkip())
		if !skip.Open {
			continue
		}
		state.LastScheduleTime = skip.Last
		if skip.Last.After(state.LastSkipTime) {
			state.LastSkipTime, state.LastSkipReason = skip.Last, skip.Reason
		}
	}
	return state
}
