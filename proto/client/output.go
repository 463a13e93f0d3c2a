package client

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"io"
	"iter"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/netip"

	"github.com/go-json-experiment/json"

	"github.com/katacron/katacron/proto"
)

// OutputOptions selects a piece of a run's output.
type OutputOptions struct {
	Offset int64
	// WaitSeconds is how long to wait for more, if the log ends at Offset and the run goes on.
	WaitSeconds int64
}

// RunOutput reads a piece of a run's output. To go on, call it again with the piece's NextOffset.
func (p Project) RunOutput(ctx context.Context, run proto.UID, opts OutputOptions) (proto.OutputResponse, error) {
	query := values("offset", opts.Offset, "wait_seconds", opts.WaitSeconds)
	r := request{method: http.MethodGet, path: "/cron/runs/" + run.String() + "/output", query: query}
	return sendInProject[proto.OutputResponse](ctx, p, r)
}

// OutputRequests is the requests that wait for a runner, with what the connection shows of the daemon's place.
type OutputRequests struct {
	Requests []proto.OutputRequest
	// EndsOnThisHost says that the connection does not leave this host. DaemonIsBeside says that it also ends at
	// the daemon itself, and not at a tunnel or a proxy, which could lead anywhere.
	EndsOnThisHost, DaemonIsBeside bool
}

// OutputRequests yields the requests for a machine's output that are open: at once, and then whenever they change.
// The machine's actor may be empty for the caller's. It ends with one error.
func (p Project) OutputRequests(ctx context.Context, machine proto.Machine) iter.Seq2[OutputRequests, error] {
	return func(yield func(OutputRequests, error) bool) {
		var conn net.Conn
		trace := &httptrace.ClientTrace{GotConn: func(info httptrace.GotConnInfo) { conn = info.Conn }}
		query := values("actor", machine.Actor, "machine", machine.Label)
		r := request{method: http.MethodGet, path: p.path + "/cron/output/requests", query: query, stream: true}
		res, err := p.client.open(httptrace.WithClientTrace(ctx, trace), r)
		if err != nil {
			yield(OutputRequests{}, err)
			return
		}
		defer res.Body.Close()
		// An address that is not TCP's stays zero, which is no host's.
		local, _ := netip.ParseAddrPort(conn.LocalAddr().String())
		remote, _ := netip.ParseAddrPort(conn.RemoteAddr().String())
		onThisHost := proto.SameHost(local.Addr(), remote.Addr())

		lines := bufio.NewScanner(res.Body)
		for lines.Scan() {
			data, ok := bytes.CutPrefix(lines.Bytes(), []byte("data: "))
			if !ok {
				continue
			}
			var open proto.OutputRequests
			if err = json.Unmarshal(data, &open); err != nil {
				break
			}
			if !yield(OutputRequests{open.Requests, onThisHost, onThisHost && open.Peer == local.String()}, nil) {
				return
			}
		}
		yield(OutputRequests{}, res.noAnswer(ctx, cmp.Or(err, lines.Err(), io.ErrUnexpectedEOF)))
	}
}

// AnswerOutput answers one of those requests.
func (p Project) AnswerOutput(ctx context.Context, req proto.OutputAnswerRequest) error {
	r := request{method: http.MethodPost, path: "/cron/output/answers", body: req}
	_, err := sendInProject[proto.OutputReceipt](ctx, p, r)
	return err
}

// KeepOutputEnd gives the daemon the end of a failed run's output, and returns once that is on disk.
func (p Project) KeepOutputEnd(ctx context.Context, req proto.OutputEndRequest) error {
	r := request{method: http.MethodPost, path: "/cron/output/ends", body: req}
	_, err := sendInProject[proto.OutputReceipt](ctx, p, r)
	return err
}
