package notify

import (
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/hashicorp/go-hclog"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/alert/notify/channel"
	"github.com/katacron/katacron/proto"
)

// Direct tells channels of one trouble of a daemon that cannot write to its database, as a member of a cluster cannot
// without a leader.
type Direct struct {
	Logger hclog.Logger
	// Told holds, by channel, the alert that it has been told is open. It must not be nil.
	Told map[string]proto.Alert
}

// Tell brings each channel up to date, with one try. trouble is nil once it is over.
func (d *Direct) Tell(ctx context.Context, store *fold.Store, channels []*channel.Channel, trouble *proto.Alert) {
	var sending sync.WaitGroup
	sent := make([]bool, len(channels))
	for i, c := range channels {
		shown, wasTold := d.Told[c.Name]
		status := channel.Raised
		switch {
		case trouble == nil && wasTold:
			status = channel.Resolved
		case trouble == nil, wasTold && c.RepeatEvery == 0:
			continue
		case !wasTold:
			shown = *trouble
		}
		n := ownNotice(store.Instance(), shown, status, store.Now())
		sending.Go(func() {
			_, err := c.Send(ctx, &n.Messages[0])
			if sent[i] = err == nil; err != nil {
				d.Logger.Warn("cannot deliver", "channel", c.Name, "error", err)
			}
		})
	}
	sending.Wait()
	for i, c := range channels {
		if _, wasTold := d.Told[c.Name]; sent[i] && trouble == nil {
			delete(d.Told, c.Name)
		} else if sent[i] && !wasTold {
			d.Told[c.Name] = *trouble
		}
	}
	maps.DeleteFunc(d.Told, func(name string, _ proto.Alert) bool {
		return !slices.ContainsFunc(channels, func(c *channel.Channel) bool { return c.Name == name })
	})
}
