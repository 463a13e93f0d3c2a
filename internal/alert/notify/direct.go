package notify

import (
	"context"
	"maps"
	"os"
	"slices"
	"sync"

	"github.com/hashicorp/go-hclog"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/alert/notify/channel"
	"github.com/katacron/katacron/internal/durable"
	"github.com/katacron/katacron/proto"
)

// Direct tells channels of one trouble of a daemon that cannot write to its database, as a member of a cluster cannot
// without a leader. It keeps what they have been told in a file.
type Direct struct {
	path   string
	logger hclog.Logger
	// told holds, by channel, the alert that it has been told is open.
	told map[string]proto.Alert
}

// OpenDirect takes a file that cannot be read for one that is empty.
func OpenDirect(path string, logger hclog.Logger) *Direct {
	d := &Direct{path: path, logger: logger}
	if data, err := os.ReadFile(path); err != nil || proto.Decode(data, &d.told) != nil || d.told == nil {
		d.told = map[string]proto.Alert{}
	}
	return d
}

// IsOpen reports whether a channel has been told of the trouble, and not yet of its end.
func (d *Direct) IsOpen() bool { return len(d.told) > 0 }

// Tell brings each channel up to date, with one try. trouble is nil once it is over.
func (d *Direct) Tell(ctx context.Context, store *fold.Store, channels []*channel.Channel, trouble *proto.Alert) {
	var sending sync.WaitGroup
	sent := make([]bool, len(channels))
	for i, c := range channels {
		shown, wasTold := d.told[c.Name]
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
				d.logger.Warn("cannot deliver", "channel", c.Name, "error", err)
			}
		})
	}
	sending.Wait()
	for i, c := range channels {
		if _, wasTold := d.told[c.Name]; sent[i] && trouble == nil {
			delete(d.told, c.Name)
		} else if sent[i] && !wasTold {
			d.told[c.Name] = *trouble
		}
	}
	maps.DeleteFunc(d.told, func(name string, _ proto.Alert) bool {
		return !slices.ContainsFunc(channels, func(c *channel.Channel) bool { return c.Name == name })
	})
	d.save()
}

// save may fail, on a full disk for one. The channels are then told again, or not of the end, only after a restart.
func (d *Direct) save() {
	if !d.IsOpen() {
		_ = os.Remove(d.path)
	} else if data, err := proto.Encode(d.told); err == nil {
		_ = durable.WriteFile(d.path, data)
	}
}
