package proto

import (
	"errors"
	"fmt"
	"net/http"
	"strconv"

	"github.com/go-json-experiment/json/jsontext"
)

// Code says what kind of refusal or failure an Error is.
type Code string

// The error codes.
const (
	CodeValidation          Code = "validation"
	CodeAuthRequired        Code = "auth_required"
	CodeTokenInvalid        Code = "token_invalid"
	CodeForbidden           Code = "forbidden"
	CodeScopedForbidden     Code = "scoped_operation_forbidden"
	CodeNotFound            Code = "not_found"
	CodeIssueNotFound       Code = "issue_not_found"
	CodeMethodNotAllowed    Code = "method_not_allowed"
	CodeConflict            Code = "conflict"
	CodeCronConflict        Code = "cron_conflict"
	CodeAlreadyClaimed      Code = "already_claimed"
	CodeLeased              Code = "leased"
	CodeIdempotencyMismatch Code = "idempotency_mismatch"
	CodeProjectArchived     Code = "project_archived"
	CodeFederatedReadOnly   Code = "federated_read_only"
	CodeUnsupportedFeatures Code = "unsupported_event_features"
	CodeRevisionConflict    Code = "revision_conflict"
	CodeTooLarge            Code = "too_large"
	CodeInternal            Code = "internal"
	CodeUnavailable         Code = "unavailable"
	CodeStorageFull         Code = "storage_full"
)

// Status returns the HTTP status that goes with c.
func (c Code) Status() int {
	switch c {
	case CodeValidation:
		return http.StatusBadRequest
	case CodeAuthRequired:
		return http.StatusUnauthorized
	case CodeTokenInvalid, CodeForbidden, CodeScopedForbidden:
		return http.StatusForbidden
	case CodeNotFound, CodeIssueNotFound:
		return http.StatusNotFound
	case CodeMethodNotAllowed:
		return http.StatusMethodNotAllowed
	case CodeConflict, CodeCronConflict, CodeAlreadyClaimed, CodeLeased, CodeIdempotencyMismatch,
		CodeProjectArchived, CodeFederatedReadOnly, CodeUnsupportedFeatures:
		return http.StatusConflict
	case CodeRevisionConflict:
		return http.StatusPreconditionFailed
	case CodeTooLarge:
		return http.StatusRequestEntityTooLarge
	case CodeUnavailable:
		return http.StatusServiceUnavailable
	case CodeStorageFull:
		return http.StatusInsufficientStorage
	default:
		return http.StatusInternalServerError
	}
}

// Error is a refusal or failure, with a message for people.
type Error struct {
	Code    Code           `json:"code"`
	Message string         `json:"message"`
	Hint    string         `json:"hint,omitzero"`
	Data    jsontext.Value `json:"data,omitzero"`
}

// ErrorResponse is the body of every HTTP error.
type ErrorResponse struct {
	Status int    `json:"status"`
	Error  *Error `json:"error"`
}

// Errorf returns an Error with a formatted message.
func Errorf(code Code, format string, args ...any) *Error {
	return &Error{Code: code, Message: fmt.Sprintf(format, args...)}
}

// AsError returns the Error in err's chain. Any other error is an internal one,
// with the hint of whatever in the chain has a Hint method.
func AsError(err error) *Error {
	if e, ok := errors.AsType[*Error](err); ok {
		return e
	}
	e := &Error{Code: CodeInternal, Message: err.Error()}
	if hinted, ok := errors.AsType[interface {
		error
		Hint() string
	}](err); ok {
		e.Hint = hinted.Hint()
	}
	return e
}

func (e *Error) Error() string { return e.Message }

// WithHint sets what the reader can do about e, and returns e.
func (e *Error) WithHint(format string, args ...any) *Error {
	e.Hint = fmt.Sprintf(format, args...)
	return e
}

// WithData sets e's data to an object with the one member key, and returns e.
// A value that has no JSON form is left out.
func (e *Error) WithData(key string, value any) *Error {
	if data, err := Encode(map[string]any{key: value}); err == nil {
		e.Data = data
	}
	return e
}

func invalid(field, format string, args ...any) error {
	return Errorf(CodeValidation, "%s: %s", field, fmt.Sprintf(format, args...)).WithData("field", field)
}

// quote shows a user's value in a message, cut short so that an error stays
// small whatever was sent.
func quote[S ~string](s S) string {
	const most = 80
	if len(s) > most {
		return strconv.Quote(string(s[:most])) + "..."
	}
	return strconv.Quote(string(s))
}
