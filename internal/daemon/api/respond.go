package api

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strconv"

	"github.com/katacron/katacron/proto"
)

// build makes the bytes of a read's response, and counts them against the response budget until release is called.
func (s *server) build(produce func() ([]byte, error)) (data []byte, release func(), err error) {
	s.building <- struct{}{}
	defer func() { <-s.building }()
	if data, err = produce(); err != nil {
		return nil, nil, err
	}
	release, err = s.Responses.Hold(len(data))
	return data, release, err
}

// respondToRead sends what load returns, within the response budget.
func (s *server) respondToRead(w http.ResponseWriter, load func() (any, error)) error {
	data, release, err := s.build(func() ([]byte, error) {
		body, err := load()
		if err != nil {
			return nil, err
		}
		return proto.Encode(body)
	})
	if err != nil {
		return err
	}
	defer release()
	send(w, http.StatusOK, data)
	return nil
}

func (s *server) respond(w http.ResponseWriter, status int, body any) {
	data, err := proto.Encode(body)
	if err != nil {
		s.Logger.Error("cannot encode a response", "error", err)
		status = http.StatusInternalServerError
		data = []byte(`{"status":500,"error":{"code":"internal","message":"the response has no JSON form"}}`)
	}
	send(w, status, data)
}

func send(w http.ResponseWriter, status int, data []byte) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Content-Length", strconv.Itoa(len(data)+1))
	w.WriteHeader(status)
	// The newline is written separately, because appending it might copy a large response.
	// Write errors are ignored, because they mean that the client has gone.
	_, _ = w.Write(data)
	_, _ = io.WriteString(w, "\n")
}

func (s *server) fail(w http.ResponseWriter, r *http.Request, err error) {
	e := proto.AsError(err)
	if e.Code == proto.CodeInternal && !errors.Is(err, context.Canceled) {
		s.Logger.Error("a request failed", "route", r.Pattern, "error", err)
	}
	if e.Code == proto.CodeAuthRequired {
		w.Header().Set("WWW-Authenticate", "Bearer")
	}
	s.respond(w, e.Code.Status(), proto.ErrorResponse{Status: e.Code.Status(), Error: e})
}
