package federation

import (
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/katacron/katacron/eventlog"
	"github.com/katacron/katacron/proto"
)

const protocolVersion = 1

// No message is larger than maxMessageBytes, and a link or a NATS server may leave less room. One exchange
// reads at most maxScan events to fill a batch.
const (
	maxMessageBytes = 1 << 20
	// envelopeBytes is the most that a sync needs beside its events, rejections and revocations.
	envelopeBytes  = 1536
	maxBatchEvents = 1000
	maxBatchBytes  = 768 << 10
	eventOverhead  = 160
	maxScan        = 20_000
	// A reply gives at most this many rejections, each with a message of bounded length.
	maxRejections  = 100
	maxReasonBytes = 600
)

// channel is the subject prefix that one spoke has for one enrollment. It holds
// the spoke's key, so that two holders of one join code never share it.
type channel string

func keyID(key proto.PublicKey) string {
	id := sha256.Sum256(key[:])
	return hex.EncodeToString(id[:16])
}

func channelOf(hub proto.UID, spoke proto.PublicKey, enrollment proto.UID) channel {
	return channel(fmt.Sprintf("kata.%s.%s.%s", hub, keyID(spoke), enrollment))
}

func (c channel) join() string    { return string(c) + ".join" }
func (c channel) sync() string    { return string(c) + ".sync" }
func (c channel) lease() string   { return string(c) + ".lease" }
func (c channel) claims() string  { return string(c) + ".claims" }
func (c channel) wake() string    { return string(c) + ".wake" }
func (c channel) replies() string { return string(c) + ".reply" }

// toHub returns the subjects on which a spoke publishes, and toSpoke those on which its hub does.
func (c channel) toHub() []string   { return []string{c.join(), c.sync(), c.lease(), c.claims()} }
func (c channel) toSpoke() []string { return []string{c.wake(), c.replies() + ".>"} }

type request struct {
	hello
	outputRequest
	Enrollment proto.UID `json:"enrollment_uid"`
	// Nonce makes each request, and so each signed reply, unique.
	Nonce   string    `json:"nonce"`
	Version string    `json:"version,omitzero"`
	Now     time.Time `json:"now,omitzero"`
	// Start tells the daemon that asks from copies of it.
	Start startClaim `json:"start,omitzero"`

	// Room is the most bytes that the reply should have. A spoke that sets it can take a longer one in parts.
	Room int `json:"room,omitzero"`
	// replyRoom is Room within the hub's own limit. Zero stands for maxMessageBytes.
	replyRoom int
	// Part carries some of a long request, and Fetch asks for more of a long reply. Either comes alone.
	Part  *part `json:"part,omitzero"`
	Fetch *part `json:"fetch,omitzero"`

	// Epoch is the highest that the spoke has seen, if FollowsEpochs says that it keeps track of them.
	// CursorEpoch is the one in which its cursors were last moved.
	FollowsEpochs bool      `json:"follows_epochs,omitzero"`
	Epoch         epoch     `json:"epoch,omitzero"`
	CursorEpoch   proto.UID `json:"cursor_epoch,omitzero"`

	// A join names the spoke, and proves that it holds the invite.
	Instance proto.UID `json:"instance_uid,omitzero"`
	Proof    []byte    `json:"proof,omitzero"`
	// Machine is set if the invite is a machine code.
	Machine *machineWish `json:"machine,omitzero"`
	// AdoptThrough is the last event of the local project that it brings along.
	AdoptThrough  proto.UID      `json:"adopt_through,omitzero"`
	AdoptRequires proto.Features `json:"adopt_requires,omitempty"`

	// A lease request names its issue.
	Issue proto.UID          `json:"issue_uid,omitzero"`
	Lease proto.LeaseRequest `json:"lease,omitzero"`

	Claims boundedList[proto.ClaimOp] `json:"claims,omitempty"`

	// A sync pushes Events, and asks for the hub's events that follow After. Seen is the
	// furthest place in the hub's history that the spoke relies on.
	Seen    eventlog.Position      `json:"seen,omitzero"`
	SeenTag eventlog.Tag           `json:"seen_tag,omitzero"`
	After   int64                  `json:"after,omitzero"`
	Events  boundedList[wireEvent] `json:"events,omitempty"`
	// More says that there are further events to push.
	More bool `json:"more,omitzero"`
	// A sync asks for the revocations that follow RevokedAfter in the hub's log. Where the hub may have lost some,
	// it first hands back those that it holds, and pushes no event while MoreRevoked says that some are left.
	RevokedAfter int64                   `json:"revoked_after,omitzero"`
	Revoked      boundedList[revocation] `json:"revoked,omitempty"`
	MoreRevoked  bool                    `json:"more_revoked,omitzero"`
	// A sync also tells of the spoke's own troubles, since people listen to the hub's channels.
	Troubles boundedList[proto.AlertCause] `json:"troubles,omitempty"`
}

// boundedList is a list that stops decoding one item past the most that a hub accepts, and skips the rest.
// That bounds memory, since an item can be three bytes of JSON and hundreds of bytes once decoded.
type boundedList[T any] []T

func (c *boundedList[T]) UnmarshalJSONFrom(d *jsontext.Decoder) error {
	if d.PeekKind() != '[' {
		return json.UnmarshalDecode(d, (*[]T)(c))
	}
	_, err := d.ReadToken()
	for *c = nil; err == nil && d.PeekKind() != ']'; {
		if len(*c) > max(maxBatchEvents, proto.MaxClaimOps) {
			err = d.SkipValue()
			continue
		}
		var zero T
		*c = append(*c, zero)
		err = json.UnmarshalDecode(d, &(*c)[len(*c)-1])
	}
	if err == nil {
		_, err = d.ReadToken()
	}
	return err
}

type reply struct {
	hello
	outputReply
	// Now is the hub's clock as it answers.
	Now time.Time `json:"now,omitzero"`
	// Ticket is for the Start of the spoke's next request.
	Ticket int64 `json:"ticket,omitzero"`
	// MaxPayload is the limit of the hub's NATS server. A hub that sets it can take a request in parts.
	MaxPayload int `json:"max_payload,omitzero"`
	// Addresses is where each member of a cluster takes spokes. It comes with the reply to a sync.
	Addresses boundedList[string] `json:"addresses,omitempty"`
	// WorkedMS is how much of the exchange's time was not the link's.
	WorkedMS int64 `json:"worked_ms,omitzero"`
	// Part carries some of a long reply, and comes alone.
	Part *part `json:"part,omitzero"`
	// Error refuses the whole exchange.
	Error *proto.Error `json:"error,omitzero"`
	Epoch epoch        `json:"epoch,omitzero"`
	// Diverged says that the hub's history does not hold the request's Seen, and
	// Unproven that it may have, before the event there was pruned.
	Diverged bool        `json:"diverged,omitzero"`
	Unproven bool        `json:"unproven,omitzero"`
	Terms    proto.Terms `json:"terms,omitzero"`
	// Enrollment is the one that a machine code has given.
	Enrollment proto.UID `json:"enrollment_uid,omitzero"`

	Lease  *proto.Lease        `json:"lease,omitzero"`
	Claims []proto.ClaimResult `json:"claims,omitempty"`

	// Taken counts the pushed events that the hub has handled: each is in its log, or in Refused.
	Taken   int         `json:"taken,omitzero"`
	Refused []rejection `json:"refused,omitempty"`

	// Events is all that the spoke should have up to Through.
	Events  []wireEvent       `json:"events,omitempty"`
	Through int64             `json:"through,omitzero"`
	More    bool              `json:"more,omitzero"`
	Head    eventlog.Position `json:"head,omitzero"`
	HeadTag eventlog.Tag      `json:"head_tag,omitzero"`
	// Revoked is all the revocations that the spoke should have up to RevokedThrough.
	Revoked        []revocation `json:"revoked,omitempty"`
	RevokedThrough int64        `json:"revoked_through,omitzero"`
}

// rejection is why the hub did not take the pushed event at Index.
type rejection struct {
	Index  int          `json:"index"`
	Reason *proto.Error `json:"reason"`
	Held   bool         `json:"held,omitzero"`
}

func (v *rejection) size() int {
	data, _ := json.Marshal(v) // if this fails, so does the reply
	return len(data) + 1
}

// A message is the sender's public key, its signature, and a JSON body. A
// request's signature also covers its subject, and a reply's the request.
const messageHeader = ed25519.PublicKeySize + ed25519.SignatureSize

func pack(use purpose, key ed25519.PrivateKey, context []byte, body any) ([]byte, error) {
	var events []wireEvent
	switch b := body.(type) {
	case *request:
		rest := *b
		body, events, rest.Events = &rest, b.Events, nil
	case *reply:
		rest := *b
		body, events, rest.Events = &rest, b.Events, nil
	}
	data, err := json.Marshal(body)
	if err == nil && len(events) > 0 {
		data = append(appendEvents(append(data[:len(data)-1], `,"events":`...), events), '}')
	}
	sender := public(key)
	return slices.Concat(sender[:], use.sign(key, context, data), data), err
}

// unpack ignores fields that it does not know, which a later version may add.
func unpack(use purpose, message, context []byte, body any) (proto.PublicKey, error) {
	if len(message) < messageHeader {
		return proto.PublicKey{}, proto.Errorf(proto.CodeValidation, "the message is too short to be signed")
	}
	sender := proto.PublicKey(message)
	signature := message[ed25519.PublicKeySize:messageHeader]
	data := message[messageHeader:]
	if !use.verify(sender, signature, context, data) {
		return sender, proto.Errorf(proto.CodeForbidden, "the message's signature is wrong")
	}
	if err := json.Unmarshal(data, body); err != nil {
		return sender, proto.Errorf(proto.CodeValidation, "the message is malformed: %.200v", err)
	}
	return sender, nil
}
