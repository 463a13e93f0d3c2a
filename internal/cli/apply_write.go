package cli

import (
	"cmp"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/katacron/katacron/internal/jobfile"
	"github.com/katacron/katacron/proto"
	"github.com/katacron/katacron/proto/client"
)

// applyRequests is how many requests are in flight at once, so that the daemon commits writes together.
const applyRequests = 64

func (r *applyRun) execute(to *destination) error {
	if to.missing {
		if !r.dryRun {
			req := proto.ProjectRequest{Actor: r.actor(), Name: to.name}
			if _, err := r.connected.CreateProject(r.ctx, req); err != nil {
				return to.documents[0].Blame(err)
			}
		}
		r.outcome.CreatedProjects = append(r.outcome.CreatedProjects, to.name)
	}
	if r.dryRun {
		return r.recordDryRun(to)
	}
	for _, steps := range to.plan.Writes() {
		if err := r.writeStage(to, steps); err != nil {
			return err
		}
	}
	if err := r.sendTriggers(to); err != nil {
		return err
	}
	for _, steps := range to.plan.Deletions() {
		if err := r.writeStage(to, steps); err != nil {
			return err
		}
	}
	return nil
}

// writeStage writes steps that are independent, and records those that were done.
func (r *applyRun) writeStage(to *destination, steps []*jobfile.Step) error {
	done := make([]*applyResult, len(steps))
	err := concurrently(steps, func(i int, step *jobfile.Step) error {
		aimed, err := r.write(to, step)
		if err != nil {
			return err
		}
		done[i] = new(resultOf(to, step))
		if aimed.MatchingMachines != nil {
			done[i].MatchingMachines, done[i].matches = aimed.MatchingMachines, describeMatches(&aimed)
		}
		return nil
	})
	err = cmp.Or(err, r.deleteDuplicates(to, steps, done))
	for _, result := range done {
		if result != nil {
			r.outcome.Results = append(r.outcome.Results, *result)
		}
	}
	return err
}

// sendTriggers follows all the writes, so that a job which comes after a triggered one is there to see its run.
func (r *applyRun) sendTriggers(to *destination) error {
	results := map[*jobfile.Step]*applyResult{}
	for i, result := range r.outcome.Results {
		results[result.step] = &r.outcome.Results[i]
	}
	return concurrently(to.plan.Jobs, func(_ int, step *jobfile.Step) error {
		d := step.Document
		if d.TriggerID == "" {
			return nil
		}
		answer, err := to.TriggerJob(r.ctx, step.UID, proto.TriggerRequest{Actor: d.Actor, ID: d.TriggerID})
		if err == nil && !answer.Replayed {
			results[step].triggered(d.TriggerID)
		}
		return err
	})
}

// inParallel starts no call after a failure, but lets those in flight end, so that their outcome is known.
func inParallel(calls int, do func(int) error) error {
	var next atomic.Int64
	var failed atomic.Bool
	var workers sync.WaitGroup
	errs := make([]error, calls)
	for range min(applyRequests, calls) {
		workers.Go(func() {
			for i := int(next.Add(1) - 1); i < calls && !failed.Load(); i = int(next.Add(1) - 1) {
				if errs[i] = do(i); errs[i] != nil {
					failed.Store(true)
				}
			}
		})
	}
	workers.Wait()
	return cmp.Or(errs...)
}

// concurrently is inParallel for steps. Its error names the step.
func concurrently(steps []*jobfile.Step, do func(int, *jobfile.Step) error) error {
	return inParallel(len(steps), func(i int) error {
		if err := do(i, steps[i]); err != nil {
			return stepError(steps[i], err)
		}
		return nil
	})
}

func stepError(step *jobfile.Step, err error) error {
	if step.Document != nil {
		return step.Document.Blame(err)
	}
	e := *proto.AsError(err)
	e.Message = fmt.Sprintf("deleting the %s %q: %s", step.Kind, step.Name, e.Message)
	return &e
}

// write returns the daemon's answer for a job that it has saved with a target.
func (r *applyRun) write(to *destination, step *jobfile.Step) (aimed proto.JobResponse, err error) {
	switch d := step.Document; {
	case step.Action == jobfile.Unchanged:
	case step.Action == jobfile.Deleted:
		err = r.remove(to, step.Kind, step.UID, step.Expected)
	case step.Kind == jobfile.Job:
		req := proto.DefinitionRequest[proto.JobDefinition]{
			Actor: d.Actor, Name: d.Name, Definition: d.Job, ExpectedEventUID: step.Expected, Force: r.force,
			PausedByFile: step.PausesJob, DiscardMissed: r.backlog.discard && d.Job.Native(),
		}
		var saved proto.JobResponse
		if saved, err = to.PutJob(r.ctx, step.UID, req); d.Job.Runner.Target != "" {
			aimed = saved
		}
	default:
		req := proto.DefinitionRequest[proto.WorkflowDefinition]{
			Actor: d.Actor, Name: d.Name, Definition: d.Workflow, ExpectedEventUID: step.Expected, Force: r.force,
		}
		_, err = to.PutWorkflow(r.ctx, step.UID, req)
	}
	return aimed, err
}

func (r *applyRun) remove(to *destination, kind jobfile.Kind, uid, version proto.UID) (err error) {
	req := proto.LifecycleRequest{Actor: r.actor(), ExpectedEventUID: version}
	if kind == jobfile.Job {
		_, err = to.DeleteJob(r.ctx, uid, req)
	} else {
		_, err = to.DeleteWorkflow(r.ctx, uid, req)
	}
	return err
}

// deleteDuplicates deletes what this apply created under a name that another writer
// took first. The daemon lets names repeat, so nothing else would notice that race.
func (r *applyRun) deleteDuplicates(to *destination, steps []*jobfile.Step, done []*applyResult) error {
	if !slices.ContainsFunc(done, func(x *applyResult) bool { return x != nil && x.Action == jobfile.Created }) {
		return nil
	}
	var twins map[proto.UID]proto.UID
	var err error
	var which client.ListOptions
	if len(steps) == 1 {
		which.Name = steps[0].Name // a long chain has a stage for each job
	}
	if steps[0].Kind == jobfile.Job {
		list, listErr := to.Jobs(r.ctx, which)
		twins, err = jobfile.LaterTwins(list.Jobs), listErr
	} else {
		list, listErr := to.Workflows(r.ctx, which)
		twins, err = jobfile.LaterTwins(list.Workflows), listErr
	}
	var lost atomic.Pointer[jobfile.Step]
	err = cmp.Or(err, concurrently(steps, func(i int, step *jobfile.Step) error {
		version, twin := twins[step.UID]
		if !twin || step.Action != jobfile.Created {
			return nil
		}
		err := r.remove(to, step.Kind, step.UID, version)
		if err == nil {
			done[i] = nil
			lost.CompareAndSwap(nil, step)
		}
		return err
	}))
	if step := lost.Load(); step != nil && err == nil {
		conflict := proto.Errorf(proto.CodeCronConflict,
			"someone else created a %s named %q meanwhile", step.Kind, step.Name)
		return stepError(step, conflict)
	}
	return err
}
