package proto

import (
	"fmt"
	"time"

	"github.com/go-json-experiment/json"
)

// AlertCluster is the cause of an alert about a member of a cluster, or about a cluster that has no leader.
const AlertCluster AlertCause = "cluster"

// ClusterStatus describes the daemons that form one hub. A lone daemon has no members.
type ClusterStatus struct {
	Members []ClusterMember `json:"members"`
	// Problem is set if the member that answers cannot reach a leader. It then tells only what it sees itself.
	Problem string `json:"problem,omitzero"`
}

// ClusterMember is one daemon of a cluster.
type ClusterMember struct {
	Name string `json:"name"`
	// URL is where it serves the API.
	URL    string `json:"url"`
	Leader bool   `json:"leader"`
	// Voter says that it counts toward the majority. A new member does once it has caught up.
	Voter bool `json:"voter"`
	// Healthy says that it answers, keeps up and has no trouble. Otherwise Problem says what is wrong.
	Healthy bool   `json:"healthy"`
	Problem string `json:"problem,omitzero"`
	// CatchingUp says that nothing is wrong with it but that it lacks some of the data.
	CatchingUp bool `json:"catching_up,omitzero"`
	// Lag is how many of the leader's commits it has yet to apply.
	Lag     int64  `json:"lag"`
	Version string `json:"version"`
	// Address is where the other members reach it.
	Address string `json:"address"`
}

// ClusterInvite lets one daemon join a cluster. Its holder gets all of the hub's data and keys.
type ClusterInvite struct {
	Code      string    `json:"code"`
	ExpiresAt time.Time `json:"expires_at"`
}

// ClusterJoinRequest makes an empty daemon a member.
type ClusterJoinRequest struct {
	Code string `json:"code"`
}

// ClusterJoined is a daemon's answer once it is a member. It may still be catching up.
type ClusterJoined struct {
	// Name is the one that the cluster knows it by.
	Name string `json:"name"`
	ClusterStatus
}

// ClusterTransferRequest makes another member the leader.
type ClusterTransferRequest struct {
	// To names it. The default is the one that is furthest on.
	To string `json:"to,omitzero"`
}

// NotTaken marks e as the refusal of a daemon that did nothing with a request, and returns e.
func (e *Error) NotTaken() *Error { return e.WithData("not_taken", true) }

// WasNotTaken reports whether err says that a request had no effect, so that it can be sent again, or to another
// member of the cluster. After any other error with the code unavailable, the outcome of a write is unknown.
func WasNotTaken(err error) bool {
	if err == nil {
		return false
	}
	var data struct {
		NotTaken bool `json:"not_taken"`
	}
	_ = json.Unmarshal(AsError(err).Data, &data) // most errors have no data
	return data.NotTaken
}

// Margin says in a sentence how many members the hub can still lose.
func (s ClusterStatus) Margin() string {
	var voters, healthy int
	for _, m := range s.Members {
		if m.Voter {
			voters++
		}
		if m.Voter && (m.Healthy || m.Leader) {
			healthy++
		}
	}
	switch spare := healthy - (voters/2 + 1); {
	case s.Problem != "":
		return "This member serves nothing, since " + s.Problem + "."
	case spare == 1:
		return "The hub survives the loss of 1 member."
	case spare > 1:
		return fmt.Sprintf("The hub survives the loss of %d members.", spare)
	default:
		return "The hub would not survive the loss of a member; that takes three healthy ones."
	}
}
