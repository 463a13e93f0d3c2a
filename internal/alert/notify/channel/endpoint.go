package channel

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

const (
	maxReplyBytes = 64 << 10
	// maxRetryAfter keeps an absurd wait from overflowing whatever it is added to.
	maxRetryAfter = 365 * 24 * time.Hour
	jsonType      = "application/json"
)

// post is a message as one service wants it.
type post struct {
	contentType string
	body        []byte
	// query holds parameters to add to the URL, unless the URL has them already.
	query url.Values
}

// object is a JSON object.
type object = map[string]any

// encodeJSON replaces bytes that are not UTF-8, so that a job's output cannot keep an alert from being sent.
func encodeJSON(value any) ([]byte, error) {
	return json.Marshal(value, json.Deterministic(true), jsontext.AllowInvalidUTF8(true))
}

func jsonPost(value any) (post, error) {
	body, err := encodeJSON(value)
	return post{contentType: jsonType, body: body}, err
}

// endpoint posts to one URL.
type endpoint struct {
	url     *url.URL
	headers http.Header
	// key is nil if posts are not signed.
	key     signingKey
	secrets *redactor
	client  *http.Client
}

func newHTTPClient() *http.Client {
	return &http.Client{
		Transport: &http.Transport{
			Proxy:                  http.ProxyFromEnvironment,
			ForceAttemptHTTP2:      true,
			IdleConnTimeout:        time.Minute,
			TLSHandshakeTimeout:    sendTimeout,
			MaxResponseHeaderBytes: maxReplyBytes,
		},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}

func (e *endpoint) close() { e.client.CloseIdleConnections() }

func (e *endpoint) post(ctx context.Context, id string, p post) (answer string, err error) {
	ctx, cancel := context.WithTimeout(ctx, sendTimeout)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, withQuery(*e.url, p.query), bytes.NewReader(p.body))
	if err != nil {
		return "", errorf(Transient, "the url is not valid")
	}
	req.Header.Set("Content-Type", p.contentType)
	maps.Copy(req.Header, e.headers.Clone())
	if host := e.headers.Get("Host"); host != "" {
		req.Host = host
	}
	if e.key != nil {
		e.key.sign(req.Header, id, p.body)
	}
	res, err := e.client.Do(req)
	if err != nil {
		return "", connectionError(ctx, err, e.secrets)
	}
	defer res.Body.Close()

	answer = fmt.Sprintf("HTTP %d", res.StatusCode)
	// The status decides. A reply that broke off is not quoted, since it may end in half a secret.
	reply, err := io.ReadAll(io.LimitReader(res.Body, maxReplyBytes))
	if quoted := e.secrets.quote(string(reply)); err == nil && quoted != "" {
		answer += ": " + quoted
	}
	if res.StatusCode/100 == 2 {
		return answer, nil
	}
	failure := errorf(statusKind(res.StatusCode), "the endpoint answered %s", answer)
	failure.RetryAfter = retryAfter(res.Header)
	return "", failure
}

// withQuery appends to the URL's own query and leaves that as it was typed, since it may be signed.
func withQuery(u url.URL, defaults url.Values) string {
	added, own := url.Values{}, u.Query()
	for name, values := range defaults {
		if !own.Has(name) {
			added[name] = values
		}
	}
	if len(added) > 0 {
		u.RawQuery = strings.TrimPrefix(u.RawQuery+"&"+added.Encode(), "&")
	}
	return u.String()
}

func statusKind(status int) ErrorKind {
	switch {
	case status == http.StatusGone:
		return Gone
	case status/100 == 4 && status != http.StatusRequestTimeout && status != http.StatusTooManyRequests:
		return Refused
	default:
		return Transient
	}
}

func retryAfter(header http.Header) time.Duration {
	value := header.Get("Retry-After")
	if seconds, err := strconv.ParseUint(value, 10, 32); err == nil || errors.Is(err, strconv.ErrRange) {
		return min(time.Duration(seconds)*time.Second, maxRetryAfter)
	}
	until, err := http.ParseTime(value)
	if err != nil {
		return 0
	}
	// The date is by the service's clock, so it is best measured from the service's own present.
	now, err := http.ParseTime(header.Get("Date"))
	if err != nil {
		now = time.Now()
	}
	return min(max(until.Sub(now), 0), maxRetryAfter)
}
