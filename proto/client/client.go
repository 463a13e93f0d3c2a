// Package client is the Go client of a katacron daemon's HTTP API.
//
// Every error that it returns is a *proto.Error, or wraps the context's. The
// code unavailable means that the outcome of a write is unknown; creates with
// your own UID or idempotency key, and observations, can safely be sent again.
package client

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"reflect"
	"strings"
	"time"
	"unicode"

	"github.com/go-json-experiment/json"

	"github.com/katacron/katacron/proto"
)

const (
	dialTimeout     = 10 * time.Second
	idleConnections = 64
	maxErrorBytes   = 4 << 20
)

// Options says which daemon a Client talks to.
type Options struct {
	// URL is the daemon's origin, such as http://127.0.0.1:7477. Token goes nowhere else.
	URL   string
	Token string
	// TLS replaces the default configuration, to trust a private authority.
	TLS *tls.Config
	// AllowInsecure permits plain HTTP beyond loopback.
	AllowInsecure bool
}

// Client talks to one daemon. It is safe for concurrent use.
type Client struct {
	base  string
	token string
	http  *http.Client
}

// New returns a client. It makes no request.
func New(opts Options) (*Client, error) {
	u, err := url.Parse(opts.URL)
	isHTTP := err == nil && (u.Scheme == "http" || u.Scheme == "https")
	if !isHTTP || u.Host == "" || u.User != nil || strings.ContainsAny(opts.URL, "?#") {
		return nil, proto.Errorf(proto.CodeValidation,
			"the server must be a URL such as https://hub.example:7477, without a user, a query or a fragment")
	}
	if strings.ContainsFunc(opts.Token, unicode.IsControl) {
		return nil, proto.Errorf(proto.CodeValidation, "the token holds a line break or another control character")
	}
	loopback := strings.EqualFold(u.Hostname(), "localhost") || net.ParseIP(u.Hostname()).IsLoopback()
	if u.Scheme == "http" && !loopback && !opts.AllowInsecure {
		return nil, proto.Errorf(proto.CodeForbidden,
			"a token is not sent over plain HTTP to %s, which is beyond loopback", u.Host).
			WithHint("use https, or set KATA_ALLOW_INSECURE=1 on a network that you trust")
	}
	return &Client{base: strings.TrimSuffix(u.String(), "/") + "/api/v1", token: opts.Token, http: &http.Client{
		Transport: &http.Transport{
			DialContext: (&net.Dialer{Timeout: dialTimeout}).DialContext, TLSHandshakeTimeout: dialTimeout,
			TLSClientConfig: opts.TLS, MaxIdleConnsPerHost: idleConnections, IdleConnTimeout: time.Minute,
		},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}, nil
}

// Close drops the client's idle connections.
func (c *Client) Close() { c.http.CloseIdleConnections() }

type request struct {
	method, path string
	query        url.Values
	header       http.Header
	body         any
}

// open sends a request, and returns the response if it is a success.
func (c *Client) open(ctx context.Context, r request) (*http.Response, error) {
	var body []byte
	if r.body != nil {
		var err error
		if body, err = proto.Encode(r.body); err != nil {
			return nil, proto.Errorf(proto.CodeValidation, "the request has no JSON form: %v", err)
		}
	}
	req, err := http.NewRequestWithContext(ctx, r.method, c.base+r.path, bytes.NewReader(body))
	if err != nil {
		return nil, proto.Errorf(proto.CodeValidation, "%v", err)
	}
	req.URL.RawQuery = r.query.Encode()
	if r.header != nil {
		req.Header = r.header.Clone()
	}
	req.Header.Set("Authorization", "Bearer "+c.token)
	if body != nil {
		req.Header.Set("Content-Type", "application/json")
	}
	res, err := c.http.Do(req)
	if err != nil {
		return nil, c.noAnswer(ctx, err)
	}
	if res.StatusCode/100 == 2 {
		return res, nil
	}
	defer res.Body.Close()
	var failure proto.ErrorResponse
	switch {
	case res.StatusCode/100 == 3:
		return nil, proto.Errorf(proto.CodeForbidden,
			"the server redirects to %.200q, and a token never follows a redirect", res.Header.Get("Location"))
	case json.UnmarshalRead(io.LimitReader(res.Body, maxErrorBytes), &failure) == nil && failure.Error != nil:
		return nil, failure.Error
	default:
		return nil, proto.Errorf(proto.CodeUnavailable,
			"%s answered %q, and not as a katacron daemon does", c.base, res.Status)
	}
}

func (c *Client) noAnswer(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if wrapped, ok := errors.AsType[*url.Error](err); ok {
		err = wrapped.Err
	}
	origin := strings.TrimSuffix(c.base, "/api/v1")
	lost := proto.Errorf(proto.CodeUnavailable, "no answer from the daemon at %s: %v", origin, err)
	if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted {
		lost.Hint = "if a private authority issued its certificate, name that in KATA_CA_FILE"
	}
	return lost
}

// send ignores response fields that it does not know, which a later daemon may add.
func send[Out any](ctx context.Context, c *Client, r request) (out Out, err error) {
	res, err := c.open(ctx, r)
	if err != nil {
		return out, err
	}
	defer res.Body.Close()
	if err := json.UnmarshalRead(res.Body, &out); err != nil {
		return out, c.noAnswer(ctx, err)
	}
	return out, nil
}

// segment escapes a ref for a path. It escapes dots too, since "." and ".." would mean another path.
func segment(ref string) string { return strings.ReplaceAll(url.PathEscape(ref), ".", "%2E") }

// values builds a query from names and values in turn, leaving out zero values.
func values(pairs ...any) url.Values {
	query := url.Values{}
	for i := 0; i+1 < len(pairs); i += 2 {
		if value := pairs[i+1]; !reflect.ValueOf(value).IsZero() {
			query.Set(fmt.Sprint(pairs[i]), fmt.Sprint(value))
		}
	}
	return query
}
