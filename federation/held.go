package federation

import (
	"slices"
	"time"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

const heldRetryEvery = 30 * time.Second

// watchHeld retries held events when a lease is released, and now and then for
// one that expires. Those that wait for another event are retried as it arrives.
func (n *Node) watchHeld() {
	released := make(chan struct{}, 1)
	defer n.opts.Store.Watch(func(change fold.Change) {
		if change.Type == proto.IssueLeaseReleased {
			nudge(released)
		}
	})()
	for tick := time.Tick(heldRetryEvery); ; {
		if err := n.opts.Store.Update(n.ctx, func(tx *fold.Tx) error {
			for _, binding := range slices.Collect(tx.Bindings()) {
				if binding.Role == proto.RoleHub && !binding.Disabled {
					if err := n.hub.retryHeld(quarantineOf(tx, binding.ProjectUID)); err != nil {
						return err
					}
				}
			}
			return nil
		}); err != nil && n.ctx.Err() == nil {
			n.opts.Logger.Error("cannot retry held events", "error", err)
		}
		select {
		case <-released:
		case <-tick:
		case <-n.ctx.Done():
			return
		}
	}
}
