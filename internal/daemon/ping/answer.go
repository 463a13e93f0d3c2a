package ping

import (
	"io"
	"net/http"
	"strconv"

	"github.com/katacron/katacron/proto"
)

const allowedMethods = "HEAD, GET, POST"

// answer is a response. As an error, it is the refusal of a ping.
type answer struct {
	status int
	text   string
	// retryAfter is in seconds. curl waits that long between the tries of --retry.
	retryAfter int
}

// Where Healthchecks has an answer for the same case, these have its status and its words.
var (
	answerOK        = &answer{status: http.StatusOK, text: "OK"}
	answerCreated   = &answer{status: http.StatusCreated, text: "Created"}
	answerPreflight = &answer{status: http.StatusNoContent}

	errInvalidURL   = &answer{status: http.StatusBadRequest, text: "invalid url format"}
	errInvalidRID   = &answer{status: http.StatusBadRequest, text: "invalid uuid format"}
	errBodyCutShort = &answer{status: http.StatusBadRequest, text: "the body did not arrive whole"}
	errNotFound     = &answer{status: http.StatusNotFound, text: "not found"}
	errMethod       = &answer{status: http.StatusMethodNotAllowed, text: "a ping takes " + allowedMethods}
	errAmbiguous    = conflict("ambiguous slug")
	errArchived     = conflict("the project is archived")
	errTooLarge     = &answer{status: http.StatusRequestEntityTooLarge, text: "the body is larger than 10 MiB"}
	errRateLimited  = &answer{status: http.StatusTooManyRequests, text: "rate limit exceeded", retryAfter: 2}
	errUnavailable  = &answer{status: http.StatusServiceUnavailable, text: "unavailable, try again", retryAfter: 15}
)

func conflict(text string) *answer { return &answer{status: http.StatusConflict, text: text} }

func (a *answer) Error() string { return a.text }

func (a *answer) send(w http.ResponseWriter) {
	header := w.Header()
	header.Set("Content-Type", "text/plain; charset=utf-8")
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Cache-Control", "no-store")
	header.Set("Access-Control-Allow-Origin", "*")
	header.Set("Ping-Body-Limit", strconv.Itoa(proto.MaxPingBodyBytes))
	if a == errMethod || a == answerPreflight {
		header.Set("Allow", allowedMethods)
		header.Set("Access-Control-Allow-Headers", "Content-Type")
	}
	if a.retryAfter > 0 {
		header.Set("Retry-After", strconv.Itoa(a.retryAfter))
	}
	w.WriteHeader(a.status)
	// A write error is ignored, because it means that the client has gone.
	_, _ = io.WriteString(w, a.text) //nolint:gosec // it is plain text, and holds nothing of the request
}
