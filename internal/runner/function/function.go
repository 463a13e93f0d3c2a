// Package function calls a job's HTTP function: it builds the input, posts it, checks the output and finds the next
// cursor in it. It knows no schedule and no daemon.
//
// Its messages and errors may be shared, so they hold no address, no cursor and nothing else that was sent or answered.
package function

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"syscall"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/katacron/katacron/proto"
)

const maxOutputBytes = 8 << 20

// Endpoint is where a function is on this installation.
type Endpoint struct {
	URL string
	// Input and Output are its schemas, where it has them.
	Input, Output *Schema
}

// Body returns a function's input with its cursor in place: the stored one, or else the initial one.
func (e *Endpoint) Body(f *proto.Function, cursor jsontext.Value) (body jsontext.Value, err error) {
	body = f.Input
	if len(body) == 0 || body.Kind() == 'n' {
		body = jsontext.Value("{}")
	}
	if f.State != nil && len(cursor) == 0 && f.State.Initial.Kind() != 'n' {
		cursor = f.State.Initial
	}
	if f.State != nil && len(cursor) > 0 {
		if body, err = splice(body, f.State.CursorInto, cursor); err != nil {
			return nil, err
		}
	}
	return body, e.Input.check("input", body)
}

// NewClient returns the client that calls functions. It follows no redirect, and never sends a request twice.
func NewClient() *http.Client {
	return &http.Client{
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		Transport: &http.Transport{
			Proxy:               http.ProxyFromEnvironment,
			ForceAttemptHTTP2:   true,
			MaxIdleConnsPerHost: 256,
			// An idle connection is closed before any common server would close it, because a call that
			// coincides with the server's closing fails.
			IdleConnTimeout: time.Second,
		},
	}
}

// Result is how a call went.
type Result struct {
	OK      bool
	Message string
	// Cause is why the call was cut short, if it was.
	Cause error
}

// Call is one run of a function.
type Call struct {
	*Endpoint
	Function *proto.Function
	Header   http.Header
	Client   *http.Client
}

// Do posts the body, and returns the next cursor if the function gave one. It does not log what was sent or answered.
func (c *Call) Do(ctx context.Context, body []byte) (Result, jsontext.Value) {
	status, output, err := c.post(ctx, body)
	switch {
	case err != nil:
		return Result{Message: "no answer: " + describeFailure(err), Cause: context.Cause(ctx)}, nil
	case status != http.StatusOK:
		return Result{Message: fmt.Sprintf("HTTP %d", status)}, nil
	case len(output) > maxOutputBytes:
		err = fmt.Errorf("the output is larger than the limit of %d MiB", maxOutputBytes>>20)
	case !output.IsValid():
		err = errors.New("the output is not JSON")
	default:
		err = c.Output.check("output", output)
	}
	if err != nil {
		return Result{Message: "HTTP 200, but " + err.Error()}, nil
	}
	var cursor jsontext.Value
	if state := c.Function.State; state != nil {
		cursor = resolve(output, state.CursorFrom)
		if len(cursor) > 0 {
			_ = cursor.Compact() // it is part of a valid value
		}
	}
	return Result{OK: true, Message: "HTTP 200"}, cursor
}

func (c *Call) post(ctx context.Context, body []byte) (status int, output jsontext.Value, err error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, c.URL, bytes.NewReader(body))
	if err != nil {
		return 0, nil, err
	}
	req.Header = c.Header
	res, err := c.Client.Do(req)
	if err != nil {
		return 0, nil, err
	}
	defer res.Body.Close()
	if res.StatusCode == http.StatusOK {
		output, err = io.ReadAll(io.LimitReader(res.Body, maxOutputBytes+1))
	}
	return res.StatusCode, output, err
}

// describeFailure says what went wrong without the address, which is this installation's own.
func describeFailure(err error) string {
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return errno.Error()
	}
	if _, ok := errors.AsType[*net.DNSError](err); ok {
		return "its host name does not resolve"
	}
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return "its certificate is not trusted"
	}
	switch {
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return "the connection was closed"
	case errors.Is(err, http.ErrSchemeMismatch):
		return "it speaks HTTP, not HTTPS"
	default:
		return "the request was broken off"
	}
}
