package dispatch

import (
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

// Presence is how an actor's spoke stands with the hub.
type Presence int

// The presences. Of an actor's spokes, the one with the highest counts.
const (
	NoSpoke Presence = iota
	Revoked
	Offline
	Connected
)

// PresenceOf tells how the spoke that writes as an actor stands with this daemon.
type PresenceOf func(v *fold.View, project proto.UID, actor string) Presence
