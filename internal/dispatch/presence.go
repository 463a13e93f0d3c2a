package dispatch

import (
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

// Presence is the state of the connection between an actor's spoke and the hub.
type Presence int

// The presences. Of an actor's spokes, the one with the highest counts.
const (
	NoSpoke Presence = iota
	Revoked
	Offline
	Connected
)

// PresenceOf returns the presence of the spoke that writes as an actor.
type PresenceOf func(v *fold.View, project proto.UID, actor string) Presence
