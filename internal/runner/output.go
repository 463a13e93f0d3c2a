package runner

import (
	"context"
	"errors"
	"io/fs"
	"slices"
	"sync/atomic"
	"time"

	"github.com/katacron/katacron/internal/dispatch/ledger"
	"github.com/katacron/katacron/internal/output/worklist"
	"github.com/katacron/katacron/internal/runner/clock"
	"github.com/katacron/katacron/internal/runner/outbox"
	"github.com/katacron/katacron/internal/runner/supervisor"
	"github.com/katacron/katacron/internal/table"
	"github.com/katacron/katacron/proto"
	"github.com/katacron/katacron/proto/client"
)

// This file is the only way by which a run's log leaves the runner. Its waits are in real time, as a reader's are.

const (
	// The daemon waits a little longer than this for a runner to come back.
	longestOutputRetry = 2 * time.Second
	// A daemon that refuses, as one of an earlier version does, is asked again this rarely.
	refusedOutputRetry = 30 * time.Second
	// Pieces start at the least size, and are sized to take about this long to send.
	pieceTime       = 500 * time.Millisecond
	leastPieceBytes = 16 << 10
)

// logsTable says whose each log is, by run. One directory holds the logs of all projects, which may have different
// hubs, so no daemon's word on that is taken.
var logsTable = table.Named[logRow]("runner.logs")

type logRow struct {
	Project proto.UID `json:"project"`
	// MaxBytes is the run_log_bytes that the run started with.
	MaxBytes int64 `json:"max_bytes"`
}

// forgetRemovedLogs drops the rows of the logs that are gone.
func (r *Runner) forgetRemovedLogs() error {
	return r.update(func(b ledger.Ledger) {
		var gone [][]byte
		for key := range b.Tx.Ascend(logsTable.Table, nil, nil) {
			if !r.logs.Has(proto.UID(key)) {
				gone = append(gone, slices.Clone(key))
			}
		}
		for _, key := range gone {
			logsTable.Delete(b.Tx, key)
		}
	})
}

// serveOutput answers the daemon's requests for the output of the project's runs, until ctx ends.
func (p *project) serveOutput(ctx context.Context) {
	pauses := clock.OutagePauses(firstRetry, longestOutputRetry)
	for ctx.Err() == nil {
		cfg := p.r.config()
		var retry <-chan time.Time
		switch err := p.answerOutputRequests(ctx, pauses.Reset); {
		case err == nil: // only a reload can give it anything to answer
		case outbox.Transient(err):
			retry = time.After(pauses.NextBackOff())
		default:
			retry = time.After(refusedOutputRetry)
		}
		select {
		case <-ctx.Done():
		case <-retry:
		case <-cfg.replaced:
		}
	}
}

// answerOutputRequests goes on until the connection breaks. It returns nil if it could only ever refuse, so that a
// hub on another host holds no connection for a runner that shares nothing.
func (p *project) answerOutputRequests(ctx context.Context, connected func()) error {
	api, err := p.api()
	if err != nil {
		return err
	}
	server := &outputServer{p: p, api: api}
	server.pieceBytes.Store(leastPieceBytes)
	var work worklist.List
	defer work.Close()
	for open, err := range api.OutputRequests(ctx, p.r.machine()) {
		if err != nil {
			return err
		}
		connected()
		if !open.EndsOnThisHost && !p.r.config().sharesOutput() && len(open.Requests) == 0 {
			break
		}
		work.Update(ctx, open.Requests, func(ctx context.Context, req proto.OutputRequest) {
			server.answer(ctx, &req, req.Local && open.DaemonIsBeside)
		})
	}
	return nil
}

// outputServer answers the requests that come over one connection.
type outputServer struct {
	p          *project
	api        client.Project
	pieceBytes atomic.Int64
}

// answer sends a piece if share_output is on, or the piece would stay on this host.
func (s *outputServer) answer(ctx context.Context, req *proto.OutputRequest, staysHere bool) {
	r := s.p.r
	answer := s.read(ctx, req, staysHere)
	answer.ID = req.ID
	// The request leaves the daemon's list as soon as the answer is there, which must not cut off its response.
	sending, cancel := context.WithTimeout(r.apiCtx, requestTimeout)
	defer cancel()
	if ctx.Err() != nil {
		return
	}
	began := time.Now()
	// If this fails, the reader asks again.
	_ = s.api.AnswerOutput(sending, proto.OutputAnswerRequest{Actor: r.actor, Label: req.Label, OutputAnswer: answer})
	if sent := int64(len(answer.Piece.Data)); sent >= leastPieceBytes {
		fits := min(sent*int64(pieceTime)/int64(max(time.Since(began), 1)), 4*sent)
		s.pieceBytes.Store(min(max(fits, leastPieceBytes), proto.MaxOutputPieceBytes))
	}
}

func (s *outputServer) read(ctx context.Context, req *proto.OutputRequest, staysHere bool) proto.OutputAnswer {
	r, run := s.p.r, req.RunUID
	var row logRow
	err := r.view(func(b ledger.Ledger) { row, _ = logsTable.Get(b.Tx, run[:]) })
	if err == nil && row.Project != s.p.uid {
		err = fs.ErrNotExist
	}
	most := min(int64(req.MaxBytes), s.pieceBytes.Load())
	deadline := time.Now().Add(time.Duration(req.WaitSeconds) * time.Second)
	for {
		// A run is tracked until its outcome has been sent, so a reader who sees the end finds that too.
		inFlight := r.tracked(run)
		var piece proto.OutputPiece
		if err == nil {
			piece, err = r.logs.Read(run, req.Offset, most)
		}
		piece.Full = !piece.Ended && piece.Size >= supervisor.StartBytes(row.MaxBytes)
		piece.Ended = piece.Ended && !inFlight
		// The setting is read after the log, so that nothing which was written since a reload gets out.
		switch {
		case !staysHere && !r.config().sharesOutput():
			return proto.OutputAnswer{Refusal: proto.OutputNotShared}
		case errors.Is(err, fs.ErrNotExist):
			return proto.OutputAnswer{Refusal: proto.OutputNoLog}
		case err != nil:
			s.p.logger.Warn("cannot read a run's log", "run", run, "error", supervisor.Pathless(err))
			return proto.OutputAnswer{Refusal: proto.OutputUnreadable}
		case len(piece.Data) > 0 || piece.Ended || !time.Now().Before(deadline):
			return proto.OutputAnswer{Piece: piece}
		case !clock.Sleep(ctx, clock.Real{}, supervisor.LogPoll):
			return proto.OutputAnswer{}
		}
	}
}

// sendOutputEnd gives the daemon the end of a failed run's log. It returns only a failure that may pass.
func (p *project) sendOutputEnd(rec *journalRecord) error {
	r := p.r
	if !rec.Evidence.Status.KeepsOutputEnd() || !r.config().sharesOutput() {
		return nil
	}
	end, err := r.logs.End(rec.RunUID)
	if err != nil {
		return nil //nolint:nilerr // it had no processes, or its log has made room since
	}
	ctx, cancel := context.WithTimeout(r.apiCtx, requestTimeout)
	defer cancel()
	api, err := p.api()
	if err == nil {
		err = timeoutAsUnavailable(api.KeepOutputEnd(ctx, proto.OutputEndRequest{Actor: r.actor, OutputEnd: end}))
	}
	if err != nil && !outbox.Transient(err) {
		p.logger.Warn("the daemon does not keep the end of a run's output", "run", rec.RunUID, "error", err)
		return nil
	}
	return err
}
