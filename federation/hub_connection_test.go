package federation

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/nats-io/nats.go"
)

func TestSilentServerDoesNotKeepAHubFromStarting(t *testing.T) {
	ctx, stop := context.WithCancel(t.Context())
	var tasks sync.WaitGroup
	defer tasks.Wait()
	defer stop()
	c := &hubConnection{logger: hclog.NewNullLogger(), dial: func(...nats.Option) (*nats.Conn, error) {
		<-ctx.Done()
		return nil, ctx.Err()
	}}
	c.start(ctx, &tasks, time.Now())
	if connected, err := c.trouble(); connected || !errors.Is(err, errStillConnecting) {
		t.Errorf("got %t and %v", connected, err)
	}
}

func TestTheSameFailureFromAnotherLocalPortIsNoNewCause(t *testing.T) {
	first := errors.New("read tcp 127.0.0.1:40001->127.0.0.1:4222: connection reset by peer")
	second := errors.New("read tcp 127.0.0.1:40002->127.0.0.1:4222: connection reset by peer")
	other := errors.New("read tcp 127.0.0.1:40002->127.0.0.1:4223: connection reset by peer")
	if causeOf(first) != causeOf(second) || causeOf(second) == causeOf(other) {
		t.Errorf("got %q, %q and %q", causeOf(first), causeOf(second), causeOf(other))
	}
}
