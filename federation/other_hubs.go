package federation

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/hashicorp/go-hclog"
	"github.com/nats-io/nats.go"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

// On an existing NATS deployment, two copies of a hub get the same requests. So each hub asks whether another
// copy is there, and the two compare their epochs. That needs no spoke.

const (
	askOtherHubsEvery = 5 * time.Second
	otherHubTimeout   = time.Second
	// A deployment may deny the subjects for good, and each try is an error in its log.
	recheckOtherHubsEvery = 5 * time.Minute
	epochBytes            = 256
)

func otherHubsPrefix(hub proto.UID) string { return "kata." + hub.String() + ".hubs" }

// otherHubs has a connection of its own, since a deployment whose permissions lack its subjects must go on working.
type otherHubs struct {
	hub     *hub
	conn    *hubConnection
	subject string
	// wasRefused says that the refusal of its subjects has been logged.
	wasRefused bool
}

// meetOtherHubs returns once any other copy that is there has answered, or at the deadline if NATS itself has not.
// It goes on asking until the node is closed.
func (n *Node) meetOtherHubs(dial dialFunc, deadline time.Time) {
	prefix := otherHubsPrefix(n.opts.Store.Instance())
	o := &otherHubs{hub: n.hub, subject: prefix + ".epochs"}
	connected := make(chan struct{}, 1)
	o.conn = &hubConnection{
		dial:         dial,
		options:      []nats.Option{nats.NoEcho(), nats.CustomInboxPrefix(prefix + ".reply")},
		subjects:     []string{o.subject},
		handle:       func(msg *nats.Msg) { o.answer(n.ctx, msg) },
		onConnect:    func() { wakeUp(connected) },
		recheckEvery: recheckOtherHubsEvery,
		logger:       hclog.NewNullLogger(),
	}
	o.conn.start(n.ctx, &n.tasks, deadline)
	o.ask(n.ctx)
	n.tasks.Go(func() {
		for {
			select {
			case <-n.ctx.Done():
				return
			case <-connected:
			case <-time.After(askOtherHubsEvery):
			}
			o.ask(n.ctx)
		}
	})
}

func (o *otherHubs) ask(ctx context.Context) {
	if connected, err := o.conn.trouble(); err != nil {
		if connected && !o.wasRefused {
			o.hub.logger.Warn("only a spoke can tell this hub that a restored copy has replaced it", "error", err)
			o.wasRefused = true
		}
		return
	}
	asking, cancel := context.WithTimeout(ctx, otherHubTimeout)
	defer cancel()
	for _, array := range o.ownEpochs() {
		// Mostly there is no other hub, and so no answer.
		if msg, err := o.conn.current.Load().RequestWithContext(asking, o.subject, array); err == nil {
			o.compare(ctx, msg.Data)
		}
	}
}

// answer gives the first of the hub's arrays. The other hub gets the rest when this one asks.
func (o *otherHubs) answer(ctx context.Context, msg *nats.Msg) {
	o.compare(ctx, msg.Data)
	if strings.HasPrefix(msg.Reply, otherHubsPrefix(o.hub.store.Instance())+".reply.") {
		_ = msg.Respond(o.ownEpochs()[0]) // the other hub asks again
	}
}

// ownEpochs returns the hub's epochs in one or more arrays, each of which fits a message.
func (o *otherHubs) ownEpochs() (arrays [][]byte) {
	var epochs []epoch
	// If the store is damaged, every request says so.
	_ = o.hub.store.View(func(v *fold.View) error { epochs = o.hub.ownEpochs(v); return nil })
	if len(epochs) == 0 {
		return [][]byte{[]byte("[]")}
	}
	for some := range slices.Chunk(epochs, min(max(o.conn.maxPayload()/epochBytes, 1), maxBatchEvents)) {
		array, _ := json.Marshal(some) // it holds no text
		arrays = append(arrays, array)
	}
	return arrays
}

func (o *otherHubs) compare(ctx context.Context, array []byte) {
	if err := o.hub.meetEpochs(ctx, o.hub.signedEpochs(array)); err != nil && ctx.Err() == nil {
		o.hub.logger.Error("cannot store the epoch of another copy of this hub", "error", err)
	}
}
