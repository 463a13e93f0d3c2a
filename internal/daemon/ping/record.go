package ping

import (
	"time"

	"github.com/katacron/katacron/cron"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/instant"
	"github.com/katacron/katacron/internal/output"
	"github.com/katacron/katacron/proto"
)

// This file decides which run a ping belongs to, and what it changes there.

const (
	// A client gives up repeating a request within this time of a run's end. After it, the same rid begins a new run,
	// so that a script which always sends one rid is still heard.
	repeatWindow = 15 * time.Minute
	// One ping gives up on at most this many runs, so that it does not hold up other writes.
	maxGivenUp = 100

	noEndSummary = "no ping reported its end"
)

type recorder struct {
	tx      *fold.Tx
	project proto.UID
	job     *proto.Job
	output  output.Pinged
}

func newRecorder(tx *fold.Tx, project proto.UID, job *proto.Job) *recorder {
	return &recorder{tx, project, job, output.Pinged{Tx: tx.Side(), Project: project, Job: job.UID}}
}

// status returns the status that a signal other than a log gives its run.
func (s signal) status() proto.RunStatus {
	switch s {
	case signalStart:
		return proto.RunRunning
	case signalFailure:
		return proto.RunFailed
	default:
		return proto.RunSucceeded
	}
}

func (r *recorder) record(req *request, body []byte) error {
	run, found := r.runOf(req)
	switch {
	case req.signal == signalLog && found:
		r.output.Add(run.UID, body)
		return nil
	case req.signal == signalLog:
		r.output.Hold(req.key, body)
		return nil
	case found && (req.signal == signalStart || run.Status == req.signal.status()):
		// It is a repeat, or a start that its end has overtaken.
		if !r.output.Has(run.UID, body) {
			r.output.Add(run.UID, body)
		}
		return nil
	case !found:
		run = r.newRun(req.key)
		r.output.TakeHeld(run.UID, req.key)
	}
	r.output.Add(run.UID, body)
	run.Status, run.Summary.Message = req.signal.status(), req.outcome
	if req.signal == signalStart {
		return r.observe(&run)
	}
	run.EndedAt = instant.Latest(r.tx.Now(), run.StartedAt) // the clock may have been set back
	if err := r.observe(&run); err != nil {
		return err
	}
	return r.giveUpOnOverdueRuns()
}

// runOf returns the run that a ping continues, if there is one.
func (r *recorder) runOf(req *request) (proto.Run, bool) {
	if req.key == "" {
		return r.latestOpenRun(req.signal)
	}
	run, found := r.tx.LatestPingedRun(r.project, r.job.UID, req.key)
	if run.Status.Finished() {
		return run, r.tx.Now().Sub(run.EndedAt).Abs() < repeatWindow
	}
	// A run that was given up on may still end, but cannot start again.
	return run, found && (run.Status == proto.RunRunning || req.signal != signalStart)
}

func (r *recorder) latestOpenRun(s signal) (proto.Run, bool) {
	status := r.tx.Status(r.project, r.job.UID, proto.PingMachine())
	open := status.Last(proto.HistoryRunning)
	if s == signalStart || open.IsZero() {
		return proto.Run{}, false
	}
	// A success is filed at its run's start, and must not be filed before the failure that it is to end.
	if s.status() == proto.RunSucceeded && s != signalLog && status.Last(proto.HistoryFailed).After(open.HistoryEntry) {
		return proto.Run{}, false
	}
	return r.tx.Run(r.project, open.UID)
}

func (r *recorder) newRun(key string) proto.Run {
	return proto.Run{RunDocument: proto.RunDocument{
		UID: r.tx.NewUID(),
		RunIdentity: proto.RunIdentity{
			JobUID:             r.job.UID,
			DefinitionEventUID: r.job.DefinitionEventUID,
			OccurrenceKey:      key,
			ExecutorLabel:      proto.PingMachine().Label,
		},
		Evidence: proto.Evidence{Summary: proto.Summary{Version: 1}, StartedAt: r.tx.Now()},
	}}
}

func (r *recorder) observe(run *proto.Run) error {
	at := cron.Target{Project: r.project, UID: run.UID, Actor: proto.PingActor}
	o := proto.Observation{RunIdentity: run.RunIdentity, Evidence: run.Evidence, ExpectedRevision: run.Revision}
	_, _, err := cron.Observe(r.tx, at, o)
	return err
}

// giveUpOnOverdueRuns ends as unknown the runs that have gone on for too long, now that another has ended. Nobody else
// would ever end them, and they would keep the job stuck.
func (r *recorder) giveUpOnOverdueRuns() error {
	startedBy := r.tx.Now().Add(-r.job.Definition.LongestReportedRun())
	var overdue []proto.UID
	for entry := range r.tx.RunningAfter(r.project, r.job.UID, proto.PingMachine(), fold.Entry{}) {
		if entry.StartedAt.After(startedBy) || len(overdue) == maxGivenUp {
			break
		}
		overdue = append(overdue, entry.UID)
	}
	for _, uid := range overdue {
		run, found := r.tx.Run(r.project, uid)
		if !found {
			continue
		}
		run.Status, run.Summary.Message = proto.RunUnknown, noEndSummary
		if err := r.observe(&run); err != nil {
			return err
		}
	}
	return nil
}
