package daemon

import (
	"context"

	"github.com/katacron/katacron/federation"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/agenda"
	"github.com/katacron/katacron/internal/daemon/api"
)

// outputRelay wires the output of runs to federation, the API and the agenda.
type outputRelay struct{}

func openOutputRelay(context.Context, *Config, *fold.Store) (*outputRelay, error) {
	return &outputRelay{}, nil
}

func (*outputRelay) carrier() federation.OutputCarrier { return nil }

func (*outputRelay) connect(*federation.Node, *api.Options, *agenda.Options) {}
