package cli

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/katacron/katacron/internal/jobfile"
	"github.com/katacron/katacron/proto"
	"github.com/katacron/katacron/proto/client"
)

// applyRun is one run of `kata apply`.
type applyRun struct {
	*app
	dryRun, prune, force, resume bool
	backlog                      backlogFlags
	applyInput
	// behind holds the status, after its update, of each job that will have a backlog.
	behind  []proto.JobStatus
	outcome applyOutcome
}

// destination is a project that the files address.
type destination struct {
	client.Project
	name              string
	missing, archived bool
	documents         []*jobfile.Document
	plan              *jobfile.Plan
	// backlogs holds what each updated native job has missed under its new definition.
	backlogs map[proto.UID]proto.Backlog
}

func (a *app) applyCommand() *cobra.Command {
	r := &applyRun{app: a}
	var paths []string
	run := func([]string) error { return r.run(paths) }
	cmd := a.command("apply -f FILE|DIR|-", "Make jobs and workflows match files", 0, 0, run)
	cmd.Long = "Make jobs and workflows match request files, in JSON or YAML, and ScheduledFunction manifests.\n" +
		"They are matched by name, and all are checked before the first is written.\n" +
		"`kata cron export` writes such files from the jobs that a project has."
	cmd.Flags().StringArrayVarP(&paths, "file", "f", nil,
		"a file, a directory tree of .json, .yaml and .yml files, or - for standard input; repeatable")
	cmd.Flags().BoolVar(&r.dryRun, "dry-run", false, "show what would change, and write nothing")
	cmd.Flags().BoolVar(&r.force, "force", false, forceHelp)
	cmd.Flags().BoolVar(&r.prune, "prune", false,
		"delete every other job and workflow in the projects that the files address")
	cmd.Flags().BoolVar(&r.resume, "resume", false,
		"also start the jobs that somebody paused, unless their files pause them")
	r.backlog.register(cmd)
	cmd.MarkFlagsOneRequired("file")
	return cmd
}

func (r *applyRun) run(paths []string) error {
	r.read = map[string][]*jobfile.Document{}
	for _, path := range paths {
		if err := r.readPath(path); err != nil {
			return err
		}
	}
	destinations, err := r.route(r.documents)
	if err != nil {
		return err
	}
	for _, to := range destinations {
		if err := r.plan(to); err != nil {
			return err
		}
	}
	if !r.dryRun {
		if err := r.confirmBacklogs(r.behind, r.backlog); err != nil {
			return err
		}
	}
	r.outcome.DryRun = r.dryRun
	for _, to := range destinations {
		if err := r.execute(to); err != nil {
			return r.stopped(err)
		}
	}
	return r.show(r.outcome, r.draw)
}

// route sorts documents by project. A namespace and the selected project may be the same one.
func (r *applyRun) route(documents []*jobfile.Document) ([]*destination, error) {
	var all []*destination
	byNamespace := map[string]*destination{}
	for _, d := range documents {
		if r.projectFlag != "" {
			d.Namespace = ""
		}
		to := byNamespace[d.Namespace]
		if to == nil {
			var err error
			if to, err = r.destinationOf(d); err != nil {
				return nil, err
			}
			if i := slices.IndexFunc(all, func(other *destination) bool { return other.name == to.name }); i >= 0 {
				to = all[i]
			} else {
				all = append(all, to)
			}
			byNamespace[d.Namespace] = to
		}
		to.documents = append(to.documents, d)
	}
	return all, nil
}

func (r *applyRun) destinationOf(d *jobfile.Document) (*destination, error) {
	c, err := r.connect()
	ref := d.Namespace
	switch {
	case err != nil:
	case ref == "":
		ref, err = r.projectRef(c, "")
	default:
		err = d.CheckNamespace()
	}
	if err != nil {
		return nil, err
	}
	found, err := c.Project(ref).Get(r.ctx)
	if err != nil && d.Namespace != "" && proto.AsError(err).Code == proto.CodeNotFound {
		return &destination{Project: c.Project(ref), name: ref, missing: true}, nil
	}
	return &destination{
		Project:  c.Project(found.Project.UID.String()),
		name:     found.Project.Name,
		archived: !found.Project.ArchivedAt.IsZero(),
	}, err
}

// liveRecords reads a project's jobs and workflows.
func (a *app) liveRecords(p client.Project) (jobfile.Target, error) {
	jobs, jobsErr := p.Jobs(a.ctx, client.ListOptions{})
	workflows, workflowsErr := p.Workflows(a.ctx, client.ListOptions{})
	return jobfile.Target{Jobs: jobs.Jobs, Workflows: workflows.Workflows}, cmp.Or(jobsErr, workflowsErr)
}

// planFor looks up what else a plan needs to know of the project, and makes the plan.
func (a *app) planFor(p client.Project, target jobfile.Target, documents []*jobfile.Document) (*jobfile.Plan, error) {
	target.NewUID = func() proto.UID { return proto.NewUID(time.Now()) }
	var err error
	if slices.ContainsFunc(documents, (*jobfile.Document).TimedPause) {
		if target.Now, err = a.daemonTime(); err != nil {
			return nil, err
		}
	}
	if target.ManualPauses, err = a.manualPauses(p, target.PausesToLookUp(documents)); err != nil {
		return nil, err
	}
	return target.Plan(documents)
}

// plan works out a project's steps, and looks for whatever the daemon would refuse in them.
func (r *applyRun) plan(to *destination) (err error) {
	var target jobfile.Target
	if !to.missing {
		if target, err = r.liveRecords(to.Project); err != nil {
			return err
		}
	}
	target.Prune, target.Resume = r.prune, r.resume
	if to.plan, err = r.planFor(to.Project, target, to.documents); err != nil {
		return err
	}
	if err := r.checkPruning(to); err != nil {
		return err
	}
	writes := func(s *jobfile.Step) bool { return s.Action != jobfile.Unchanged }
	if to.archived && slices.ContainsFunc(slices.Concat(to.plan.Stages()...), writes) {
		return proto.Errorf(proto.CodeProjectArchived, "project %s is archived", to.name).
			WithHint("`kata projects restore %s` brings it back", to.name)
	}
	live := map[string]bool{}
	for _, step := range to.plan.Jobs {
		if err := r.checkIssues(to, step, live); err != nil {
			return step.Document.Blame(err)
		}
	}
	return r.readBacklogs(to)
}

// readBacklogs asks the daemon only about the native jobs that the plan updates.
func (r *applyRun) readBacklogs(to *destination) error {
	var steps []*jobfile.Step
	for _, step := range to.plan.Jobs {
		if step.Action == jobfile.Updated && r.backlog.affects(step.Document.Job) {
			steps = append(steps, step)
		}
	}
	statuses := make([]proto.JobStatus, len(steps))
	err := concurrently(steps, func(i int, step *jobfile.Step) (err error) {
		statuses[i], err = r.statusWith(to.Project, step.UID, to.name+"/"+step.Name, step.Document.Job)
		return err
	})
	to.backlogs = map[proto.UID]proto.Backlog{}
	for _, s := range onlyBehind(statuses...) {
		to.backlogs[s.Job.UID] = s.Backlog
		r.behind = append(r.behind, s)
	}
	return err
}

func (a *app) manualPauses(p client.Project, jobs []proto.UID) (map[proto.UID]*jobfile.Pause, error) {
	found := make([]*jobfile.Pause, len(jobs))
	err := inParallel(len(jobs), func(i int) error {
		history, err := p.JobHistory(a.ctx, jobs[i])
		found[i] = jobfile.ManualPause(history)
		return err
	})
	pauses := map[proto.UID]*jobfile.Pause{}
	for i, uid := range jobs {
		pauses[uid] = found[i]
	}
	return pauses, err
}

// checkIssues looks up the issues that a job newly names, each once.
func (r *applyRun) checkIssues(to *destination, step *jobfile.Step, live map[string]bool) error {
	issueFields := []string{"definition.trigger.issue_uid", "definition.issue.uid", "definition.issue.parent_uid"}
	for _, change := range step.Changes {
		uid := strings.Trim(change.To, `"`)
		if uid == "" || live[uid] || !slices.Contains(issueFields, change.Field) {
			continue
		}
		issue, err := to.Issue(r.ctx, uid)
		if err != nil && proto.AsError(err).Code.Status() != proto.CodeNotFound.Status() {
			return err
		}
		live[uid] = err == nil && !issue.Issue.Deleted()
		if !live[uid] {
			return invalid("%s: %s is not a live issue in project %s", change.Field, uid, to.name)
		}
	}
	return nil
}
