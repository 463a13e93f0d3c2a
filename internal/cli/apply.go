package cli

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/spf13/cobra"

	"github.com/katacron/katacron/internal/manifest"
	"github.com/katacron/katacron/proto"
	"github.com/katacron/katacron/proto/client"
)

// applyWriters is how many writes are in flight at once, for the daemon to commit together.
const applyWriters = 64

// applying is one run of `kata apply`.
type applying struct {
	*app
	dryRun, prune bool
	outcome       applyOutcome
}

type applyOutcome struct {
	DryRun          bool          `json:"dry_run"`
	CreatedProjects []string      `json:"created_projects"`
	Results         []applyResult `json:"results"`
}

type applyResult struct {
	Project string              `json:"project"`
	Kind    manifest.Kind       `json:"kind"`
	Name    string              `json:"name"`
	UID     proto.UID           `json:"uid,omitzero"`
	Action  manifest.Action     `json:"action"`
	Changes []proto.FieldChange `json:"changes"`
}

// destination is a project that the files address.
type destination struct {
	client.Project
	name              string
	missing, archived bool
	documents         []*manifest.Document
	plan              *manifest.Plan
}

func (a *app) applyCommand() *cobra.Command {
	r := &applying{app: a}
	var paths []string
	cmd := a.command("apply -f FILE|DIR|-", "Make jobs and workflows match files", 0, 0, func([]string) error { return r.run(paths) })
	cmd.Long = "Make jobs and workflows match request files, in JSON or YAML, and ScheduledFunction manifests.\nThey are matched by name, and all are checked before the first is written."
	cmd.Example = "  kata apply -f jobs/ --dry-run\n  kata apply -f jobs/ -f digest.yaml --prune"
	cmd.Flags().StringArrayVarP(&paths, "file", "f", nil, "a file, a directory of .json, .yaml and .yml files, or - for standard input; repeatable")
	cmd.Flags().BoolVar(&r.dryRun, "dry-run", false, "show what would change, and write nothing")
	cmd.Flags().BoolVar(&r.prune, "prune", false, "delete every other job and workflow in the projects that the files address")
	cmd.MarkFlagsOneRequired("file")
	return cmd
}

func (r *applying) run(paths []string) error {
	var documents []*manifest.Document
	for _, path := range paths {
		read, err := r.readPath(path)
		if err != nil {
			return err
		}
		documents = append(documents, read...)
	}
	destinations, err := r.route(documents)
	if err != nil {
		return err
	}
	for _, to := range destinations {
		if err := r.plan(to); err != nil {
			return err
		}
	}
	r.outcome.DryRun = r.dryRun
	for _, to := range destinations {
		if err := r.carryOut(to); err != nil {
			return r.stopped(err)
		}
	}
	return r.show(r.outcome, r.draw)
}

// readPath reads one --file. One that gives nothing is most often a generator that failed.
func (r *applying) readPath(path string) ([]*manifest.Document, error) {
	if path == "" {
		return nil, usage("--file is empty")
	}
	files, err := filesAt(path)
	if err != nil {
		return nil, invalid("%v", err)
	}
	var documents []*manifest.Document
	for _, file := range files {
		read, err := r.readDocuments(file)
		if err != nil {
			return nil, err
		}
		documents = append(documents, read...)
	}
	if len(documents) == 0 && r.prune {
		return nil, invalid("--file %s has no job or workflow, and --prune takes no empty input", path)
	}
	if len(documents) == 0 && !r.json {
		r.note("--file %s has no job or workflow.", path)
	}
	return documents, nil
}

func filesAt(path string) ([]string, error) {
	isDir := func(path string) bool {
		info, err := os.Stat(path)
		return err == nil && info.IsDir()
	}
	if path == "-" || !isDir(path) {
		return []string{path}, nil
	}
	entries, err := os.ReadDir(path)
	var files []string
	for _, entry := range entries {
		if file := filepath.Join(path, entry.Name()); manifest.Takes(entry.Name()) && !isDir(file) {
			files = append(files, file)
		}
	}
	return files, err
}

func (r *applying) readDocuments(path string) ([]*manifest.Document, error) {
	data, err := r.readUpTo(path, manifest.MaxFileBytes, "one file")
	if err != nil {
		return nil, err
	}
	if path == "-" {
		path = "standard input"
	}
	documents, err := manifest.Read(path, data)
	for _, d := range documents {
		if d.Actor, err = r.actorOf(d.Actor); err != nil {
			return nil, d.Blame(err)
		}
	}
	return documents, err
}

// route sorts documents by project. A namespace and the selected project may be the same one.
func (r *applying) route(documents []*manifest.Document) ([]*destination, error) {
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

func (r *applying) destinationOf(d *manifest.Document) (*destination, error) {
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
	return &destination{Project: c.Project(found.Project.UID.String()), name: found.Project.Name, archived: !found.Project.ArchivedAt.IsZero()}, err
}

// plan settles a project's steps, and looks for whatever the daemon would refuse in them.
func (r *applying) plan(to *destination) (err error) {
	target := manifest.Target{Prune: r.prune, NewUID: func() proto.UID { return proto.NewUID(time.Now()) }}
	if !to.missing {
		jobs, jobsErr := to.Jobs(r.ctx, client.ListOptions{})
		workflows, workflowsErr := to.Workflows(r.ctx, client.ListOptions{})
		if err := cmp.Or(jobsErr, workflowsErr); err != nil {
			return err
		}
		target.Jobs, target.Workflows = jobs.Jobs, workflows.Workflows
	}
	if to.plan, err = target.Plan(to.documents); err != nil {
		return err
	}
	if to.archived && slices.ContainsFunc(slices.Concat(to.plan.Stages()...), func(s *manifest.Step) bool { return s.Action != manifest.Unchanged }) {
		return proto.Errorf(proto.CodeProjectArchived, "project %s is archived", to.name).WithHint("`kata projects restore %s` brings it back", to.name)
	}
	live := map[string]bool{}
	for _, step := range to.plan.Jobs {
		err := r.checkIssues(to, step, live)
		if err == nil && step.Action == manifest.Updated && !r.dryRun {
			err = r.reviewEdit(to.Project, step.UID, step.Document.Job)
		}
		if err != nil {
			return step.Document.Blame(err)
		}
	}
	return nil
}

// checkIssues looks up the issues that a job newly names, each once.
func (r *applying) checkIssues(to *destination, step *manifest.Step, live map[string]bool) error {
	for _, change := range step.Changes {
		uid := strings.Trim(change.To, `"`)
		if uid == "" || live[uid] || !slices.Contains([]string{"definition.trigger.issue_uid", "definition.issue.uid", "definition.issue.parent_uid"}, change.Field) {
			continue
		}
		issue, err := to.Issue(r.ctx, uid)
		if err != nil && proto.AsError(err).Code.Status() != proto.CodeNotFound.Status() {
			return err
		}
		if live[uid] = err == nil && !issue.Issue.Deleted(); !live[uid] {
			return invalid("%s: %s is not a live issue in project %s", change.Field, uid, to.name)
		}
	}
	return nil
}

func (r *applying) carryOut(to *destination) error {
	if to.missing {
		if !r.dryRun {
			if _, err := r.connected.CreateProject(r.ctx, proto.ProjectRequest{Actor: r.actor(), Name: to.name}); err != nil {
				return to.documents[0].Blame(err)
			}
		}
		r.outcome.CreatedProjects = append(r.outcome.CreatedProjects, to.name)
	}
	if r.dryRun {
		return r.rehearse(to)
	}
	for _, steps := range to.plan.Stages() {
		if err := r.writeStage(to, steps); err != nil {
			return err
		}
	}
	return nil
}

func resultOf(to *destination, step *manifest.Step) applyResult {
	return applyResult{Project: to.name, Kind: step.Kind, Name: step.Name, UID: step.UID, Action: step.Action, Changes: step.Changes}
}

// triggered notes a fire that was asked for anew, which is a change even if the definition has none.
func (x *applyResult) triggered(id string) {
	quoted, _ := proto.Encode(id)
	x.Changes = append(x.Changes, proto.FieldChange{Field: "trigger-now", To: string(quoted)})
	if x.Action == manifest.Unchanged {
		x.Action = manifest.Updated
	}
}

// rehearse records what writing would do. It shows no UID that is yet to be drawn.
func (r *applying) rehearse(to *destination) error {
	asked := map[proto.UID]bool{}
	if !to.missing && slices.ContainsFunc(to.documents, func(d *manifest.Document) bool { return d.TriggerID != "" }) {
		roster, err := to.Roster(r.ctx, proto.UID{})
		if err != nil {
			return err
		}
		for _, signal := range roster.Signals {
			asked[signal.UID] = true
		}
	}
	unborn := map[string]string{}
	for _, step := range slices.Concat(to.plan.Stages()...) {
		result := resultOf(to, step)
		if step.Action == manifest.Created {
			result.UID = proto.UID{}
		}
		if step.Action == manifest.Created && step.Kind == manifest.Workflow {
			name, _ := proto.Encode("(the new workflow " + step.Name + ")")
			unborn[`"`+step.UID.String()+`"`] = string(name)
		}
		for i, change := range result.Changes {
			result.Changes[i].To = cmp.Or(unborn[change.To], change.To)
		}
		if d := step.Document; d != nil && d.TriggerID != "" && !asked[(&proto.Signal{JobUID: step.UID, ID: d.TriggerID}).Identify()] {
			result.triggered(d.TriggerID)
		}
		r.outcome.Results = append(r.outcome.Results, result)
	}
	return nil
}

// writeStage does independent steps, then asks for their fires, and records those that were done.
func (r *applying) writeStage(to *destination, steps []*manifest.Step) error {
	done := make([]*applyResult, len(steps))
	err := concurrently(steps, func(i int, step *manifest.Step) error {
		err := r.write(to, step)
		if err == nil {
			done[i] = new(resultOf(to, step))
		}
		return err
	})
	if err = cmp.Or(err, r.withdrawTwins(to, steps, done)); err == nil {
		err = concurrently(steps, func(i int, step *manifest.Step) error {
			d := step.Document
			if d == nil || d.TriggerID == "" {
				return nil
			}
			answer, err := to.TriggerJob(r.ctx, step.UID, proto.TriggerRequest{Actor: d.Actor, ID: d.TriggerID})
			if err == nil && !answer.Replayed {
				done[i].triggered(d.TriggerID)
			}
			return err
		})
	}
	for _, result := range done {
		if result != nil {
			r.outcome.Results = append(r.outcome.Results, *result)
		}
	}
	return err
}

// concurrently starts no step after a failure, but lets those in flight end, so that their outcome is known.
func concurrently(steps []*manifest.Step, do func(int, *manifest.Step) error) error {
	var next atomic.Int64
	var failed atomic.Bool
	var writers sync.WaitGroup
	errs := make([]error, len(steps))
	for range min(applyWriters, len(steps)) {
		writers.Go(func() {
			for i := int(next.Add(1) - 1); i < len(steps) && !failed.Load(); i = int(next.Add(1) - 1) {
				if err := do(i, steps[i]); err != nil {
					errs[i] = blame(steps[i], err)
					failed.Store(true)
				}
			}
		})
	}
	writers.Wait()
	return cmp.Or(errs...)
}

func blame(step *manifest.Step, err error) error {
	if step.Document != nil {
		return step.Document.Blame(err)
	}
	e := *proto.AsError(err)
	e.Message = fmt.Sprintf("deleting the %s %q: %s", step.Kind, step.Name, e.Message)
	return &e
}

func (r *applying) write(to *destination, step *manifest.Step) (err error) {
	switch d := step.Document; {
	case step.Action == manifest.Unchanged:
	case step.Action == manifest.Deleted:
		err = r.remove(to, step.Kind, step.UID, step.Expected)
	case step.Kind == manifest.Job:
		_, err = to.PutJob(r.ctx, step.UID, proto.DefinitionRequest[proto.JobDefinition]{Actor: d.Actor, Name: d.Name, Definition: d.Job, ExpectedEventUID: step.Expected})
	default:
		_, err = to.PutWorkflow(r.ctx, step.UID, proto.DefinitionRequest[proto.WorkflowDefinition]{Actor: d.Actor, Name: d.Name, Definition: d.Workflow, ExpectedEventUID: step.Expected})
	}
	return err
}

func (r *applying) remove(to *destination, kind manifest.Kind, uid, version proto.UID) (err error) {
	req := proto.LifecycleRequest{Actor: r.actor(), ExpectedEventUID: version}
	if kind == manifest.Job {
		_, err = to.DeleteJob(r.ctx, uid, req)
	} else {
		_, err = to.DeleteWorkflow(r.ctx, uid, req)
	}
	return err
}

// withdrawTwins deletes what this run created under a name that another writer
// took first. The daemon lets names repeat, so nothing else would notice that race.
func (r *applying) withdrawTwins(to *destination, steps []*manifest.Step, done []*applyResult) error {
	if !slices.ContainsFunc(done, func(x *applyResult) bool { return x != nil && x.Action == manifest.Created }) {
		return nil
	}
	var twins map[proto.UID]proto.UID
	var err error
	if steps[0].Kind == manifest.Job {
		list, listErr := to.Jobs(r.ctx, client.ListOptions{})
		twins, err = manifest.LaterTwins(list.Jobs), listErr
	} else {
		list, listErr := to.Workflows(r.ctx, client.ListOptions{})
		twins, err = manifest.LaterTwins(list.Workflows), listErr
	}
	var lost atomic.Pointer[manifest.Step]
	err = cmp.Or(err, concurrently(steps, func(i int, step *manifest.Step) error {
		version, twin := twins[step.UID]
		if !twin || step.Action != manifest.Created {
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
		return blame(step, proto.Errorf(proto.CodeCronConflict, "someone else created a %s named %q meanwhile", step.Kind, step.Name))
	}
	return err
}

// stopped adds to a failure what had been written before it.
func (r *applying) stopped(cause error) error {
	if r.dryRun {
		return cause
	}
	e := *proto.AsError(cause)
	if r.ctx.Err() != nil {
		e = *proto.Errorf(proto.CodeInternal, "interrupted")
	}
	applied := slices.DeleteFunc(r.outcome.Results, func(x applyResult) bool { return x.Action == manifest.Unchanged })
	e.Message += fmt.Sprintf("; changes applied before stopping: %d", len(applied))
	if e.Code == proto.CodeCronConflict || e.Code == proto.CodeConflict || e.Code == proto.CodeUnavailable || r.ctx.Err() != nil {
		e.Hint = "apply again to finish; --dry-run shows what is left"
	}
	data := map[string]jsontext.Value{}
	_ = proto.Decode(e.Data, &data) // it may have none
	data["applied"], _ = proto.Encode(applied)
	data["created_projects"], _ = proto.Encode(r.outcome.CreatedProjects)
	e.Data, _ = proto.Encode(data)
	if r.outcome.Results = applied; !r.json {
		_ = r.show(nil, r.drawChanges) // the failure matters more
	}
	return &e
}

func (r *applying) drawChanges(p page) {
	verb := func(action manifest.Action) string {
		if r.dryRun {
			return "would " + strings.TrimSuffix(string(action), "d")
		}
		return string(action)
	}
	for _, name := range r.outcome.CreatedProjects {
		p.line("%s project %s", verb(manifest.Created), name)
	}
	for _, x := range r.outcome.Results {
		if x.Action == manifest.Unchanged {
			continue
		}
		p.line("%s %s %s/%s", verb(x.Action), x.Kind, x.Project, x.Name)
		for _, c := range x.Changes {
			if r.dryRun || x.Action == manifest.Updated || c.Field == "trigger-now" {
				p.change(c)
			}
		}
	}
}

func (r *applying) draw(p page) {
	r.drawChanges(p)
	count := map[manifest.Action]int{}
	for _, x := range r.outcome.Results {
		count[x.Action]++
	}
	summary := "%d created, %d updated, %d deleted, %d unchanged."
	if r.dryRun {
		summary = "Dry run: %d to create, %d to update, %d to delete, %d unchanged."
	}
	p.line(summary, count[manifest.Created], count[manifest.Updated], count[manifest.Deleted], count[manifest.Unchanged])
}
