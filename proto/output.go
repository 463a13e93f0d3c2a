package proto

import (
	"cmp"
	"math"
	"net/netip"
)

// A run's output is a log on its machine, which only ever grows. It is read in pieces, by offset, so a reader can go
// on after any break. It is never part of an event.

const (
	// MaxOutputPieceBytes bounds what one read gives.
	MaxOutputPieceBytes = 256 << 10
	// MaxOutputEndBytes bounds the end of a failed run's output that a daemon keeps.
	MaxOutputEndBytes = 32 << 10
	// MaxOutputWaitSeconds bounds how long one read waits for more output.
	MaxOutputWaitSeconds = 30
)

// OutputPiece is a stretch of a run's log.
type OutputPiece struct {
	// Offset is where Data starts in the log.
	Offset int64  `json:"offset"`
	Data   []byte `json:"data"`
	// Size is how long the log is now, and Ended says that the run is over and the log will not grow.
	Size  int64 `json:"size"`
	Ended bool  `json:"ended"`
	// Full says that the log takes no more until the run has ended, when it gets the end of the output.
	Full bool `json:"full,omitzero"`
}

// NextOffset returns where the next piece starts.
func (p *OutputPiece) NextOffset() int64 { return p.Offset + int64(len(p.Data)) }

func (p *OutputPiece) validate() error {
	return cmp.Or(
		checkRange("offset", p.Offset, 0, math.MaxInt64-MaxOutputPieceBytes),
		checkRange("data", int64(len(p.Data)), 0, MaxOutputPieceBytes),
		checkRange("size", p.Size, 0, math.MaxInt64),
	)
}

// OutputResponse answers a read of a run's output.
type OutputResponse struct {
	OutputPiece
	// KeptBecause is set if the piece is from the end that the daemon keeps, and says why the machine's log cannot be
	// read. The piece may then start later than was asked for. With the code unavailable, the cause may pass.
	KeptBecause *Error `json:"kept_because,omitzero"`
}

// OutputRequest asks a runner for a piece of a log.
type OutputRequest struct {
	ID       UID    `json:"id"`
	Label    string `json:"executor_label"`
	RunUID   UID    `json:"run_uid"`
	Offset   int64  `json:"offset,omitzero"`
	MaxBytes int    `json:"max_bytes"`
	// WaitSeconds is how long to wait for more, if the log ends at Offset and the run goes on.
	WaitSeconds int64 `json:"wait_seconds,omitzero"`
	// Local says that the reader is on the host of the daemon that the runner talks to.
	Local bool `json:"local,omitzero"`
}

// OutputRequests holds all the requests that wait for a runner. Each list replaces the one before.
type OutputRequests struct {
	Requests []OutputRequest `json:"requests"`
	// Peer is the address that the daemon sees the runner's connection come from.
	Peer string `json:"peer"`
}

// OutputRefusal says why a machine gives no piece. It is one of a few words, so that no error can quote output.
type OutputRefusal string

// The refusals. Only a spoke gives the last two.
const (
	OutputNotShared  OutputRefusal = "not_shared"
	OutputNoLog      OutputRefusal = "no_log"
	OutputUnreadable OutputRefusal = "unreadable"
	OutputNoRunner   OutputRefusal = "no_runner"
	OutputNoAnswer   OutputRefusal = "no_answer"
)

// OutputAnswer answers an OutputRequest, with a piece or a refusal.
type OutputAnswer struct {
	ID      UID           `json:"id"`
	Piece   OutputPiece   `json:"piece,omitzero"`
	Refusal OutputRefusal `json:"refusal,omitzero"`
}

// Validate checks the piece's bounds.
func (a *OutputAnswer) Validate() error { return a.Piece.validate() }

// OutputAnswerRequest gives a daemon its runner's answer.
type OutputAnswerRequest struct {
	Actor string `json:"actor,omitzero"`
	Label string `json:"executor_label"`
	OutputAnswer
}

// OutputEnd is the end of the log of a run that has failed.
type OutputEnd struct {
	RunUID UID `json:"run_uid"`
	// Offset is where Data starts in the log.
	Offset int64  `json:"offset"`
	Data   []byte `json:"data"`
}

// Validate checks the end's bounds.
func (e *OutputEnd) Validate() error {
	return cmp.Or(
		required("run_uid", !e.RunUID.IsZero()),
		checkRange("offset", e.Offset, 0, math.MaxInt64-MaxOutputPieceBytes),
		checkRange("data", int64(len(e.Data)), 0, MaxOutputEndBytes),
	)
}

// OutputEndRequest gives a daemon the end of a run's output to keep. It can be sent again.
type OutputEndRequest struct {
	Actor string `json:"actor,omitzero"`
	OutputEnd
}

// KeepsOutputEnd reports whether the end of the output of a run with this status is kept.
func (s RunStatus) KeepsOutputEnd() bool { return s == RunFailed || s == RunUnknown }

// OutputReceipt says that a daemon has taken an answer or an end.
type OutputReceipt struct{}

// SameHost reports whether a connection between two addresses stays on one host.
func SameHost(local, remote netip.Addr) bool {
	return remote.IsLoopback() || remote.IsValid() && remote.Unmap() == local.Unmap()
}
