package federation

import (
	"context"
	"testing"

	"github.com/katacron/katacron/eventlog"
	"github.com/katacron/katacron/fold"
)

func TestAQuietSpokeFollowsTheHubsHeadWithoutStoringIt(t *testing.T) {
	f := newCountedFleet(t, 2)
	quiet, busy := f.spokes[0], f.spokes[1]
	core := f.spokeCore(quiet)
	// probe returns the hub's head as it is, as the spoke would next tell it, and as the spoke has stored it.
	probe := func() (head, told, stored eventlog.Position) {
		_, _, err := core.syncOnce(t.Context(), func(ctx context.Context, req *request) (*reply, error) {
			return f.hub.core.sync(ctx, public(quiet.keys.signing), req)
		})
		f.must(err)
		f.read(f.hub, func(v *fold.View) { head = v.Head() })
		f.read(quiet, func(v *fold.View) { told, stored = core.request(v).Seen, loadCursor(v, f.project).Seen })
		return head, told, stored
	}
	f.reportRun(busy)
	first, _, _ := probe()
	f.reportRun(busy)
	if head, told, stored := probe(); told != head || stored != first {
		t.Errorf("the head went from %d to %d; %d is told, and %d stored", first.Seq, head.Seq, told.Seq, stored.Seq)
	}
	f.write(f.hub, func(tx *fold.Tx) error { return f.putJob(f.hub, tx, f.jobs[0], simAdapterJob, "edited") })
	if head, told, stored := probe(); told != head || stored != head {
		t.Errorf("after an event for it at %d, the spoke tells %d, and has stored %d", head.Seq, told.Seq, stored.Seq)
	}
}
