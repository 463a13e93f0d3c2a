package federation

import (
	"sync/atomic"
	"time"

	"github.com/katacron/katacron/fold"
)

// In a busy fleet the hub's head has moved at every probe. A spoke that has been sent nothing does not rely on that
// head, so it tells the hub of it from memory, and writes it to disk only this often.
const saveHeadEvery = 5 * time.Minute

// unsavedHead keeps a spoke from committing merely because its hub's head has moved.
type unsavedHead struct {
	// savedAt is on the monotonic clock. It belongs to the sync, while a claim reads latest too.
	savedAt time.Time
	latest  atomic.Pointer[cursorPair]
}

// cursorPair is a stored cursor, and the same one with a later head.
type cursorPair struct{ stored, later cursor }

// applyTo returns a stored cursor with the latest head. After any other change to the cursor, that head is void.
func (u *unsavedHead) applyTo(stored cursor) cursor {
	if pair := u.latest.Load(); pair != nil && pair.stored == stored {
		return pair.later
	}
	return stored
}

// storeCursor stores the next cursor, unless it differs only in the hub's head and the last one was stored lately.
func (s *spoke) storeCursor(tx *fold.Tx, stored, next cursor) {
	withOldHead := next
	withOldHead.Seen, withOldHead.SeenTag = stored.Seen, stored.SeenTag
	switch {
	case next == stored || withOldHead == stored && time.Since(s.head.savedAt) < saveHeadEvery:
		s.head.latest.Store(&cursorPair{stored, next})
	default:
		s.head.savedAt = time.Now()
		s.head.latest.Store(nil)
		next.save(tx, s.binding.ProjectUID)
	}
}
