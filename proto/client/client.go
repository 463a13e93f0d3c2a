// Package client is the Go client of a katacron daemon's HTTP API.
//
// Every error that it returns is a *proto.Error, or wraps the context's. The
// code unavailable means that the outcome of a write is unknown; creates with
// your own UID or idempotency key, and observations, can safely be sent again.
//
// A client with the addresses of several members of a cluster keeps to one that
// works. It moves a request to another if that cannot repeat a write, and gives
// up on a member that has gone silent within about three seconds.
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
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/go-json-experiment/json"

	"github.com/katacron/katacron/proto"
)

const (
	apiPath         = "/api/v1"
	dialTimeout     = 10 * time.Second
	idleConnections = 64
	maxErrorBytes   = 4 << 20
)

// Options says which daemon a Client talks to.
type Options struct {
	// URL is the daemon's origin, such as http://127.0.0.1:7477. For a cluster, it is the origins of its members,
	// separated by commas. Token goes nowhere else.
	URL   string
	Token string
	// TLS replaces the default configuration, to trust a private authority.
	TLS *tls.Config
	// AllowInsecure permits plain HTTP beyond loopback.
	AllowInsecure bool
}

// Client talks to one daemon, or to one cluster. It is safe for concurrent use.
type Client struct {
	members    []*member
	preference preference
	token      string
	http       *http.Client
}

// New returns a client. It makes no request.
func New(opts Options) (*Client, error) {
	c := &Client{token: opts.Token, http: &http.Client{
		Transport: &http.Transport{
			DialContext: (&net.Dialer{Timeout: dialTimeout}).DialContext, TLSHandshakeTimeout: dialTimeout,
			TLSClientConfig: opts.TLS, MaxIdleConnsPerHost: idleConnections, IdleConnTimeout: time.Minute,
		},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
	urls, err := parseAddresses(opts.URL)
	if err != nil {
		return nil, err
	}
	if strings.ContainsFunc(opts.Token, unicode.IsControl) {
		return nil, proto.Errorf(proto.CodeValidation, "the token holds a line break or another control character")
	}
	for _, u := range urls {
		loopback := strings.EqualFold(u.Hostname(), "localhost") || net.ParseIP(u.Hostname()).IsLoopback()
		if u.Scheme == "http" && !loopback && !opts.AllowInsecure {
			return nil, proto.Errorf(proto.CodeForbidden,
				"a token is not sent over plain HTTP to %s, which is beyond loopback", u.Host).
				WithHint("use https, or set KATA_ALLOW_INSECURE=1 on a network that you trust")
		}
		origin := strings.TrimSuffix(u.String(), "/")
		if !slices.ContainsFunc(c.members, func(m *member) bool { return strings.EqualFold(m.origin, origin) }) {
			c.members = append(c.members, &member{origin: origin, http: c.http})
		}
	}
	return c, nil
}

// parseAddresses does not quote a bad address, which may hold a password.
func parseAddresses(list string) (urls []*url.URL, err error) {
	invalid := proto.Errorf(proto.CodeValidation,
		"the server must be a URL such as https://hub.example:7477, without a user, a query or a fragment")
	if strings.Contains(list, ",") {
		invalid.Hint = "each address between the commas must be such a URL"
	}
	for address := range strings.SplitSeq(list, ",") {
		address = strings.TrimSpace(address)
		if address == "" {
			continue
		}
		u, err := url.Parse(address)
		isHTTP := err == nil && (u.Scheme == "http" || u.Scheme == "https")
		if !isHTTP || u.Host == "" || u.User != nil || strings.ContainsAny(address, "?#") {
			return nil, invalid
		}
		urls = append(urls, u)
	}
	if len(urls) == 0 {
		return nil, invalid
	}
	return urls, nil
}

// Close drops the client's idle connections.
func (c *Client) Close() { c.http.CloseIdleConnections() }

type request struct {
	method, path string
	query        url.Values
	header       http.Header
	body         any
	// stream says that the caller reads the answer as it arrives.
	stream bool
}

// response is an answer, with the member that gave it.
type response struct {
	*http.Response
	client *Client
	from   *member
}

// open sends a request, and returns the response if it is a success.
func (c *Client) open(ctx context.Context, r request) (*response, error) {
	var body []byte
	if r.body != nil {
		var err error
		if body, err = proto.Encode(r.body); err != nil {
			return nil, proto.Errorf(proto.CodeValidation, "the request has no JSON form: %v", err)
		}
	}
	if len(c.members) > 1 {
		return c.openOnAny(ctx, r, body)
	}
	res := &response{client: c, from: c.members[0]}
	req, err := c.newRequest(ctx, res.from, r, body)
	if err != nil {
		return nil, err
	}
	res.Response, err = c.http.Do(req) //nolint:bodyclose // it is closed through res
	if err != nil {
		return nil, res.noAnswer(ctx, err)
	}
	if res.succeeded() {
		return res, nil
	}
	defer res.Body.Close()
	_, err = res.failure()
	return nil, err
}

func (c *Client) newRequest(ctx context.Context, to *member, r request, body []byte) (*http.Request, error) {
	req, err := http.NewRequestWithContext(ctx, r.method, to.origin+apiPath+r.path, bytes.NewReader(body))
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
	return req, nil
}

func (res *response) succeeded() bool { return res.StatusCode/100 == 2 }

// failure reads the error from a response that is no success, and reports whether it is in a daemon's own words.
func (res *response) failure() (fromDaemon bool, err error) {
	var failure proto.ErrorResponse
	switch {
	case res.StatusCode/100 == 3:
		return false, proto.Errorf(proto.CodeForbidden,
			"the server redirects to %.200q, and a token never follows a redirect", res.Header.Get("Location"))
	case json.UnmarshalRead(io.LimitReader(res.Body, maxErrorBytes), &failure) == nil && failure.Error != nil:
		return true, failure.Error
	default:
		return false, proto.Errorf(proto.CodeUnavailable,
			"%s answered %q, and not as a katacron daemon does", res.from.origin+apiPath, res.Status)
	}
}

// decode ignores fields that it does not know, which a later daemon may add.
func (res *response) decode(ctx context.Context, out any) error {
	if err := json.UnmarshalRead(res.Body, out); err != nil {
		return res.noAnswer(ctx, err)
	}
	return nil
}

// noAnswer returns the error for an answer that was lost or is unusable, and has the next request go elsewhere.
func (res *response) noAnswer(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	res.client.noteFailed(res.from)
	return res.from.noAnswer(err)
}

func (m *member) noAnswer(err error) *proto.Error {
	if wrapped, ok := errors.AsType[*url.Error](err); ok {
		err = wrapped.Err
	}
	lost := proto.Errorf(proto.CodeUnavailable, "no answer from the daemon at %s: %v", m.origin, err)
	if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted {
		lost.Hint = "if a private authority issued its certificate, name that in KATA_CA_FILE"
	}
	return lost
}

func send[Out any](ctx context.Context, c *Client, r request) (out Out, err error) {
	res, err := c.open(ctx, r)
	if err != nil {
		return out, err
	}
	defer res.Body.Close()
	err = res.decode(ctx, &out)
	return out, err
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
