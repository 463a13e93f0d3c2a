package dispatch

import (
	"cmp"

	"github.com/katacron/katacron/cron"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

// Trigger asks runners to run a job, once for each distinct id.
func Trigger(tx *fold.Tx, at cron.Target, id string) (proto.SignalResponse, error) {
	job, err := cron.Get[proto.JobDefinition](tx.View, at.Project, at.UID)
	if err == nil && job.Deleted() {
		err = proto.Errorf(proto.CodeCronConflict, "job %s is deleted", at.UID).WithHint("restore it first")
	}
	if err := cmp.Or(err, CheckRunnable(&job.Definition)); err != nil {
		return proto.SignalResponse{}, err
	}
	request := proto.Signal{JobUID: at.UID, ID: cmp.Or(id, tx.NewUID().String()), Suspended: !job.Definition.Enabled}
	return signal(tx, at, proto.JobTriggered, request)
}

// Cancel asks the runner of a run to end it.
func Cancel(tx *fold.Tx, at cron.Target) (proto.SignalResponse, error) {
	request := proto.Signal{RunUID: at.UID}
	_, asked := tx.Signal(at.Project, request.Identify())
	switch run, ok := tx.Run(at.Project, at.UID); {
	case !ok:
		return proto.SignalResponse{}, proto.Errorf(proto.CodeNotFound, "this project has no run %s", at.UID)
	case run.Status.Finished() && !asked:
		return proto.SignalResponse{}, proto.Errorf(proto.CodeCronConflict,
			"run %s has ended, as %s", at.UID, run.Status).
			WithData("current", run)
	default:
		return signal(tx, at, proto.RunCancelRequested, request)
	}
}

func signal(tx *fold.Tx, at cron.Target, event proto.EventType, s proto.Signal) (proto.SignalResponse, error) {
	s.UID, s.CreatedAt = s.Identify(), tx.Now()
	if known, ok := tx.Signal(at.Project, s.UID); ok {
		return proto.SignalResponse{Signal: known, Replayed: true}, nil
	}
	err := tx.Emit(fold.Draft{Project: at.Project, Type: event, Actor: at.Actor, Payload: &s})
	return proto.SignalResponse{Signal: s, Events: tx.Receipts()}, err
}
