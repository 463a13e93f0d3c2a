package daemon

import (
	"context"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/katacron/katacron/cron"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/agenda"
	"github.com/katacron/katacron/proto"
)

// logPruneHolds returns the chore that logs when a project's pruning begins to wait, and when it goes on.
func logPruneHolds(store *fold.Store, logger hclog.Logger) agenda.Chore {
	logged := map[proto.UID]*proto.PruneHold{}
	logChange := func(project *proto.Project, before, hold *proto.PruneHold) {
		switch {
		case hold == nil && before != nil:
			logger.Info("pruning no longer waits", "project", project.Name)
		case hold == nil, before != nil && before.Reason == hold.Reason && before.Jump.To.Equal(hold.Jump.To):
		case hold.Reason == proto.PruneHeldByRestore:
			logger.Warn("pruning waits for a day of running time, since the daemon was restored",
				"project", project.Name, "remaining", hold.Remaining())
		default:
			logger.Warn("pruning waits for a day of running time, since the daemon was stopped or its clock jumped",
				"project", project.Name, "remaining", hold.Remaining(),
				"from", hold.Jump.From.Format(time.RFC3339), "to", hold.Jump.To.Format(time.RFC3339))
		}
	}
	return agenda.Chore{
		Name:   "retention",
		WakeOn: func(change fold.Change) bool { return change.Type == proto.RetentionSet },
		// A jump ahead of the clock makes the chore due at once.
		Run: func(context.Context) (time.Duration, error) {
			return fold.SaveClockEvery, store.View(func(v *fold.View) error {
				for project := range v.Projects() {
					hold := cron.PruneHold(v, project.UID)
					logChange(&project, logged[project.UID], hold)
					logged[project.UID] = hold
				}
				return nil
			})
		},
	}
}
