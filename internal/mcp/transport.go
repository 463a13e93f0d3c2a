package mcp

import (
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
)

// listenMethod is answered only when its subscription ends, so nobody waits for that.
const listenMethod = "subscriptions/listen"

// transport is the SDK's, but for the end of the input. The SDK drops the requests that it has yet to answer then,
// so that a script which pipes some in would get nothing back.
type transport struct {
	in  io.Reader
	out io.Writer
}

func (t transport) Connect(ctx context.Context) (sdk.Connection, error) {
	conn, err := (&sdk.IOTransport{Reader: io.NopCloser(t.in), Writer: keptOpen{t.out}}).Connect(ctx)
	return &connection{Connection: conn, unanswered: map[jsonrpc.ID]bool{}, answered: make(chan struct{}, 1)}, err
}

type keptOpen struct{ io.Writer }

func (keptOpen) Close() error { return nil }

type connection struct {
	sdk.Connection
	// answered wakes the reader that waits for the last answers.
	answered chan struct{}

	mu         sync.Mutex
	unanswered map[jsonrpc.ID]bool
}

func (c *connection) Read(ctx context.Context) (jsonrpc.Message, error) {
	message, err := c.Connection.Read(ctx)
	if request, ok := message.(*jsonrpc.Request); ok && request.IsCall() && request.Method != listenMethod {
		c.mu.Lock()
		c.unanswered[request.ID] = true
		c.mu.Unlock()
	}
	if errors.Is(err, io.EOF) {
		c.awaitLastAnswers()
	}
	return message, err
}

func (c *connection) Write(ctx context.Context, message jsonrpc.Message) error {
	err := c.Connection.Write(ctx, message)
	if response, ok := message.(*jsonrpc.Response); ok {
		c.mu.Lock()
		delete(c.unanswered, response.ID)
		c.mu.Unlock()
		select {
		case c.answered <- struct{}{}:
		default:
		}
	}
	return err
}

func (c *connection) awaitLastAnswers() {
	for timeout := time.After(callTimeout); c.hasUnanswered(); {
		select {
		case <-c.answered:
		case <-timeout:
			return
		}
	}
}

func (c *connection) hasUnanswered() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.unanswered) > 0
}
