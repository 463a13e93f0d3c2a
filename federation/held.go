package federation

import (
	"context"
	"slices"
	"time"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/agenda"
	"github.com/katacron/katacron/proto"
)

const heldRetryEvery = 30 * time.Second

// HeldEvents returns the chore that retries held events when a lease is released, and now and then
// for a lease that has expired. Those that wait for a spoke's event are retried as it arrives.
func (n *Node) HeldEvents() agenda.Chore {
	return agenda.Chore{
		Name: "quarantine",
		WakeOn: func(change fold.Change) bool {
			return change.Type == proto.IssueLeaseReleased || change.Type == proto.FederationBound
		},
		Run: func(ctx context.Context) (time.Duration, error) {
			return heldRetryEvery, n.opts.Store.Update(ctx, n.retryEveryHeldEvent)
		},
	}
}

func (n *Node) retryEveryHeldEvent(tx *fold.Tx) error {
	for _, binding := range slices.Collect(tx.Bindings()) {
		if binding.Role == proto.RoleHub && tx.ActsFor(binding.ProjectUID) {
			if err := n.hub.retryHeld(quarantineOf(tx, binding.ProjectUID)); err != nil {
				return err
			}
		}
	}
	return nil
}
