package jobfile

import (
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/katacron/katacron/proto"
)

// A daemon takes one job at a time. It refuses one that comes after a missing job or closes a cycle, and it refuses
// to delete a job that another comes after. So a job is written once all the jobs above it are as they will stay,
// and deleted once none is left below it.

// chains works out how many jobs stand above each one, on the longest way up.
type chains struct {
	upstream func(proto.UID) []proto.UID
	depths   map[proto.UID]int
	// path leads up from the job that was asked about, and cycle is a part of it that has come back to its start.
	path, cycle []proto.UID
}

const depthPending = -1

func newChains(upstream func(proto.UID) []proto.UID) *chains {
	return &chains{upstream: upstream, depths: map[proto.UID]int{}}
}

func (c *chains) depthOf(uid proto.UID) int {
	depth, seen := c.depths[uid]
	if depth == depthPending && c.cycle == nil {
		c.cycle = slices.Clone(c.path[slices.Index(c.path, uid):])
	}
	if seen {
		return depth
	}
	c.depths[uid] = depthPending
	c.path = append(c.path, uid)
	for _, above := range c.upstream(uid) {
		depth = max(depth, c.depthOf(above)+1)
	}
	c.path = c.path[:len(c.path)-1]
	c.depths[uid] = depth
	return depth
}

// planned returns a job's name and definition as they will be once the writes are done.
func (c Catalog) planned(uid proto.UID) (string, *proto.JobDefinition) {
	if step := c.jobs.claimed[uid]; step != nil {
		return step.Name, step.Document.Job
	}
	if job := c.jobs.liveUIDs[uid]; job != nil {
		return job.Name, &job.Definition
	}
	return "", &proto.JobDefinition{}
}

// order sets the stages of a plan's jobs, and refuses a cycle.
func (c Catalog) order(plan *Plan) error {
	graph := newChains(func(uid proto.UID) []proto.UID {
		_, job := c.planned(uid)
		return job.Trigger.Upstream()
	})
	for _, step := range plan.Jobs {
		if step.Action == Unchanged {
			continue
		}
		step.stage = graph.depthOf(step.UID)
		if graph.cycle != nil {
			return c.errCycle(graph.cycle, step)
		}
		// A job may stop having runs only when those that came after it no longer do.
		if was := c.jobs.liveUIDs[step.UID]; was != nil && was.Definition.HasRuns() && !step.Document.Job.HasRuns() {
			step.stage = math.MaxInt
		}
	}
	for _, step := range plan.PrunedJobs {
		step.stage = -graph.depthOf(step.UID)
	}
	return nil
}

// checkUpstreamHasRuns refuses a write after which one of these jobs would wait for a job that never has a run.
func (c Catalog) checkUpstreamHasRuns(jobs []proto.UID) error {
	const format = "the job %q comes after %q, which would have no runs, since the daemon delivers it itself"
	for _, uid := range jobs {
		name, job := c.planned(uid)
		for _, above := range job.Trigger.Upstream() {
			aboveName, upstream := c.planned(above)
			if upstream.HasRuns() {
				continue
			}
			if step := c.jobs.claimed[uid]; step != nil && step.Action != Unchanged {
				return step.Document.Blame(invalid(upstreamUIDField, format, name, aboveName))
			}
			if step := c.jobs.claimed[above]; step != nil && step.Action != Unchanged {
				return step.Document.Blame(invalid("definition.action", format, name, aboveName).
					WithHint("change or delete the job %q first", name))
			}
		}
	}
	return nil
}

// errCycle blames a file that changes a job in the cycle, or else the one from which the cycle was found.
func (c Catalog) errCycle(cycle []proto.UID, blamed *Step) error {
	const mostNames = 10
	for i, uid := range cycle {
		if step := c.jobs.claimed[uid]; step != nil && step.Action != Unchanged {
			blamed, cycle = step, slices.Concat(cycle[i:], cycle[:i])
			break
		}
	}
	var names []string
	for _, uid := range cycle {
		name, _ := c.planned(uid)
		names = append(names, strconv.Quote(name))
	}
	if len(names) > mostNames {
		names = append(names[:mostNames], "...")
	}
	way := strings.Join(append(names, names[0]), " after ")
	return blamed.Document.Blame(invalid(upstreamUIDField, "the jobs would wait for each other in a cycle: %s", way))
}

// inStages groups steps by their stage, and keeps their order within each.
func inStages(steps []*Step) (stages [][]*Step) {
	byStage := map[int][]*Step{}
	for _, step := range steps {
		byStage[step.stage] = append(byStage[step.stage], step)
	}
	for _, stage := range slices.Sorted(maps.Keys(byStage)) {
		stages = append(stages, byStage[stage])
	}
	return stages
}
