package fold

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"time"

	"github.com/katacron/katacron/proto"
)

// An issue that is created with an idempotency key has a derived UID, so that a daemon which has forgotten the key
// makes the same issue again. The two requests share no time, so that UID holds none.

// uidTimeBytes is the length of the timestamp with which a ULID starts.
const uidTimeBytes = 6

// KeyedIssueUID returns the UID of the issue that an actor creates with an idempotency key.
//
// The actor and the content are part of it. So two creations of one UID differ only in their times, and whoever
// uses another's key on another daemon makes an issue of their own.
func KeyedIssueUID(project proto.UID, actor string, creation *proto.IssueCreation) proto.UID {
	// Emit refuses a creation that has no JSON form.
	content, _ := proto.Encode(creation)
	content, _ = proto.Canonical(content)
	sum := sha256.Sum256(fmt.Appendf(nil, "%s %q %s", project, actor, content))
	// DeriveUID would give the form of a scheduled issue, which no hub takes from a spoke.
	return proto.NewUIDFrom(time.Unix(0, 0), bytes.NewReader(sum[:]))
}

// isKeyed reports whether a UID has the form that KeyedIssueUID gives.
func isKeyed(uid proto.UID) bool {
	return [uidTimeBytes]byte(uid[:]) == [uidTimeBytes]byte{} && !uid.IsZero() && !uid.Derived()
}

// checkNewIssue refuses a peer's creation that would take another issue's UID. It passes one that repeats a
// creation with a key, since the two fold to one issue.
func (v *View) checkNewIssue(project proto.UID, e *Sealed, creation *proto.IssueCreation) error {
	switch {
	case isKeyed(e.IssueUID) && e.IssueUID == KeyedIssueUID(e.ProjectUID, e.Actor, creation):
		return nil
	case v.EverHadIssue(project, e.IssueUID):
		return proto.Errorf(proto.CodeConflict, "issue %s exists already", e.IssueUID)
	case isKeyed(e.IssueUID):
		return proto.Errorf(proto.CodeForbidden,
			"issue_uid: %s does not belong to this actor, idempotency key and content", e.IssueUID)
	default:
		return nil
	}
}

// listKey returns the end of the issue's keys in the indexes that go by age. It sorts by creation, and ends in the UID.
func (s *issueState) listKey() []byte {
	switch {
	case !isKeyed(s.uid) || s.Base.Value == 0:
		return s.uid[:]
	case !s.Arrived:
		return pair(s.Base.Stamp.event(), s.uid)
	default:
		return pair(proto.DeriveUID(s.uid, s.base.Original.CreatedAt), s.uid)
	}
}

// listCursor is the bound of a scan of such an index that continues from an issue; zero starts at the end.
func (v *View) listCursor(project, issue proto.UID) []byte {
	if !isKeyed(issue) {
		return cursorKey(issue)
	}
	return v.issueState(project, issue).listKey()
}
