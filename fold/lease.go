package fold

import (
	"iter"
	"slices"
	"time"

	"github.com/katacron/katacron/proto"
)

func (v *View) lastLease(project, issue proto.UID) proto.Lease {
	row, _ := issuesTable.Get(v.tx, pair(project, issue))
	return row.Lease.or(proto.Lease{}, row.floor())
}

// Lease returns an issue's lease, or nil if it has none that is live by this daemon's clock.
func (v *View) Lease(project, issue proto.UID) *proto.Lease {
	lease := v.lastLease(project, issue)
	if lease.Holder == "" || !lease.ExpiresAt.IsZero() && !v.now.Before(lease.ExpiresAt) {
		return nil
	}
	return &lease
}

// CheckLease refuses an edit of an issue that another actor has leased. Comments,
// handled requests and the daemon's own work pass.
func (v *View) CheckLease(project proto.UID, e *Sealed) error {
	switch p := e.payload.(type) {
	case *proto.IssueCreation, *proto.CommentText, *proto.Checkpoint, *proto.DateReached:
		return nil
	case *proto.MetadataPatch:
		if len(p.Patch) == 0 {
			return nil
		}
	}
	if e.IssueUID.IsZero() || e.Type == proto.IssueLeaseReleased {
		return nil
	}
	lease := v.Lease(project, e.IssueUID)
	if lease == nil || lease.Holder == e.Actor {
		return nil
	}
	until := "it is released"
	if !lease.ExpiresAt.IsZero() {
		until = lease.ExpiresAt.Format(time.RFC3339)
	}
	return proto.Errorf(proto.CodeLeased, "issue %s is leased to %s until %s", e.IssueUID, lease.Holder, until).
		WithHint("an admin on the hub can end it with `kata federation lease release --force`").WithData("lease", lease)
}

// LeasedTo yields the issues of a project on which one of the actors has a live lease.
func (v *View) LeasedTo(project proto.UID, actors []string) iter.Seq[proto.UID] {
	return each(uids(v.tx.Ascend(issuesTable.Table, project[:], nil)), func(issue proto.UID) (proto.UID, bool) {
		lease := v.Lease(project, issue)
		return issue, lease != nil && slices.Contains(actors, lease.Holder)
	})
}
