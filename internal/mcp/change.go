package mcp

import (
	"bytes"
	"cmp"
	"reflect"
	"strings"
	"time"

	"github.com/katacron/katacron/internal/jobclient"
	"github.com/katacron/katacron/internal/jobfile"
	"github.com/katacron/katacron/proto"
)

type jobRequest = proto.DefinitionRequest[proto.JobDefinition]

func addJobTool() tool {
	return tool{
		name:  "add_job",
		title: "Add a job",
		description: "Add a job. Say when it is due with exactly one of " + triggerFields + ", and what it does " +
			"with exactly one of " + actionFields + ". The defaults are those of `kata cron job add`: one machine " +
			"runs each occurrence, runs do not overlap, and a failure opens an alert. It starts running on real " +
			"machines as soon as it is due, unless paused is true. A job with the placement external is only " +
			"monitored, and needs neither a schedule nor a command.",
		effect:  runsCommands,
		handler: inProject(addJob),
	}
}

type addJobArgs struct {
	projectArgs
	Name string `json:"name"`
	jobFields
}

func addJob(c *call, args *addJobArgs) (answer, error) {
	req := jobRequest{Actor: c.actor, Name: strings.TrimSpace(args.Name), Definition: jobfile.NewJob()}
	if err := args.applyTo(c, req.Definition); err != nil {
		return answer{}, err
	}
	jobfile.FillPlacement(req.Definition)
	if args.countTriggers() == 0 && req.Definition.Placement() != proto.PlaceExternal {
		return answer{}, invalid("say when the job is due with one of %s", triggerFields)
	}
	if err := checkRequest(&req); err != nil {
		return answer{}, err
	}
	added, err := jobclient.Add(c.ctx, c.project, req)
	if err != nil && proto.AsError(err).Code == proto.CodeCronConflict {
		err = advisedError{err, "Nothing was added. If the name is taken, choose another, or use change_job."}
	}
	return c.describeSaved(&added, err)
}

func changeJobTool() tool {
	return tool{
		name:  "change_job",
		title: "Change a job",
		description: "Change some of a job's fields. Read the job with get_job first, and give its version with only " +
			"the fields that are to change; all else stays. If someone has changed the job since, nothing is " +
			"written. One of " + triggerFields + " replaces when it is due, and one of " + actionFields +
			" replaces what it does. An empty string takes an optional text or length of time back to its " +
			"default. The job's history keeps the former version.",
		effect:  runsCommands,
		handler: inProject(changeJob),
	}
}

type changeJobArgs struct {
	jobArgs
	Version proto.UID `json:"version"`
	Name    string    `json:"name,omitzero"`
	jobFields
	backlogArgs
}

var errChangedSince = advisedError{
	proto.Errorf(proto.CodeCronConflict, "the job is no longer at that version, and was left as it is"),
	"Read the job again with get_job, see what someone else has changed, and give the new version if your change " +
		"is still right.",
}

func changeJob(c *call, args *changeJobArgs) (answer, error) {
	if args.Name == "" && reflect.ValueOf(args.jobFields).IsZero() {
		return answer{}, invalid("give at least one field to change")
	}
	uid, err := c.findJob(args.Job)
	if err != nil {
		return answer{}, err
	}
	found, err := c.project.Job(c.ctx, uid)
	if err != nil {
		return answer{}, err
	}
	job := &found.Job
	if job.DefinitionEventUID != args.Version {
		return answer{}, errChangedSince
	}
	// The daemon checks the version again as it writes, which covers an edit from now on.
	req := jobRequest{
		Actor:            c.actor,
		Name:             strings.TrimSpace(cmp.Or(args.Name, job.Name)),
		Definition:       &job.Definition,
		ExpectedEventUID: args.Version,
		DiscardMissed:    args.discards(),
	}
	if err := args.applyTo(c, req.Definition); err != nil {
		return answer{}, err
	}
	err = checkRequest(&req)
	if err == nil && req.Name != job.Name {
		err = jobclient.CheckNameFree(c.ctx, c.project, req.Name)
	}
	if err == nil && args.DiscardMissed == nil {
		err = c.checkNoBacklogStarts(uid, req.Definition)
	}
	if err != nil {
		return answer{}, err
	}
	changed, err := c.project.PutJob(c.ctx, uid, req)
	return c.describeSaved(&changed, err)
}

// checkRequest also refuses text that an agent has copied from a shortened answer, since its end would be lost.
func checkRequest(req *jobRequest) error {
	if encoded, _ := proto.Encode(req); bytes.Contains(encoded, []byte(cutMark)) {
		return advisedError{
			invalid("a value holds %q, so it is a shortened copy", strings.TrimSpace(cutMark)),
			"Leave that field out, or ask your user to change it with `kata cron job edit`.",
		}
	}
	return req.Validate()
}

// describeSaved answers a write of a job.
func (c *call) describeSaved(saved *proto.JobResponse, err error) (answer, error) {
	if err != nil {
		return answer{}, err
	}
	data := struct {
		Job              jobDetails      `json:"job"`
		MatchingMachines *int            `json:"matching_machines,omitzero"`
		UnknownTags      []string        `json:"tags_that_no_machine_has,omitempty"`
		Health           proto.Condition `json:"health,omitzero"`
		Next             []time.Time     `json:"next,omitempty"`
	}{Job: detailsOf(&saved.Job), MatchingMachines: saved.MatchingMachines, UnknownTags: saved.UnknownTags}
	// The write stands whatever becomes of this read, so its failure must not pass for the write's.
	if status, err := c.project.JobStatus(c.ctx, saved.Job.UID); err == nil {
		data.Health, data.Next = status.Health.Condition, nextOccurrences(&status)
	}
	return answer{data: data, whole: wholeJob}, nil
}
