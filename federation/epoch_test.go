package federation

import (
	"context"
	"errors"
	"path/filepath"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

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

	// Nor does its mere word that the hub has lost history make the whole daemon recover.
	req.Seen.Seq = 1000
	_, err = a.to(a.channel().sync())(t.Context(), req)
	succeed(t, err, n.opts.Store.View(func(v *fold.View) error { return v.CheckUpToDate(project) }))

	// The epoch and the revocation count under the hub's own key.
	req.Revoked = []revocation{n.hub.keys.revocationOf(b.enrollment)}
	copy(req.Epoch.Signature[:], forEpoch.sign(n.hub.keys.signing, req.Epoch.signedParts()...))
	if _, err = a.to(a.channel().sync())(t.Context(), req); proto.HoldingState(err) != proto.StateReplaced {
		t.Errorf("the hub answered with %v", err)
	}
	succeed(t, n.opts.Store.View(func(v *fold.View) error {
		if hasAccess(v, b.enrollment) {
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

func TestALaterRestoreWinsThoughItsClockWasBehindAtItsStart(t *testing.T) {
	for _, stepped := range []bool{true, false} {
		log, err := eventlog.Open(filepath.Join(t.TempDir(), "hub.db"), eventlog.Options{Scratch: true})
		succeed(t, err)
		now, uptime := time.Date(2030, time.January, 1, 0, 0, 0, 0, time.UTC), time.Duration(0)
		store, err := fold.Open(t.Context(), log, fold.Options{
			Now: func() time.Time { return now }, Uptime: func() time.Duration { return uptime },
		})
		succeed(t, err)
		h, project := newHub(store, Secret{'h'}.keys(), hclog.NewNullLogger(), time.Hour), proto.NewUID(now)
		succeed(t, store.Update(t.Context(), func(tx *fold.Tx) error {
			name := &proto.ProjectName{Name: "p"}
			created := tx.Emit(fold.Draft{Project: project, Type: proto.ProjectCreated, Actor: "owner", Payload: name})
			bound := rebind(tx, "owner", proto.Binding{ProjectUID: project, Role: proto.RoleHub})
			restored := RecoverWholeDaemon(tx, proto.RestoreImport, now)
			takeEpochs(tx)
			return errors.Join(created, bound, restored)
		}))

		// The other epoch is dated after this hub's start. It is truly later only if that time has passed.
		other := epoch{Project: project, UID: proto.NewUID(now.Add(time.Minute))}
		copy(other.Signature[:], forEpoch.sign(h.keys.signing, other.signedParts()...))
		now = now.Add(2 * time.Minute)
		if !stepped {
			uptime += 2 * time.Minute
		}
		succeed(t, store.Update(t.Context(), func(tx *fold.Tx) error {
			h.meetEpoch(tx, &other)
			if own := tx.Restore(project); own.Replaced() == stepped || other.isAfter(own.HighestEpoch()) {
				t.Errorf("stepped: %t; the hub has %+v", stepped, own)
			}
			return nil
		}), log.Close())
	}
}
