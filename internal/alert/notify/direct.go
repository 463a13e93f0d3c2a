package notify

import (
	"context"
	"sync"

	"github.com/hashicorp/go-hclog"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/alert/notify/channel"
	"github.com/katacron/katacron/proto"
)

// Direct tells channels of one trouble of a daemon that can store nothing, such as a member of a cluster that has
// no leader. It remembers what they have been told only for as long as it lives.
type Direct struct {
	Logger hclog.Logger
	// told holds the alert that each channel has been told is open.
	told sync.Map
}

// IsOpen reports whether a channel has been told of the trouble, and not yet of its end.
func (d *Direct) IsOpen() (isOpen bool) {
	d.told.Range(func(any, any) bool { isOpen = true; return false })
	return isOpen
}

// Tell brings each channel up to date, with one try. trouble is nil once it is over.
func (d *Direct) Tell(ctx context.Context, store *fold.Store, channels []*channel.Channel, trouble *proto.Alert) {
	var sending sync.WaitGroup
	defer sending.Wait()
	for _, c := range channels {
		shown, status := trouble, channel.Raised
		told, wasTold := d.told.Load(c.Name)
		switch {
		case trouble == nil && wasTold:
			shown, status = told.(*proto.Alert), channel.Resolved
		case trouble == nil, wasTold && c.RepeatEvery == 0:
			continue
		}
		n := ownNotice(store.Instance(), *shown, status, store.Now())
		sending.Go(func() {
			switch _, err := c.Send(ctx, &n.Messages[0]); {
			case err != nil:
				d.Logger.Warn("cannot deliver", "channel", c.Name, "error", err)
			case status == channel.Resolved:
				d.told.Delete(c.Name)
			default:
				d.told.Store(c.Name, shown)
			}
		})
	}
}
