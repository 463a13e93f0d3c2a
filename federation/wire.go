package federation

import (
	"crypto/ed25519"
	"crypto/sha256"
	"fmt"
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/katacron/katacron/eventlog"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

const protocolVersion = 1

// A batch fits NATS's 1 MiB message with room for its envelope. One exchange
// reads at most maxScan events to fill it.
const (
	maxBatchEvents = 1000
	maxBatchBytes  = 900 << 10
	eventOverhead  = 160
	maxScan        = 20_000
)

// channel is the subject prefix that one spoke has for one enrollment. It holds
// the spoke's key, so that two holders of one join code never share it.
type channel string

func channelOf(hub proto.UID, spoke proto.PublicKey, enrollment proto.UID) channel {
	id := sha256.Sum256(spoke[:])
	return channel(fmt.Sprintf("kata.%s.%x.%s", hub, id[:16], enrollment))
}

func (c channel) join() string    { return string(c) + ".join" }
func (c channel) sync() string    { return string(c) + ".sync" }
func (c channel) wake() string    { return string(c) + ".wake" }
func (c channel) replies() string { return string(c) + ".reply" }

// hello opens every message. Features is what the sender supports, and Requires
// what its copy of the project has used.
type hello struct {
	Protocol int            `json:"protocol"`
	Features proto.Features `json:"features"`
	Requires proto.Features `json:"requires"`
}

func helloOf(v *fold.View, project proto.UID) hello {
	p, _ := v.Project(project)
	return hello{Protocol: protocolVersion, Features: v.Features(), Requires: p.Requires}
}

// negotiate refuses an exchange in which either side would be sent what it cannot read.
func negotiate(hub, spoke hello) error {
	if hub.Protocol != spoke.Protocol {
		return proto.Errorf(proto.CodeUnsupportedFeatures, "the hub speaks federation protocol %d and the spoke %d", hub.Protocol, spoke.Protocol).
			WithHint("upgrade the side with the lower number")
	}
	required := hub.Requires.Union(spoke.Requires)
	for _, side := range []struct {
		name     string
		features proto.Features
	}{{"spoke", spoke.Features}, {"hub", hub.Features}} {
		if missing := required.Without(side.features); len(missing) > 0 {
			return proto.Errorf(proto.CodeUnsupportedFeatures, "the project requires %s, which the %s does not support", missing, side.name).
				WithHint("upgrade the %s, or stop holding the feature back with --features; nothing was exchanged", side.name).
				WithData("missing", missing)
		}
	}
	return nil
}

type request struct {
	hello
	Enrollment proto.UID `json:"enrollment_uid"`
	// Nonce makes each request, and so each signed reply, unique.
	Nonce string `json:"nonce"`

	// A join names the spoke, and proves that it holds the invite.
	Instance proto.UID `json:"instance_uid,omitzero"`
	Proof    []byte    `json:"proof,omitzero"`

	// A sync pushes Events and asks for the hub's after After. Seen is the
	// furthest place in the hub's history that the spoke relies on.
	Seen   eventlog.Position `json:"seen,omitzero"`
	After  int64             `json:"after,omitzero"`
	Events []wireEvent       `json:"events,omitempty"`
}

type reply struct {
	hello
	// Error refuses the whole exchange.
	Error *proto.Error `json:"error,omitzero"`
	// Diverged says that the hub's history does not hold the request's Seen.
	Diverged bool        `json:"diverged,omitzero"`
	Terms    proto.Terms `json:"terms,omitzero"`

	// Taken counts the pushed events that are settled. Refusal is why the next is not.
	Taken   int          `json:"taken,omitzero"`
	Refusal *proto.Error `json:"refusal,omitzero"`

	// Events is all that the spoke should have up to Through.
	Events  []wireEvent       `json:"events,omitempty"`
	Through int64             `json:"through,omitzero"`
	More    bool              `json:"more,omitzero"`
	Head    eventlog.Position `json:"head,omitzero"`
}

type wireEvent struct {
	Event jsontext.Value `json:"event"`
	Hash  proto.Hash     `json:"hash"`
	Tag   eventlog.Tag   `json:"tag,omitzero"`
}

func (w wireEvent) unseal() (*fold.Sealed, error) {
	var content proto.Content
	if err := proto.Decode(w.Event, &content); err != nil {
		return nil, err
	}
	return fold.Unseal(content, w.Hash)
}

type batch struct {
	events []wireEvent
	bytes  int
}

// add copies a record into the batch, unless the batch is full.
func (b *batch) add(r eventlog.Record, tag eventlog.Tag) bool {
	size := b.bytes + len(r.Data) + eventOverhead
	if len(b.events) == maxBatchEvents || size > maxBatchBytes {
		return false
	}
	b.events, b.bytes = append(b.events, wireEvent{Event: slices.Clone(r.Data), Hash: r.Hash, Tag: tag}), size
	return true
}

// A message is the sender's public key, its signature, and a JSON body. A
// request's signature also covers its subject, and a reply's the request.
const messageHeader = ed25519.PublicKeySize + ed25519.SignatureSize

func pack(use purpose, key ed25519.PrivateKey, context []byte, body any) ([]byte, error) {
	data, err := json.Marshal(body)
	sender := public(key)
	return slices.Concat(sender[:], use.sign(key, context, data), data), err
}

// unpack ignores fields that it does not know, which a later version may add.
func unpack(use purpose, message, context []byte, body any) (proto.PublicKey, error) {
	if len(message) < messageHeader {
		return proto.PublicKey{}, proto.Errorf(proto.CodeValidation, "the message is too short to be signed")
	}
	sender, signature, data := proto.PublicKey(message), message[ed25519.PublicKeySize:messageHeader], message[messageHeader:]
	if !use.verify(sender, signature, context, data) {
		return sender, proto.Errorf(proto.CodeForbidden, "the message's signature is wrong")
	}
	if err := json.Unmarshal(data, body); err != nil {
		return sender, proto.Errorf(proto.CodeValidation, "the message is malformed: %.200v", err)
	}
	return sender, nil
}
