package channel

import (
	"context"
	"time"
)

// sendTimeout bounds one exchange with a service, from dialling to the end of the reply.
const sendTimeout = 15 * time.Second

// Channel is one entry of the config that has been checked. It is safe for concurrent use.
type Channel struct {
	Name string
	// Projects and For, if set, are the only projects and inbox addresses whose messages the caller should send.
	Projects, For []string
	// AlertsOnly is set for a pager, which refuses an ordinary inbox request.
	AlertsOnly bool
	// PerRecipient says that the body names one inbox, so that each inbox needs a message of its own.
	PerRecipient bool
	// RepeatEvery, if set, is how often the service must be told by Repeat that alerts are still open.
	RepeatEvery time.Duration

	service service
}

// service is the far end of a channel. Every error of its methods is an *Error.
type service interface {
	send(ctx context.Context, m *Message) (answer string, err error)
}

// Send sends a message once. The answer is one short line without secrets. An error is an *Error.
func (c *Channel) Send(ctx context.Context, m *Message) (answer string, err error) {
	if m.Alert == nil && (m.Request == nil || c.AlertsOnly) {
		return "", errorf(Refused, "the message holds nothing that this channel takes")
	}
	return c.service.send(ctx, m)
}

// Repeat tells the service that these alerts are still open. It does nothing unless RepeatEvery is set.
// An error is an *Error.
func (c *Channel) Repeat(ctx context.Context, open []Alert) error {
	if repeater, ok := c.service.(interface {
		repeat(context.Context, []Alert) error
	}); ok {
		return repeater.repeat(ctx, open)
	}
	return nil
}

// Close drops the connections that were kept for the next message.
func (c *Channel) Close() {
	if closer, ok := c.service.(interface{ close() }); ok {
		closer.close()
	}
}
