package outbox

import (
	"net/http"

	"github.com/go-json-experiment/json"

	"github.com/katacron/katacron/proto"
)

// Unavailable reports whether an error means that the daemon can take nothing for now, because it or its hub is
// away or has a full disk. Other records would fail in the same way.
func Unavailable(err error) bool {
	if err == nil {
		return false
	}
	code := proto.AsError(err).Code
	return code == proto.CodeUnavailable || code == proto.CodeStorageFull
}

// Transient reports whether a failure to send may pass without any change to the record or its sender.
func Transient(err error) bool {
	return Unavailable(err) || err != nil && proto.AsError(err).Code == proto.CodeInternal
}

// recordRefused reports whether the record itself is the cause of a failure. A bad token is not the record's
// fault, and the next sender may have a good one.
func recordRefused(err error) bool {
	status := proto.AsError(err).Code.Status()
	return BeyondRole(err) || !Transient(err) && status != http.StatusUnauthorized && status != http.StatusForbidden
}

// BeyondRole reports whether a daemon takes runs from the sender's token, but not this one. Such a refusal names
// the field at fault.
func BeyondRole(err error) bool {
	if err == nil || proto.AsError(err).Code != proto.CodeForbidden {
		return false
	}
	var data struct {
		Field string `json:"field"`
	}
	_ = json.Unmarshal(proto.AsError(err).Data, &data) // a refusal without data names no field
	return data.Field != ""
}
