package dispatch

import (
	"time"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

// PresenceState is the state of the connection between a spoke and its hub.
type PresenceState int

// The states of a presence. Of an actor's spokes, the one with the highest counts.
const (
	NoSpoke PresenceState = iota
	Revoked
	Offline
	Connected
)

// Presence is what a hub knows of one spoke.
type Presence struct {
	State       PresenceState
	Name, Actor string
	// LastSeen is when it last asked to sync or, if it never has, when it joined.
	LastSeen time.Time
	// ConnectedAt is when it last came back. It is set while the spoke is connected.
	ConnectedAt time.Time
	// LastError is why its latest request failed, if it did and the spoke is still asking.
	LastError string
	// Refused says that the failure was a refusal, because one side lacks a feature.
	Refused bool
	// StalledAt is set if its syncs have got nowhere since then: they fail, or it cannot store what it is sent.
	StalledAt time.Time
	// ClockSkew is how far its clock was ahead of the hub's at LastSeen.
	ClockSkew time.Duration
	// Troubles are those of its own daemon.
	Troubles []proto.AlertCause
	// Ephemeral, if set, is how long it may stay away before it is removed. Its absence raises no alert.
	Ephemeral time.Duration
}

// Presences tells which of a hub's spokes are there. Its methods open no transaction, and wait for none.
type Presences interface {
	// PresenceOf returns the presence of the spoke that writes as an actor.
	PresenceOf(v *fold.View, project proto.UID, actor string) Presence
	// Spokes returns the presence of each spoke that has joined a project and is not revoked.
	Spokes(v *fold.View, project proto.UID) []Presence
}
