package outbox

import (
	"errors"
	"sync/atomic"
	"testing"

	"github.com/hashicorp/go-hclog"

	"github.com/katacron/katacron/internal/runner/clock"
	"github.com/katacron/katacron/proto"
)

// numbers returns a queue of the numbers below count, in which only the first fails. It counts every attempt.
func numbers(count int, failure error, attempts *atomic.Int64) Queue {
	return PagedQueue[int]{
		ReadPage: func(after *int, limit int) (page []int, _ error) {
			first := 0
			if after != nil {
				first = *after + 1
			}
			for n := first; n < min(count, first+limit); n++ {
				page = append(page, n)
			}
			return page, nil
		},
		Deliver: func(n *int) error {
			attempts.Add(1)
			if *n == 0 {
				return failure
			}
			return nil
		},
	}
}

func TestAFlushStopsOnlyForADaemonThatIsUnavailable(t *testing.T) {
	const count = 2*pageSize + 1
	for _, c := range []struct {
		failure      error
		wantAttempts int64
		wantReason   string
	}{
		{nil, 2 * count, ""},
		{errors.New("refused"), 2 * count, "refused"},
		{proto.Errorf(proto.CodeUnavailable, "away"), pageSize, "away"},
	} {
		var attempts atomic.Int64
		first, second := numbers(count, c.failure, &attempts), numbers(count, nil, &attempts)
		f := NewFlusher(clock.Real{}, hclog.NewNullLogger(), first, second)
		empty := f.Flush()
		if empty != (c.failure == nil) || attempts.Load() != c.wantAttempts || f.LastFailure() != c.wantReason {
			t.Errorf("%v: empty is %v after %d attempts: %q", c.failure, empty, attempts.Load(), f.LastFailure())
		}
	}
}
