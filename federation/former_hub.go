package federation

import (
	"context"
	"time"

	"github.com/katacron/katacron/fold"
)

// A spoke tries its hub's former address for this long. The pause between tries is a hundredth of the time
// since it left, within these bounds.
const (
	formerHubPatience           = 30 * 24 * time.Hour
	shortestPause, longestPause = 2 * time.Second, 5 * time.Minute
)

// tellFormerHub tells the hub at a spoke's former address that it was replaced, should it come back there.
// No other spoke may be left to do so.
func (n *Node) tellFormerHub(ctx context.Context, s *spoke) {
	project := s.binding.ProjectUID
	for {
		var former formerHub
		var req request
		if n.opts.Store.View(func(v *fold.View) error {
			former, req = loadFollowed(v, project).Former, s.request(v)
			return nil
		}) != nil || former.Enrollment.IsZero() {
			return
		}
		req.Enrollment = former.Enrollment
		l := n.link(former.Address, former.Enrollment)
		_, err := l.to(l.channel().sync())(ctx, &req)
		l.close()
		waited := n.opts.Store.Now().Sub(former.LeftAt)
		if !isOutOfReach(err) || waited > formerHubPatience {
			// If this fails, the next start tells the former hub once more.
			_ = n.opts.Store.Update(ctx, func(tx *fold.Tx) error {
				if followed := loadFollowed(tx.View, project); followed.Former.Enrollment == former.Enrollment {
					followed.Former = formerHub{}
					followed.save(tx, project)
				}
				return nil
			})
			return
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(min(max(waited/100, shortestPause), longestPause)):
		}
	}
}
