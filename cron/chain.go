package cron

import (
	"slices"
	"strconv"
	"strings"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

// checkChain checks a job that has just been written against the jobs before and after it.
func checkChain(v *fold.View, project proto.UID, job *proto.Job) error {
	const field = "definition.trigger.after.job_uids"
	for uid := range v.JobsAfter(project, job.UID) {
		if job.Deleted() || !job.Definition.HasRuns() {
			follower, _ := fold.Definition[proto.JobDefinition](v, project, uid)
			return proto.Errorf(proto.CodeCronConflict,
				"job %q comes after job %q, and would never run again", follower.Name, job.Name).
				WithHint("change or delete the job %q first", follower.Name)
		}
		break
	}
	if job.Deleted() {
		return nil
	}
	for _, uid := range job.Definition.Trigger.Upstream() {
		switch upstream, _ := fold.Definition[proto.JobDefinition](v, project, uid); {
		case upstream.Deleted():
			return proto.Errorf(proto.CodeValidation, "%s: job %q is deleted", field, upstream.Name).
				WithHint("restore it first")
		case !upstream.Definition.HasRuns():
			return proto.Errorf(proto.CodeValidation,
				"%s: job %q has no runs to come after, since the daemon delivers it itself", field, upstream.Name)
		}
	}
	if cycle := CycleOf(v, project, job); cycle != "" {
		return proto.Errorf(proto.CodeValidation, "%s: the jobs would form a cycle: %s", field, cycle)
	}
	return nil
}

// CycleOf describes the way by which a job comes after itself, as in `"a" after "b" after "a"`. It returns "" if
// there is none.
func CycleOf(v *fold.View, project proto.UID, job *proto.Job) string {
	seen := map[proto.UID]bool{}
	// pathFrom returns the names from the job back to one that it comes after, or nil if that does not lead to it.
	var pathFrom func(*proto.Job) []string
	pathFrom = func(from *proto.Job) []string {
		for _, uid := range from.Definition.Trigger.Upstream() {
			if uid == job.UID {
				return []string{strconv.Quote(job.Name), strconv.Quote(from.Name)}
			}
			if seen[uid] {
				continue
			}
			seen[uid] = true
			if upstream, _ := fold.Definition[proto.JobDefinition](v, project, uid); !upstream.Deleted() {
				if path := pathFrom(&upstream); path != nil {
					return append(path, strconv.Quote(from.Name))
				}
			}
		}
		return nil
	}
	path := pathFrom(job)
	slices.Reverse(path)
	return strings.Join(path, " after ")
}
