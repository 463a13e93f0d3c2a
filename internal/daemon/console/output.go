package console

import (
	"fmt"
	"net/http"
	"strconv"

	"github.com/katacron/katacron/proto"
)

// A read of a run's output waits this long for more. It is less than the time after which proxies commonly give up.
const outputWaitSeconds = 20

func (v *pageRequest) readOutput(offset int64, waitSeconds int) (out proto.OutputResponse, err error) {
	uid, err := v.uid()
	if err != nil {
		return out, err
	}
	err = v.get(fmt.Sprintf("%s/output?offset=%d&wait_seconds=%d", runPath(uid), offset, waitSeconds), &out)
	return out, err
}

// outputPiece gives the page's script what the API answers. Without an offset it gives the end of the output, which
// is where a failure shows.
func (v *pageRequest) outputPiece() error {
	var reply struct {
		proto.OutputResponse
		Error *proto.Error `json:"error,omitzero"`
	}
	offset, err := strconv.ParseInt(v.query("offset"), 10, 64)
	if err == nil {
		reply.OutputResponse, err = v.readOutput(offset, outputWaitSeconds)
	} else if reply.OutputResponse, err = v.readOutput(0, 0); err == nil && reply.NextOffset() < reply.Size {
		reply.OutputResponse, err = v.readOutput(max(0, reply.Size-proto.MaxOutputPieceBytes), 0)
	}
	if err != nil {
		reply.Error = proto.AsError(err)
	}
	data, err := proto.Encode(&reply)
	if err != nil {
		return err
	}
	v.w.Header().Set("Content-Type", "application/json")
	_, _ = v.w.Write(data) // a browser that has gone needs no answer
	return nil
}

// wholeOutput sends a file with as much of the output as there was when it was asked for.
func (v *pageRequest) wholeOutput() error {
	piece, err := v.readOutput(0, 0)
	if err != nil {
		return err
	}
	uid, _ := v.uid() // it has just been read
	v.w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	v.w.Header().Set("Content-Disposition", `attachment; filename="`+uid.String()+`.log"`)
	for size := piece.Size; ; {
		next := piece.NextOffset()
		if _, err := v.w.Write(piece.Data); err != nil || next >= size || len(piece.Data) == 0 {
			return nil //nolint:nilerr // the browser has gone
		}
		if piece, err = v.readOutput(next, 0); err != nil || piece.Offset != next {
			// The browser must not take what it has got for the whole.
			panic(http.ErrAbortHandler)
		}
	}
}
