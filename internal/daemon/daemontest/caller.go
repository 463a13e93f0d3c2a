package daemontest

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// Caller makes requests with one token. It shares no code with the Go client
// or the wire types, so a test that uses it sees what any adapter would. It
// fails the test on a reply that the OpenAPI document does not describe.
type Caller struct {
	URL, Token string
	HTTP       *http.Client

	t        testing.TB
	header   http.Header
	contract *contract
}

// In returns a caller that fails t, for use in a subtest.
func (c Caller) In(t testing.TB) Caller { c.t = t; return c }

// As returns a caller with another token, or with none.
func (c Caller) As(token string) Caller { c.Token = token; return c }

// With returns a caller that also sends a header.
func (c Caller) With(name, value string) Caller {
	c.header = c.header.Clone()
	if c.header == nil {
		c.header = http.Header{}
	}
	c.header.Set(name, value)
	return c
}

// Request builds a request for a route such as "GET /healthz". A path with no
// leading slash lies under /api/v1.
func (c Caller) Request(route string, body io.Reader) *http.Request {
	c.t.Helper()
	method, path, _ := strings.Cut(route, " ")
	if !strings.HasPrefix(path, "/") {
		path = "/api/v1/" + path
	}
	req, err := http.NewRequestWithContext(c.t.Context(), method, c.URL+path, body)
	if err != nil {
		c.t.Fatal(err)
	}
	maps.Copy(req.Header, c.header)
	if c.Token != "" {
		req.Header.Set("Authorization", "Bearer "+c.Token)
	}
	return req
}

// Try makes a request, and returns the reply whatever its status. With arguments, body is a format.
func (c Caller) Try(route, body string, args ...any) Reply {
	c.t.Helper()
	if len(args) > 0 {
		body = fmt.Sprintf(body, args...)
	}
	return c.Send(c.Request(route, strings.NewReader(body)))
}

// Send makes a request. If the response is an event stream, it reads only the header.
func (c Caller) Send(req *http.Request) Reply {
	c.t.Helper()
	res, err := c.HTTP.Do(req) //nolint:gosec // the test's own daemon
	if err != nil {
		c.t.Fatal(err)
	}
	defer res.Body.Close()
	var body []byte
	if res.Header.Get("Content-Type") != "text/event-stream" {
		if body, err = io.ReadAll(res.Body); err != nil {
			c.t.Fatal(err)
		}
	}
	route := req.Method + " " + req.URL.RequestURI()
	if c.contract != nil {
		if err := c.contract.check(req, res, body); err != nil {
			c.t.Errorf("%s: the reply departs from the OpenAPI document: %v\n%.500s", route, err, body)
		}
	}
	return Reply{Status: res.StatusCode, Header: res.Header, Body: string(body), t: c.t, route: route}
}

// Do is Try for a request that must succeed.
func (c Caller) Do(route, body string, args ...any) Reply {
	c.t.Helper()
	r := c.Try(route, body, args...)
	if r.Status/100 != 2 {
		c.t.Fatalf("%s: %d %s", route, r.Status, r.Body)
	}
	return r
}

// Get reads a path, which must succeed.
func (c Caller) Get(path string) Reply {
	c.t.Helper()
	return c.Do("GET "+path, "")
}

// Reply is an answer. Its methods take paths into the body, such as "events.0.uid".
type Reply struct {
	Status int
	Header http.Header
	Body   string

	t     testing.TB
	route string
}

// Raw returns the JSON at a path as it was spelled, or "" if there is none.
func (r Reply) Raw(path string) string {
	value := json.RawMessage(r.Body)
	for name := range strings.FieldsFuncSeq(path, func(c rune) bool { return c == '.' }) {
		var object map[string]json.RawMessage
		var array []json.RawMessage
		if i, err := strconv.Atoi(name); err == nil && json.Unmarshal(value, &array) == nil && i < len(array) {
			value = array[i]
			continue
		}
		_ = json.Unmarshal(value, &object) // a value that is not an object has no members
		value = object[name]
	}
	return string(value)
}

// Text returns the string at a path, or any other value's JSON. It fails the test if there is none.
func (r Reply) Text(path string) string {
	r.t.Helper()
	text := r.Raw(path)
	if text == "" {
		r.t.Fatalf("%s: no %s in %.2000s", r.route, path, r.Body)
	}
	_ = json.Unmarshal([]byte(text), &text) // a value that is not a string stays as JSON
	return text
}

// Each returns one field of every element of the array at a path.
func (r Reply) Each(path, field string) []string {
	r.t.Helper()
	var array []json.RawMessage
	if err := json.Unmarshal([]byte(r.Raw(path)), &array); err != nil || array == nil {
		r.t.Fatalf("%s: %s is no array in %.2000s", r.route, path, r.Body)
	}
	texts := make([]string, len(array))
	for i, element := range array {
		r.Body = string(element)
		texts[i] = r.Text(field)
	}
	return texts
}

// Want checks the Text at a path.
func (r Reply) Want(path, want string) Reply {
	r.t.Helper()
	if got := r.Text(path); got != want {
		r.t.Errorf("%s: %s is %s, want %s", r.route, path, got, want)
	}
	return r
}

// WantStatus checks the status.
func (r Reply) WantStatus(status int) Reply {
	r.t.Helper()
	if r.Status != status {
		r.t.Errorf("%s: status %d, want %d: %.500s", r.route, r.Status, status, r.Body)
	}
	return r
}

// WantFields checks that the object at a path has these space-separated fields and no others.
func (r Reply) WantFields(path, fields string) Reply {
	r.t.Helper()
	var object map[string]json.RawMessage
	_ = json.Unmarshal([]byte(r.Raw(path)), &object) // a value that is not an object has no fields
	got, want := slices.Sorted(maps.Keys(object)), slices.Sorted(strings.FieldsSeq(fields))
	if !slices.Equal(got, want) {
		r.t.Errorf("%s: %q has the fields %v, want %v", r.route, path, got, want)
	}
	return r
}

// Refused checks that the reply is the given error, and that its message has each of the words.
func (r Reply) Refused(status int, code string, words ...string) Reply {
	r.t.Helper()
	if r.Status != status || r.Raw("status") != strconv.Itoa(status) || r.Raw("error.code") != strconv.Quote(code) {
		r.t.Errorf("%s: %d %.500s, want %d %s", r.route, r.Status, r.Body, status, code)
		return r
	}
	for _, word := range words {
		if message := r.Text("error.message"); !strings.Contains(message, word) {
			r.t.Errorf("%s: the message %q does not say %q", r.route, message, word)
		}
	}
	return r
}
