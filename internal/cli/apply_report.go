package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/katacron/katacron/internal/jobfile"
	"github.com/katacron/katacron/internal/textio"
	"github.com/katacron/katacron/proto"
)

type applyOutcome struct {
	DryRun          bool          `json:"dry_run"`
	CreatedProjects []string      `json:"created_projects"`
	Results         []applyResult `json:"results"`
	// Skipped lists what was found in a directory and could not be a definition.
	Skipped []string `json:"skipped,omitempty"`
}

type applyResult struct {
	Project string              `json:"project"`
	Kind    jobfile.Kind        `json:"kind"`
	Name    string              `json:"name"`
	UID     proto.UID           `json:"uid,omitzero"`
	Action  jobfile.Action      `json:"action"`
	Changes []proto.FieldChange `json:"changes"`
	Paused  *jobfile.Pause      `json:"paused,omitzero"`
	// Backlog is what an updated native job has missed under its new definition, before any of it is discarded.
	Backlog proto.Backlog `json:"backlog,omitzero"`
	// MatchingMachines is set for a job that was saved with a target.
	MatchingMachines *int `json:"matching_machines,omitzero"`

	matches string
	step    *jobfile.Step
}

func resultOf(to *destination, step *jobfile.Step) applyResult {
	return applyResult{
		Project: to.name,
		Kind:    step.Kind,
		Name:    step.Name,
		UID:     step.UID,
		Action:  step.Action,
		Changes: step.Changes,
		Paused:  step.Pause,
		Backlog: to.backlogs[step.UID],
		step:    step,
	}
}

// triggered records a new trigger, which counts as a change even if the definition has none.
func (x *applyResult) triggered(id string) {
	quoted, _ := proto.Encode(id)
	x.Changes = append(x.Changes, proto.FieldChange{Field: "trigger-now", To: string(quoted)})
	if x.Action == jobfile.Unchanged {
		x.Action = jobfile.Updated
	}
}

// recordDryRun records what writing would do. It shows no UID of a new record, since a real apply would draw another.
func (r *applyRun) recordDryRun(to *destination) error {
	// A stage comes after those that create what it names.
	newRecords := map[string]string{}
	for _, step := range slices.Concat(to.plan.Stages()...) {
		result := resultOf(to, step)
		if step.Action == jobfile.Created {
			result.UID = proto.UID{}
			name, _ := proto.Encode(fmt.Sprintf("(the new %s %s)", step.Kind, step.Name))
			newRecords[`"`+step.UID.String()+`"`] = string(name)
		}
		for i, change := range result.Changes {
			result.Changes[i].To = cmp.Or(newRecords[change.To], change.To)
		}
		if d := step.Document; d != nil && d.TriggerID != "" {
			given, err := r.wasTriggered(to, step)
			if err != nil {
				return err
			}
			if !given {
				result.triggered(d.TriggerID)
			}
		}
		r.outcome.Results = append(r.outcome.Results, result)
	}
	return nil
}

// wasTriggered reports whether a step's job has had the trigger that its document asks for.
func (r *applyRun) wasTriggered(to *destination, step *jobfile.Step) (bool, error) {
	if step.Action == jobfile.Created {
		return false, nil
	}
	triggers, err := to.Triggers(r.ctx, step.UID, time.Unix(0, 0))
	return slices.ContainsFunc(triggers, func(s proto.Signal) bool { return s.ID == step.Document.TriggerID }), err
}

// stopped adds to a failure what had been written before it.
func (r *applyRun) stopped(cause error) error {
	if r.dryRun {
		return cause
	}
	e := *proto.AsError(cause)
	if r.ctx.Err() != nil {
		e = *proto.Errorf(proto.CodeInternal, "interrupted")
	}
	applied := slices.DeleteFunc(r.outcome.Results, func(x applyResult) bool { return x.Action == jobfile.Unchanged })
	e.Message += fmt.Sprintf("; changes applied before stopping: %d", len(applied))
	retryable := e.Code == proto.CodeCronConflict || e.Code == proto.CodeConflict || e.Code == proto.CodeUnavailable
	if retryable || r.ctx.Err() != nil {
		e.Hint = "apply again to finish; --dry-run shows what is left"
	}
	data := map[string]jsontext.Value{}
	_ = proto.Decode(e.Data, &data) // it may have none
	data["applied"], _ = proto.Encode(applied)
	data["created_projects"], _ = proto.Encode(r.outcome.CreatedProjects)
	e.Data, _ = proto.Encode(data)
	r.outcome.Results = applied
	if !r.json {
		_ = r.show(nil, r.drawChanges) // the failure matters more
	}
	return &e
}

func (r *applyRun) drawChanges(p page) {
	verb := func(action jobfile.Action) string {
		if r.dryRun {
			return "would " + strings.TrimSuffix(string(action), "d")
		}
		return string(action)
	}
	for _, name := range r.outcome.CreatedProjects {
		p.line("%s project %s", verb(jobfile.Created), name)
	}
	for _, x := range r.outcome.Results {
		if x.Action != jobfile.Unchanged {
			p.line("%s %s %s/%s", verb(x.Action), x.Kind, x.Project, x.Name)
		}
		for _, c := range x.Changes {
			if r.dryRun || x.Action == jobfile.Updated || c.Field == "trigger-now" {
				p.change(c)
			}
		}
		if x.MatchingMachines != nil {
			p.line("    %s", x.matches)
		}
		r.drawPause(p, &x)
	}
}

// drawPause tells of a job that is new and paused, or that is paused against its file.
func (r *applyRun) drawPause(p page, x *applyResult) {
	is, stays := "is", "stays"
	if r.dryRun {
		is, stays = "would be", "would stay"
	}
	pause := x.Paused
	if pause == nil {
		return
	}
	paused := "paused"
	if !pause.Until.IsZero() {
		paused += " until " + text(pause.Until)
	}
	switch {
	case pause.Reason == jobfile.PauseKept:
		p.line("The job %s/%s %s %s: %s paused it at %s. To start it, apply with --resume.",
			x.Project, x.Name, stays, paused, pause.By, text(pause.At))
	case x.Action != jobfile.Created:
	case pause.Reason == jobfile.PausedByFile:
		p.line("The job %s/%s %s %s, as its file says.", x.Project, x.Name, is, paused)
	default:
		resume := []string{"kata", "cron", "job", "resume", x.Name, "--project", x.Project}
		if strings.HasPrefix(x.Name, "-") {
			resume = []string{"kata", "cron", "job", "resume", "--project", x.Project, "--", x.Name}
		}
		p.line("The job %s/%s %s paused, since its file leaves out enabled. "+
			"To start it, set enabled to true there, or run `%s`.", x.Project, x.Name, is, textio.ShellLine(resume...))
	}
}

func (r *applyRun) draw(p page) {
	r.drawChanges(p)
	if r.dryRun {
		stateBacklogs(p.line, r.behind, r.backlog)
	}
	count := map[jobfile.Action]int{}
	for _, x := range r.outcome.Results {
		count[x.Action]++
	}
	summary := "%d created, %d updated, %d deleted, %d unchanged."
	if r.dryRun {
		summary = "Dry run: %d to create, %d to update, %d to delete, %d unchanged."
	}
	p.line(summary, count[jobfile.Created], count[jobfile.Updated], count[jobfile.Deleted], count[jobfile.Unchanged])
}
