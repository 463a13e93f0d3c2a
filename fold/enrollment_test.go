package fold_test

import (
	"iter"
	"slices"
	"testing"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

func TestEnrollmentsAreFoundByNameActorAndInstance(t *testing.T) {
	r := newFleet(t, 1, 0)[0]
	instance := proto.NewUID(epoch)
	record := func(event proto.EventType, e *proto.Enrollment) {
		r.write(func(tx *fold.Tx) error {
			if e.UID.IsZero() {
				e.UID = tx.NewUID()
			}
			return tx.Emit(fold.Draft{Type: event, Actor: "auditor", Payload: e})
		})
	}
	invite := func(project proto.UID, name, actor string) *proto.Enrollment {
		terms := proto.Terms{Name: name, Actor: actor, Grant: proto.GrantEvidence, Runs: proto.RunsOwn}
		e := &proto.Enrollment{ProjectUID: project, Terms: terms, Hub: proto.HubAddress{Instance: r.Instance()}}
		record(proto.FederationInvited, e)
		return e
	}
	spoke, unused := invite(project, "Web-1", "web"), invite(project, "web-2", "web")
	invite(proto.NewUID(epoch), "web-1", "web")

	check := func(isRevoked bool, live, named, joined []proto.UID) {
		t.Helper()
		r.must(r.View(func(v *fold.View) error {
			want := func(query string, found iter.Seq[proto.Enrollment], want []proto.UID) {
				var got []proto.UID
				for e := range found {
					got = append(got, e.UID)
				}
				if !slices.Equal(got, want) {
					t.Errorf("%s gives %v, want %v", query, got, want)
				}
			}
			want("LiveEnrollments", v.LiveEnrollments(project), live)
			want("LiveEnrollmentsNamed", v.LiveEnrollmentsNamed(project, "WEB-1"), named)
			want("SpokesWithInstance", v.SpokesWithInstance(project, instance), joined)
			want("SpokesOf", v.SpokesOf(project, "web"), joined)
			want("EnrollmentsOf", v.EnrollmentsOf(project, "web"), []proto.UID{spoke.UID, unused.UID})
			if got := v.IsRevokedActor(project, "web"); got != isRevoked {
				t.Errorf("IsRevokedActor gives %v", got)
			}
			return nil
		}))
	}
	both, first := []proto.UID{spoke.UID, unused.UID}, []proto.UID{spoke.UID}
	check(false, both, first, nil)
	spoke.SpokeInstance, spoke.JoinedAt = instance, epoch
	record(proto.FederationJoined, spoke)
	check(false, both, first, first)
	spoke.RevokedAt = epoch
	record(proto.FederationRevoked, spoke)
	check(true, both[1:], nil, nil)
}
