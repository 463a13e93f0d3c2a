package federation

import (
	"context"
	"testing"
	"time"

	"github.com/katacron/katacron/eventlog"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

func TestASpokeCanNeitherStopItsHubNorRevokeAnother(t *testing.T) {
	n, a, b := hubOfTwo(t)
	var project proto.UID
	succeed(t, n.opts.Store.View(func(v *fold.View) error {
		e, _ := v.Enrollment(a.enrollment)
		project = e.ProjectUID
		return nil
	}))
	req := syncRequest(a)
	req.FollowsEpochs, req.Epoch = true, epoch{Project: project, UID: proto.NewUID(time.Now())}
	copy(req.Epoch.Signature[:], forEpoch.sign(a.key, req.Epoch.signedParts()...))
	req.Revoked = []revocation{{UID: b.enrollment}, {UID: b.enrollment, Tag: eventlog.Tag{1}}}
	_, err := a.to(a.channel().sync())(t.Context(), req)
	succeed(t, err)
	_, err = b.to(b.channel().sync())(t.Context(), syncRequest(b))
	succeed(t, err)

	// The same count under the hub's own key.
	req.Revoked = []revocation{n.hub.keys.revocationOf(b.enrollment)}
	copy(req.Epoch.Signature[:], forEpoch.sign(n.hub.keys.signing, req.Epoch.signedParts()...))
	if _, err = a.to(a.channel().sync())(t.Context(), req); proto.HoldingState(err) != proto.StateReplaced {
		t.Errorf("the hub answered with %v", err)
	}
	succeed(t, n.opts.Store.View(func(v *fold.View) error {
		if HasAccess(v, b.enrollment) {
			t.Error("the other spoke was not revoked")
		}
		return nil
	}))
}

func TestASpokeRefusesAnOldHubThatKnowsNoEpochs(t *testing.T) {
	oldHub := func(context.Context, *request) (*reply, error) { return new(reply), nil }
	_, err := refusingReplaced(oldHub)(t.Context(), &request{Epoch: epoch{UID: proto.NewUID(time.Now())}})
	if proto.HoldingState(err) != proto.StateReplaced {
		t.Errorf("got %v", err)
	}
}
