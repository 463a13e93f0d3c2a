package output

import (
	"cmp"
	"context"

	"github.com/go-json-experiment/json"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/dispatch"
	"github.com/katacron/katacron/proto"
)

// Query is one read of a run's output, by a caller who may have it.
type Query struct {
	Project             proto.UID
	Run                 proto.Run
	Offset, WaitSeconds int64
	Reader              Host
}

// source is where a run's log is.
type source struct {
	run *proto.Run
	// machine is nil if the project has no record of it.
	machine *fold.MachineRecord
	// spoke is set if the machine's runner talks to that, and not to this daemon.
	spoke *proto.Enrollment
	// outOfReach is set if there is no use in asking.
	outOfReach *proto.Error
}

func (s *source) name() string {
	if s.machine != nil {
		return s.machine.Name
	}
	return cmp.Or(s.run.ExecutorLabel, s.run.Actor)
}

// Read returns a piece of a run's output: from its machine or else, if the run has failed, from the end that is kept.
// The output of a pinged run is all kept here.
func (r *Relay) Read(ctx context.Context, q Query) (out proto.OutputResponse, err error) {
	var from source
	if err := r.store.View(func(v *fold.View) error {
		if q.Run.IsPinged() {
			return checkIsOwn(v, q.Project, &q.Run)
		}
		from = r.sourceOf(v, q.Project, &q.Run)
		return cmp.Or(checkHasLog(v, &q.Run), checkIsOwn(v, q.Project, &q.Run))
	}); err != nil {
		return out, err
	}
	if q.Run.IsPinged() {
		return r.readPinged(ctx, &q)
	}
	cause := from.outOfReach
	if cause == nil {
		answer := r.ask(ctx, &from, &q)
		if answer.Refusal == "" {
			return proto.OutputResponse{OutputPiece: answer.Piece}, nil
		}
		cause = from.explain(answer.Refusal)
	}
	if keepsOutputToItself(from.machine) || cause.Code == proto.CodeForbidden {
		return out, cause
	}
	return r.readKeptEnd(&q, cause)
}

func (r *Relay) ask(ctx context.Context, from *source, q *Query) proto.OutputAnswer {
	req := proto.OutputRequest{
		Label:       q.Run.ExecutorLabel,
		RunUID:      q.Run.UID,
		Offset:      q.Offset,
		MaxBytes:    proto.MaxOutputPieceBytes,
		WaitSeconds: q.WaitSeconds,
	}
	if from.spoke != nil {
		return r.askSpoke(ctx, from.spoke, req)
	}
	runner := supplier{project: q.Project, machine: q.Run.Machine()}
	return r.askRunner(ctx, runner, from.machine, question{req, q.Reader})
}

// readKeptEnd returns the cause if nothing is kept.
func (r *Relay) readKeptEnd(q *Query, cause *proto.Error) (out proto.OutputResponse, err error) {
	err = r.store.View(func(v *fold.View) error {
		end, ok := loadEnd(v, q.Project, q.Run.UID)
		if !ok {
			return withoutKeptEnd(cause, q.Run.Status)
		}
		out.OutputPiece = pieceOf(&end, q.Offset)
		out.Ended, out.KeptBecause = true, cause
		return nil
	})
	return out, err
}

// pieceOf returns what an end has from an offset on.
func pieceOf(end *proto.OutputEnd, offset int64) proto.OutputPiece {
	size := end.Offset + int64(len(end.Data))
	offset = max(offset, end.Offset)
	return proto.OutputPiece{Offset: offset, Data: end.Data[min(offset, size)-end.Offset:], Size: size}
}

func withoutKeptEnd(cause *proto.Error, status proto.RunStatus) error {
	switch {
	case status.KeepsOutputEnd():
		cause.Message += ", and the end of the run's output is not kept here"
	case status.Finished():
		cause.Message += ", and only the output of runs that have failed is kept here"
	}
	return cause
}

// checkHasLog refuses a run whose job, as it was then, gives no runner a process to start.
func checkHasLog(v *fold.View, run *proto.Run) error {
	record, ok := v.LookupRecord(run.DefinitionEventUID)
	var job proto.Document[proto.JobDefinition]
	if !ok || json.Unmarshal(v.Event(record).Payload, &job) != nil {
		return nil //nolint:nilerr // it is a workflow's run, or only its machine can tell
	}
	none := func(because string) *proto.Error {
		return proto.Errorf(proto.CodeNotFound, "run %s has no log, since %s", run.UID, because)
	}
	switch d := &job.Definition; {
	case d.Placement() == proto.PlaceExternal:
		return none("no runner started it: its job is wrapped, or run by another scheduler").
			WithHint("its output went to whatever started it")
	case d.Action.Function != nil && d.Runner.Retries > 0:
		return nil // it has notes on its attempts
	case d.Action.Function != nil:
		return none("it called a function").WithHint("`kata cron run show %s` has the outcome", run.UID)
	case !d.StartsProcesses():
		return none("it was a notification")
	default:
		return nil
	}
}

// checkIsOwn refuses, on a spoke, the run of another machine.
func checkIsOwn(v *fold.View, project proto.UID, run *proto.Run) error {
	if binding := v.Binding(project); binding.Role == proto.RoleSpoke && binding.Terms.Actor != run.Actor {
		const message = "run %s is %s's, and a spoke shows the output of its own runs alone"
		return proto.Errorf(proto.CodeForbidden, message, run.UID, run.Actor).
			WithHint("ask the hub, with a token that has the operate role there")
	}
	return nil
}

func (r *Relay) sourceOf(v *fold.View, project proto.UID, run *proto.Run) source {
	from := source{run: run}
	m, known := v.Machine(project, run.Machine())
	if !known {
		const message = "no runner has told this daemon of machine %s, so run %s was wrapped or recorded " +
			"from outside, or else started by a runner or beside a spoke of an earlier version"
		from.outOfReach = proto.Errorf(proto.CodeNotFound, message, from.name(), run.UID).
			WithHint("upgrade kata on that machine; `kata runner logs %s` there shows a runner's log", run.UID)
		return from
	}
	from.machine = m
	if m.Settings.Removed {
		from.outOfReach = proto.Errorf(proto.CodeNotFound, "machine %s has been removed", m.Name)
		return from
	}
	presence := r.fleet.StatusOf(v, project, m).Spoke
	if presence.State == dispatch.NoSpoke {
		return from
	}
	e, enrolled := spokeOf(v, project, m)
	switch {
	case keepsOutputToItself(m):
		from.outOfReach = from.explain(proto.OutputNotShared)
	case !enrolled:
		from.outOfReach = proto.Errorf(proto.CodeNotFound, "the spoke of machine %s has been revoked", m.Name)
	case presence.State != dispatch.Connected:
		from.outOfReach = proto.Errorf(proto.CodeUnavailable, "machine %s is offline", m.Name).
			WithHint("`kata machine show %s` says when it was last seen", m.Name)
	default:
		from.spoke = &e
	}
	return from
}

// spokeOf returns a machine's spoke. Several may share an actor, and it is then the one that reported the machine.
func spokeOf(v *fold.View, project proto.UID, m *fold.MachineRecord) (found proto.Enrollment, ok bool) {
	for e := range v.SpokesOf(project, m.Actor) {
		if !ok || e.SpokeInstance == m.ReportedBy {
			found, ok = e, true
		}
	}
	return found, ok
}

func (s *source) explain(refusal proto.OutputRefusal) *proto.Error {
	name, run := s.name(), s.run.UID
	const readThere = "`kata runner logs %s` on that machine reads the log from its disk"
	switch refusal {
	case proto.OutputNotShared:
		const message = "machine %s has share_output off, so the output of its runs can be read only on its own host"
		return proto.Errorf(proto.CodeForbidden, message, name).
			WithHint(readThere+"; share_output = true in its runner's config lets the hub show it", run)
	case proto.OutputNoLog:
		if s.machine != nil && s.machine.Settings.JoinedAt.After(s.run.CreatedAt) {
			const message = "the machine %s that began run %s has been removed, and the present one has no log of it"
			return proto.Errorf(proto.CodeNotFound, message, name, run)
		}
		const message = "machine %s has no log of run %s: it has made room for newer ones, " +
			"or is older than that runner's state or version, or the run was wrapped"
		return proto.Errorf(proto.CodeNotFound, message, name, run).
			WithHint("all_log_bytes in its runner's config says how much it keeps")
	case proto.OutputNoRunner:
		return proto.Errorf(proto.CodeUnavailable, "no runner is connected on machine %s", name).
			WithHint(readThere, run)
	case proto.OutputNoAnswer:
		return proto.Errorf(proto.CodeUnavailable, "machine %s did not answer in time", name)
	case tooManyReads:
		return proto.Errorf(proto.CodeUnavailable, "too many reads of output are under way to ask machine %s", name).
			WithHint("try again in a moment")
	case stopping:
		return proto.Errorf(proto.CodeUnavailable, "the daemon is stopping")
	default:
		return proto.Errorf(proto.CodeConflict, "machine %s cannot read its log of run %s", name, run).
			WithHint("its runner's log says why")
	}
}
