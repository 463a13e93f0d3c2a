// Package channel words a message for one service, and sends it there once. It knows nothing of the
// log, and leaves order and retries to package notify.
package channel

import (
	"time"

	"github.com/katacron/katacron/proto"
)

// Message is an inbox request, news of an alert, or both. It is stored as JSON while it waits.
type Message struct {
	// ID is the same whenever the same message is sent.
	ID   string    `json:"id"`
	Time time.Time `json:"time"`
	// Request is nil for a recovery, and for an alert that asks nobody's inbox.
	Request *Request `json:"request,omitzero"`
	// Alert is nil for an ordinary inbox request.
	Alert *Alert `json:"alert,omitzero"`
}

// Request is an inbox request, as the standard format's data shows it.
type Request struct {
	Project    string    `json:"project"`
	ProjectUID proto.UID `json:"project_uid"`
	Recipient  string    `json:"recipient"`
	proto.InboxRequest
}

// Status says what has become of an alert.
type Status string

// The statuses that a message can tell of.
const (
	Raised   Status = "raised"
	Updated  Status = "updated" // it has a new cause, or has spread
	Resolved Status = "resolved"
)

// Alert is an alert as it stood when the message was made.
type Alert struct {
	proto.Alert
	// Key is the same in every message about one alert, also after a rename or a relapse. It is at
	// most 200 ASCII characters. A pager finds its incident by it.
	Key    string `json:"key"`
	Status Status `json:"status"`
	// Resolution says in a sentence why a resolved alert has ended.
	Resolution string `json:"resolution,omitzero"`
}
