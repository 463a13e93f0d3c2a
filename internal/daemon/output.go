package daemon

import (
	"context"

	"github.com/katacron/katacron/federation"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/agenda"
	"github.com/katacron/katacron/internal/daemon/api"
	"github.com/katacron/katacron/internal/output"
)

// outputRelay wires the output of runs to federation, the API and the agenda.
type outputRelay struct{ *output.Relay }

func openOutputRelay(ctx context.Context, _ *Config, store *fold.Store) (*outputRelay, error) {
	return &outputRelay{output.NewRelay(ctx, store)}, nil
}

func (o *outputRelay) carrier() federation.OutputCarrier { return o.Relay }

func (o *outputRelay) connect(node *federation.Node, opts *api.Options, due *agenda.Options) {
	o.Connect(node, opts.Health.Fleet)
	opts.Output = api.OutputOptions{Relay: o.Relay}
	due.Chores = append(due.Chores, o.Tidy())
}
