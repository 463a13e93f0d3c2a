package console

import (
	"bytes"
	"net/http"

	"github.com/katacron/katacron/internal/daemon/auth"
	"github.com/katacron/katacron/proto"
)

// responseRecorder is an http.ResponseWriter that keeps the API's response in memory.
type responseRecorder struct {
	bytes.Buffer
	header http.Header
	status int
}

func (r *responseRecorder) Header() http.Header    { return r.header }
func (r *responseRecorder) WriteHeader(status int) { r.status = status }

// call makes a request of the API in the session's name. It must not be used inside a transaction.
func (v *pageRequest) call(method, path string, in, out any, headers ...http.Header) error {
	body, err := proto.Encode(in)
	if err != nil {
		return invalid("the form holds what is not text: %v", err)
	}
	ctx := auth.WithCredential(v.r.Context(), v.grant.Token.Credential())
	req, err := http.NewRequestWithContext(ctx, method, "/api/v1"+path, bytes.NewReader(body))
	if err != nil {
		return err
	}
	// The API tells by these whether the browser is on the daemon's host, which decides what output it may read.
	req.RemoteAddr, req.Header = v.r.RemoteAddr, v.r.Header.Clone()
	for _, extra := range headers {
		for name, values := range extra {
			req.Header[name] = values
		}
	}
	answer := &responseRecorder{header: http.Header{}, status: http.StatusOK}
	v.api.ServeHTTP(answer, req)
	if answer.status >= http.StatusMultipleChoices {
		var refusal proto.ErrorResponse
		if err := proto.Decode(answer.Bytes(), &refusal); err != nil {
			return err
		}
		return refusal.Error
	}
	if out == nil {
		return nil
	}
	return proto.Decode(answer.Bytes(), out)
}

func (v *pageRequest) inProject(path string) string {
	return "/projects/" + v.Project.UID.String() + path
}

// get and post are call for a path in the project.
func (v *pageRequest) get(path string, out any) error {
	return v.call(http.MethodGet, v.inProject(path), nil, out)
}

func (v *pageRequest) post(path string, in, out any) error {
	return v.call(http.MethodPost, v.inProject(path), in, out)
}

func (v *pageRequest) asActor() proto.ActorRequest { return proto.ActorRequest{Actor: v.Actor} }
