package federation

import (
	"cmp"
	"context"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/table"
	"github.com/katacron/katacron/proto"
)

// This file is a spoke's side of epochs: it follows the highest that it has seen, and refuses a copy of its hub that
// has a lower one.

var followedTable = table.Named[followedHub]("federation.hubs") // by project

type followedHub struct {
	Epoch epoch `json:"epoch,omitzero"`
	// Former is where the spoke used to find its hub, if it has joined a restored one at another address.
	Former formerHub `json:"former,omitzero"`
	// Addresses are those of the hub's members, if it is a cluster.
	Addresses []string `json:"addresses,omitempty"`
	// Code is the ID of the code with which the spoke last joined.
	Code proto.UID `json:"code_uid,omitzero"`
}

type formerHub struct {
	Address    proto.HubAddress `json:"address"`
	Enrollment proto.UID        `json:"enrollment_uid"`
	LeftAt     time.Time        `json:"left_at"`
}

func loadFollowed(v *fold.View, project proto.UID) followedHub {
	followed, _ := followedTable.GetIfReadable(v.Side(), project[:])
	return followed
}

func (f followedHub) save(tx *fold.Tx, project proto.UID) {
	followedTable.Put(tx.Side(), project[:], &f)
}

// follow takes up an epoch, unless a higher one is known.
func follow(tx *fold.Tx, project proto.UID, e epoch) {
	if followed := loadFollowed(tx.View, project); e.isAfter(followed.Epoch.UID) {
		followed.Epoch = e
		followed.save(tx, project)
	}
}

// followAnew is for a join, by which an operator has chosen the hub.
func followAnew(tx *fold.Tx, code *joinCode, e epoch) {
	old, followed := tx.Binding(code.Project), followedHub{Epoch: e, Code: code.Enrollment}
	if old.Hub.Key == code.Hub.Key && !e.UID.IsZero() {
		followed.Former = loadFollowed(tx.View, code.Project).Former
		if old.Hub.URL != code.Hub.URL {
			followed.Former = formerHub{Address: old.Hub, Enrollment: old.EnrollmentUID, LeftAt: tx.Now()}
		}
	}
	followed.save(tx, code.Project)
}

// saysHubMoved reports whether a code has news of the hub's address or key. An earlier code has none: it may have been
// left in a service's settings, and must not take the spoke back to a hub that it has left.
func saysHubMoved(v *fold.View, code *joinCode) bool {
	binding := v.Binding(code.Project)
	// Without a record of the last code, the enrollment serves: that code was made no later.
	last := cmp.Or(loadFollowed(v, code.Project).Code, binding.EnrollmentUID)
	return code.Hub != binding.Hub && code.Enrollment.Compare(last) > 0
}

// checkEpoch refuses the reply of a hub whose epoch is lower than the one that the spoke follows.
func checkEpoch(followed epoch, answer *reply) error {
	if !followed.isAfter(answer.Epoch.UID) {
		return nil
	}
	return errHubWasReplaced(followed)
}

// errHubWasReplaced has the code of a hub that is away, so that what a runner has to report waits for the right one.
func errHubWasReplaced(by epoch) error {
	const message = "this spoke refuses the hub that answered, since a restored copy of that hub took over at %s"
	return proto.Errorf(proto.CodeUnavailable, message, by.UID.Time().Format(time.RFC3339)).
		WithHint("shut the old hub down, and point its address at the new one; "+
			"or get an invite from the new one, and run `kata federation join --replace`; "+
			"to go back to the old one, join it with --force too").
		WithData("state", proto.StateReplaced)
}

// refusingReplaced returns an exchange that takes no answer from a hub which has been replaced.
func refusingReplaced(send exchange) exchange {
	return func(ctx context.Context, req *request) (*reply, error) {
		answer, err := send(ctx, req)
		if err == nil {
			return answer, checkEpoch(req.Epoch, answer)
		}
		if proto.HoldingState(err) == proto.StateReplaced && !req.Epoch.UID.IsZero() {
			return nil, errHubWasReplaced(req.Epoch)
		}
		return answer, err
	}
}

// followAnnounced takes up the epoch that a wake-up has brought. Anyone may have sent that.
func (s *spoke) followAnnounced(ctx context.Context, message []byte) error {
	var e epoch
	if json.Unmarshal(message, &e) != nil || e.Project != s.binding.ProjectUID || !e.isSignedBy(s.binding.Hub.Key) {
		return nil //nolint:nilerr // a wake-up that is not the hub's says nothing
	}
	return s.store.Update(ctx, func(tx *fold.Tx) error { follow(tx, e.Project, e); return nil })
}
