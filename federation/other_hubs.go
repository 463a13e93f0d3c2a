package federation

import (
	"context"
	"errors"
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
)

func otherHubsPrefix(hub proto.UID) string { return "kata." + hub.String() + ".hubs" }

// otherHubs has a connection of its own, since a deployment whose permissions lack its subjects must go on working.
type otherHubs struct {
	hub       *hub
	conn      *nats.Conn
	subject   string
	connected chan struct{}
}

// meetOtherHubs returns once any other copy that is there has answered, and goes on asking until the node is closed.
func (n *Node) meetOtherHubs() error {
	prefix := otherHubsPrefix(n.opts.Store.Instance())
	o := &otherHubs{hub: n.hub, subject: prefix + ".epochs", connected: make(chan struct{}, 1)}
	var err error
	o.conn, err = n.opts.Fabric.connect(hclog.NewNullLogger(), func() { wakeUp(o.connected) },
		nats.NoEcho(), nats.CustomInboxPrefix(prefix+".reply"))
	if err != nil {
		return err
	}
	if _, err := o.conn.Subscribe(o.subject, func(msg *nats.Msg) { o.answer(n.ctx, msg) }); err != nil {
		o.conn.Close()
		return err
	}
	allowed := o.ask(n.ctx)
	n.tasks.Go(func() {
		defer o.conn.Close()
		for ; allowed; allowed = o.ask(n.ctx) {
			select {
			case <-n.ctx.Done():
				return
			case <-o.connected:
			case <-time.After(askOtherHubsEvery):
			}
		}
		n.opts.Logger.Warn("only a spoke can tell this hub that a restored copy has replaced it, " +
			"until NATS allows the subjects that `kata federation permissions` prints")
	})
	return nil
}

// ask reports false if the deployment does not allow it.
func (o *otherHubs) ask(ctx context.Context) bool {
	isDenied := func() bool { return errors.Is(o.conn.LastError(), nats.ErrPermissionViolation) }
	if !o.conn.IsConnected() || o.conn.FlushTimeout(otherHubTimeout) != nil || isDenied() {
		return !isDenied()
	}
	asking, cancel := context.WithTimeout(ctx, otherHubTimeout)
	defer cancel()
	// Mostly there is no other hub, and so no answer.
	if msg, err := o.conn.RequestWithContext(asking, o.subject, o.ownEpochs()); err == nil {
		o.compare(ctx, msg.Data)
	}
	return !isDenied()
}

func (o *otherHubs) answer(ctx context.Context, msg *nats.Msg) {
	o.compare(ctx, msg.Data)
	if strings.HasPrefix(msg.Reply, otherHubsPrefix(o.hub.store.Instance())+".reply.") {
		_ = msg.Respond(o.ownEpochs()) // the other hub asks again
	}
}

func (o *otherHubs) ownEpochs() []byte {
	var epochs []epoch
	// If the store is damaged, every request says so.
	_ = o.hub.store.View(func(v *fold.View) error { epochs = o.hub.ownEpochs(v); return nil })
	array, _ := json.Marshal(epochs) // it holds no text
	return array
}

func (o *otherHubs) compare(ctx context.Context, array []byte) {
	if err := o.hub.meetEpochs(ctx, o.hub.signedEpochs(array)); err != nil && ctx.Err() == nil {
		o.hub.logger.Error("cannot store the epoch of another copy of this hub", "error", err)
	}
}
