package jobclient

import (
	"cmp"
	"context"
	"math"
	"time"

	"github.com/katacron/katacron/proto"
	"github.com/katacron/katacron/proto/client"
)

// DueNow returns the instant for a one-shot that is to run now. Occurrences from before a job was made do not run,
// so it lies a little ahead of the daemon's clock.
func DueNow(ctx context.Context, c *client.Client) (time.Time, error) {
	status, err := c.Status(ctx)
	return status.Now.Truncate(time.Second).Add(2 * time.Second), err
}

// CheckNameFree returns a conflict if a live job has the name.
func CheckNameFree(ctx context.Context, p client.Project, name string) error {
	return checkNoOlder(ctx, p, name, math.MaxInt64)
}

// checkNoOlder returns a conflict if a job of this name is older than the given ID.
func checkNoOlder(ctx context.Context, p client.Project, name string, id int64) error {
	named, err := p.Jobs(ctx, client.ListOptions{Name: name})
	for _, job := range named.Jobs {
		if job.ID < id {
			return proto.Errorf(proto.CodeCronConflict, "a job named %q exists already, as %s", name, job.UID).
				WithData("current", job).
				WithHint("choose another name, or change that job with `kata cron job edit` or `kata apply`")
		}
	}
	return err
}

// Add creates a job, unless another has its name.
func Add(
	ctx context.Context, p client.Project, req proto.DefinitionRequest[proto.JobDefinition],
) (proto.JobResponse, error) {
	if err := CheckNameFree(ctx, p, req.Name); err != nil {
		return proto.JobResponse{}, err
	}
	uid := proto.NewUID(time.Now())
	added, err := p.PutJob(ctx, uid, req)
	if err != nil {
		if lost := proto.AsError(err); lost.Code == proto.CodeUnavailable {
			err = lost.WithHint("`kata cron job show %s` tells whether it was written", uid)
		}
		return added, err
	}
	// The daemon lets names repeat, so when two adds race, the later one deletes its own job.
	lost := checkNoOlder(ctx, p, req.Name, added.Job.ID)
	if lost != nil && proto.AsError(lost).Code == proto.CodeCronConflict {
		undo := proto.LifecycleRequest{Actor: req.Actor, ExpectedEventUID: added.Job.DefinitionEventUID}
		_, err := p.DeleteJob(ctx, uid, undo)
		return proto.JobResponse{}, cmp.Or(err, lost)
	}
	return added, nil
}
