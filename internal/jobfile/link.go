package jobfile

import "github.com/katacron/katacron/proto"

// Catalog turns the names of a project's jobs and workflows into UIDs, and back.
type Catalog struct {
	jobs      *nameIndex[proto.JobDefinition]
	workflows *nameIndex[proto.WorkflowDefinition]
}

// NewCatalog takes a project's live records.
func NewCatalog(jobs []proto.Job, workflows []proto.Workflow) Catalog {
	return Catalog{newNameIndex(Job, jobs), newNameIndex(Workflow, workflows)}
}

// link gives a document's job the UIDs that its workflow and its upstream jobs have in this project.
func (c Catalog) link(d *Document) error {
	if err := c.workflows.resolve(workflowUIDField, d.workflowName, &d.Job.Action.WorkflowUID); err != nil {
		return err
	}
	upstream := d.Job.Trigger.Upstream()
	for i := range upstream {
		var name string
		if d.upstreamNames != nil {
			name = d.upstreamNames[i]
		}
		if err := c.jobs.resolve(upstreamUIDField, name, &upstream[i]); err != nil {
			return err
		}
	}
	return nil
}

// resolve sets uid to the record of that name. Without a name, it follows a printed record into this project.
func (s *nameIndex[D]) resolve(field, name string, uid *proto.UID) error {
	if name == "" {
		if step := s.printedAs[*uid]; step != nil {
			*uid = step.UID
		}
		return nil
	}
	live, err := s.only(field, name)
	switch step := s.claimedNames[name]; {
	case err != nil:
		return err
	case step != nil:
		*uid = step.UID
	case live != nil:
		*uid = live.UID
	default:
		return invalid(field, "neither the files nor the project has a %s named %q", s.kind, name)
	}
	return nil
}

// checkLinks checks that a job's workflow and its upstream jobs will be live once the plan is done.
func (c Catalog) checkLinks(step *Step, prune bool) error {
	job := step.Document.Job
	for _, uid := range job.Trigger.Upstream() {
		if err := c.jobs.checkStaysLive(step, upstreamUIDField, uid, prune); err != nil {
			return err
		}
	}
	return c.workflows.checkStaysLive(step, workflowUIDField, job.Action.WorkflowUID, prune)
}

func (s *nameIndex[D]) checkStaysLive(user *Step, field string, uid proto.UID, prune bool) error {
	switch live := s.liveUIDs[uid]; {
	case uid.IsZero(), s.claimed[uid] != nil:
		return nil
	case live == nil && user.Action == Unchanged:
		// One daemon can delete what another has just begun to use. The job's file is not at fault for that.
		return nil
	case live == nil:
		byName := map[Kind]string{Job: "jobs: [NAME]", Workflow: "workflow: NAME"}
		return invalid(field, "%s is not a live %s in this project", uid, s.kind).
			WithHint("write %s to go by its name", byName[s.kind])
	case prune:
		return invalid(field, "the %s %q is not in the files, so pruning would delete it", s.kind, live.Name).
			WithHint("add it to the files, or leave out --prune")
	default:
		return nil
	}
}

// namesOf returns the records' names, or nil unless each name leads back to its record alone.
func (s *nameIndex[D]) namesOf(uids ...proto.UID) (names []string) {
	for _, uid := range uids {
		record := s.liveUIDs[uid]
		if record == nil || len(s.live[record.Name]) > 1 {
			return nil
		}
		names = append(names, record.Name)
	}
	return names
}
