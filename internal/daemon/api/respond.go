package api

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strconv"

	"github.com/katacron/katacron/proto"
)

// build makes the bytes of a read's response, and reserves them until release is called.
func (s *server) build(produce func() ([]byte, error)) (data []byte, release func(), err error) {
	s.building <- struct{}{}
	defer func() { <-s.building }()
	if data, err = produce(); err != nil {
		return nil, nil, err
	}
	release, err = s.Responses.Hold(len(data))
	return data, release, err
}

// answer responds to a read.
func (s *server) answer(w http.ResponseWriter, look func() (any, error)) error {
	data, release, err := s.build(func() ([]byte, error) {
		body, err := look()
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
		status, data = http.StatusInternalServerError, []byte(`{"status":500,"error":{"code":"internal","message":"the response has no JSON form"}}`)
	}
	send(w, status, data)
}

func send(w http.ResponseWriter, status int, data []byte) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Content-Length", strconv.Itoa(len(data)+1))
	w.WriteHeader(status)
	// Apart, since appending may copy a large response. A client that has gone needs no answer.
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
