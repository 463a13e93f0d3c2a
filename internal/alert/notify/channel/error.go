package channel

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"time"
)

// ErrorKind says whether sending again can help.
type ErrorKind int

// The kinds of error.
const (
	Transient ErrorKind = iota // the service takes nothing now, whatever the message
	Refused                    // the service refuses this message, and may take others
	Partial                    // the message was delivered, but one of its recipients is refused for good
	Gone                       // the endpoint says that it has been removed for good
)

// Error says why a message was not delivered. Its text is one line without secrets.
type Error struct {
	Kind ErrorKind
	// RetryAfter is how long the service has asked to be left alone, or zero.
	RetryAfter time.Duration

	text string
}

func (e *Error) Error() string { return e.text }

func errorf(kind ErrorKind, format string, args ...any) *Error {
	return &Error{Kind: kind, text: fmt.Sprintf(format, args...)}
}

// connectionError explains an exchange that broke off. The cause may quote what the far end sent.
func connectionError(ctx context.Context, err error, secrets *redactor) *Error {
	if errors.Is(ctx.Err(), context.Canceled) {
		return errorf(Transient, "the sending was cancelled")
	}
	if ctx.Err() != nil || errors.Is(err, os.ErrDeadlineExceeded) {
		return errorf(Transient, "no answer came in time")
	}
	if withURL, ok := errors.AsType[*url.Error](err); ok {
		err = withURL.Err
	}
	return errorf(Transient, "%s", secrets.quote(err.Error()))
}

func kindOf(err error) ErrorKind {
	if e, ok := errors.AsType[*Error](err); ok {
		return e.Kind
	}
	return Transient
}
