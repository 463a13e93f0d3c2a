package tracker_test

import (
	"testing"

	"github.com/katacron/katacron/internal/tracker"
	"github.com/katacron/katacron/proto"
)

func TestOrdinaryWritesCannotTouchSystemKeys(t *testing.T) {
	atDesk(t, func(d *desk) {
		provenance, err := proto.Encode(proto.Occurrence{
			Version:            1,
			JobUID:             d.project,
			DefinitionEventUID: d.project,
			ScheduledAt:        d.store.Now(),
		})
		d.must(err)
		ref := d.create()
		metadata := proto.Metadata{proto.OccurrenceKey: provenance}
		for _, command := range []change{
			creating(proto.CreateIssueRequest{Title: "Review", Metadata: metadata}, ""),
			patching(ref, metadata),
			patching(ref, proto.Metadata{proto.ProgressKey(d.project): []byte("null")}),
		} {
			d.refuses(proto.CodeValidation, "belong to native delivery", command)
		}
	})
}

func TestAnIdempotencyKeyMakesOneIssue(t *testing.T) {
	atDesk(t, func(d *desk) {
		req := proto.CreateIssueRequest{Title: "Review", Metadata: proto.Metadata{"own": []byte(`{"b": 1, "a": 2}`)}}
		first := do(d, creating(req, "key")).Issue
		do(d, func(w tracker.Writer) (proto.IssueResponse, error) {
			return w.Edit(first.ShortID, proto.EditIssueRequest{Title: new("Edited")})
		})
		if again := do(d, creating(req, "key")); again.Issue.UID != first.UID || again.Changed {
			d.Errorf("a retry gave %+v, want %s unchanged", again, first.UID)
		}
		req.Body = "Other."
		d.refuses(proto.CodeIdempotencyMismatch, "other content", creating(req, "key"))
	})
}

func TestAnInboxIsExactAndShowsOpenIssuesOnly(t *testing.T) {
	atDesk(t, func(d *desk) {
		ref := d.create()
		do(d, notifying(ref, "worker/consumer", "First."))
		d.wantInbox("worker")
		do(d, transition(ref, proto.IssueClosed))
		d.wantInbox("worker/consumer")
		do(d, transition(ref, proto.IssueReopened))
		d.wantInbox("worker/consumer", "First.")
	})
}

func TestAClearThatNamesAReplacedRequestLeavesTheNewOne(t *testing.T) {
	atDesk(t, func(d *desk) {
		ref := d.create()
		do(d, notifying(ref, "builder", "Look."))
		read := d.inbox("builder")[0]
		do(d, notifying(ref, "builder", "Look."))
		do(d, func(w tracker.Writer) (proto.IssueResponse, error) {
			return w.Clear(ref, proto.ClearRequest{To: "builder", RequestUID: read.RequestUID})
		})
		d.wantInbox("builder", "Look.")
	})
}

func TestAWriteHonoursRevisionClaimAndAncestry(t *testing.T) {
	atDesk(t, func(d *desk) {
		ref := d.create()
		child := do(d, creating(proto.CreateIssueRequest{Title: "Child", Parent: ref}, "")).Issue.ShortID
		d.refuses(proto.CodeValidation, "one of its descendants", func(w tracker.Writer) (proto.IssueResponse, error) {
			return w.Edit(ref, proto.EditIssueRequest{Parent: &child})
		})
		assign := func(w tracker.Writer) (proto.IssueResponse, error) {
			w.IfRevision = 1
			return w.Assign(ref, "builder")
		}
		do(d, assign)
		d.refuses(proto.CodeRevisionConflict, "is at revision 2", assign)
		claim := func(w tracker.Writer) (proto.IssueResponse, error) { return w.Claim(ref, false) }
		d.refuses(proto.CodeAlreadyClaimed, "is owned by builder", claim)
	})
}

func TestACallerConfinedToASubtreeReachesNothingOutsideIt(t *testing.T) {
	atDesk(t, func(d *desk) {
		outside := d.create()
		root := do(d, creating(proto.CreateIssueRequest{Title: "Root", Parent: outside}, "")).Issue
		confined := func(command change) change {
			return func(w tracker.Writer) (proto.IssueResponse, error) {
				w.Root = root.UID
				return command(w)
			}
		}
		child := do(d, confined(creating(proto.CreateIssueRequest{Title: "Child", Parent: root.ShortID}, ""))).Issue
		do(d, confined(notifying(child.ShortID, "builder", "Inside.")))
		do(d, notifying(outside, "builder", "Outside."))
		d.refuses(proto.CodeIssueNotFound, "has no issue", confined(clearing(outside, "builder")))
		withoutParent := creating(proto.CreateIssueRequest{Title: "Stray"}, "")
		d.refuses(proto.CodeScopedForbidden, "outside its subtree", confined(withoutParent))
		inbox := do(d, func(w tracker.Writer) (proto.Inbox, error) {
			w.Root = root.UID
			return w.Inbox("builder", proto.UID{}, 1)
		})
		if len(inbox.Requests) != 1 || inbox.Requests[0].Message != "Inside." {
			d.Errorf("inbox %+v, want the request inside alone", inbox)
		}
	})
}

func TestAFederatedProjectTakesPartInNoMove(t *testing.T) {
	atDesk(t, func(d *desk) {
		ref, other := d.create(), d.newProject("other")
		d.bind(proto.RoleHub)
		move := func(w tracker.Writer) (proto.IssueResponse, error) { return w.Move(ref, other) }
		d.refuses(proto.CodeFederatedReadOnly, "is federated", move)
	})
}
