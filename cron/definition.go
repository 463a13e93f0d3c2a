// Package cron holds the commands of the cron contract: job and workflow
// definitions, run observations, and native delivery of recurring children.
//
// A command decides from the projections and emits events; it checks no
// credentials, and nothing here launches a process.
package cron

import (
	"slices"
	"strings"
	"time"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

// Target names the record that a command is for, and who gives the command.
type Target struct {
	Project proto.UID
	UID     proto.UID
	Actor   string
	// UniqueName and DiscardMissed are as in a proto.DefinitionRequest.
	UniqueName, DiscardMissed bool

	// event is the UID for the new version, if the command chooses it.
	event proto.UID
	// yields makes the new version lose to any edit that has yet to arrive from a spoke.
	yields bool
}

// lifecycle holds the noun and the event types of one kind of definition.
type lifecycle struct {
	noun                                string
	created, updated, deleted, restored proto.EventType
}

func lifecycleOf[D proto.Definition]() lifecycle {
	if _, ok := any(new(D)).(*proto.JobDefinition); ok {
		return lifecycle{
			noun:     "job",
			created:  proto.JobCreated,
			updated:  proto.JobUpdated,
			deleted:  proto.JobDeleted,
			restored: proto.JobRestored,
		}
	}
	return lifecycle{
		noun:     "workflow",
		created:  proto.WorkflowCreated,
		updated:  proto.WorkflowUpdated,
		deleted:  proto.WorkflowDeleted,
		restored: proto.WorkflowRestored,
	}
}

// Get returns a job or workflow, live or deleted, or a not_found error.
func Get[D proto.Definition](v *fold.View, project, uid proto.UID) (proto.Record[D], error) {
	record, ok := fold.Definition[D](v, project, uid)
	if !ok {
		return record, proto.Errorf(proto.CodeNotFound, "this project has no %s %s", lifecycleOf[D]().noun, uid)
	}
	return record, nil
}

// Put creates a job or workflow or, if the request names the version that it
// expects, replaces that version. A repeated create never becomes an update.
func Put[D proto.Definition](tx *fold.Tx, at Target, req proto.DefinitionRequest[D]) (proto.Record[D], error) {
	at.UniqueName, at.DiscardMissed = req.UniqueName, req.DiscardMissed
	kind := lifecycleOf[D]()
	if req.Definition == nil {
		return proto.Record[D]{}, req.Validate()
	}
	next := proto.Document[D]{
		UID:        at.UID,
		Name:       strings.TrimSpace(req.Name),
		Definition: *req.Definition,
		Author:     at.Actor,
		CreatedAt:  tx.Now(),
	}
	if req.ExpectedEventUID.IsZero() {
		if current, ok := fold.Definition[D](tx.View, at.Project, at.UID); ok {
			const hint = "if your create was answered and the answer lost, this is it; " +
				"to change it, update with expected_event_uid %s"
			return current, conflict(current, "exists already").WithHint(hint, current.DefinitionEventUID)
		}
		if fold.DefinedAnywhere[D](tx.View, at.UID) {
			return proto.Record[D]{}, proto.Errorf(proto.CodeCronConflict,
				"uid: %s belongs to a %s in another project", at.UID, kind.noun)
		}
		return writeChecked(tx, at, kind.created, nil, next)
	}
	current, err := getExpected[D](tx.View, at, req.ExpectedEventUID, false)
	if err != nil {
		return current, err
	}
	next.Author, next.CreatedAt = current.Author, current.CreatedAt
	if req.PausedByFile {
		at.event = markPausedByFile(tx.NewUID())
	}
	return writeChecked(tx, at, kind.updated, &current.Document, next)
}

// Delete turns the expected version of a job or workflow into a tombstone.
func Delete[D proto.Definition](tx *fold.Tx, at Target, expected proto.UID) (proto.Record[D], error) {
	current, err := getExpected[D](tx.View, at, expected, false)
	if err != nil {
		return current, err
	}
	kind := lifecycleOf[D]()
	if kind.deleted == proto.WorkflowDeleted {
		for job := range tx.JobsUsing(at.Project, at.UID) {
			return current, conflict(current, "is used by the live job "+job.UID.String()).
				WithHint("update or delete the job %q first", job.Name)
		}
	}
	next := current.Document
	next.DeletedAt = tx.Now()
	return writeChecked(tx, at, kind.deleted, &current.Document, next)
}

// Restore brings back the expected tombstone of a job or workflow.
func Restore[D proto.Definition](tx *fold.Tx, at Target, expected proto.UID) (proto.Record[D], error) {
	current, err := getExpected[D](tx.View, at, expected, true)
	if err != nil {
		return current, err
	}
	next := current.Document
	next.DeletedAt = time.Time{}
	return writeChecked(tx, at, lifecycleOf[D]().restored, &current.Document, next)
}

// getExpected returns the current version if it is the expected one, and deleted or live as required.
func getExpected[D proto.Definition](
	v *fold.View, at Target, expected proto.UID, deleted bool,
) (proto.Record[D], error) {
	noun := lifecycleOf[D]().noun
	if expected.IsZero() {
		err := proto.Errorf(proto.CodeValidation, "expected_event_uid: is required to change a %s", noun).
			WithHint("it is the definition_event_uid that `kata cron %s show` prints", noun)
		return proto.Record[D]{}, err
	}
	current, err := Get[D](v, at.Project, at.UID)
	switch {
	case err != nil:
		return current, err
	case current.DefinitionEventUID != expected:
		why := "is at version " + current.DefinitionEventUID.String() + ", not the expected " + expected.String()
		return current, conflict(current, why).
			WithHint("read the current definition, and try again with its definition_event_uid")
	case current.Deleted() && !deleted:
		return current, conflict(current, "is deleted").WithHint("restore it first")
	case !current.Deleted() && deleted:
		return current, conflict(current, "is not deleted")
	default:
		return current, nil
	}
}

func conflict[D proto.Definition](current proto.Record[D], why string) *proto.Error {
	noun := lifecycleOf[D]().noun
	return proto.Errorf(proto.CodeCronConflict, "%s %s %s", noun, current.UID, why).WithData("current", current)
}

// writeChecked is writeVersion for a command that changes one record, and must leave every chain whole.
func writeChecked[D proto.Definition](
	tx *fold.Tx, at Target, event proto.EventType, previous *proto.Document[D], next proto.Document[D],
) (proto.Record[D], error) {
	if at.UniqueName {
		if err := CheckNameIsFree(tx.View, at.Project, &next); err != nil {
			return proto.Record[D]{}, err
		}
	}
	record, err := writeVersion(tx, at, event, previous, next)
	job, isJob := any(&record).(*proto.Job)
	if !isJob || err != nil {
		return record, err
	}
	if err := checkChain(tx.View, at.Project, job); err != nil {
		return record, err
	}
	if at.DiscardMissed && !job.Deleted() && BacklogOf(tx.View, at.Project, *job).Missed > 0 {
		return record, discardBacklog(tx, at, *job)
	}
	return record, nil
}

// CheckNameIsFree refuses a version that would give a job or workflow the name of another live one. Two that share
// a name already may keep it.
func CheckNameIsFree[D proto.Definition](v *fold.View, project proto.UID, next *proto.Document[D]) error {
	named := slices.Collect(fold.DefinitionsNamed[D](v, project, next.Name))
	keepsName := slices.ContainsFunc(named, func(r proto.Record[D]) bool { return r.UID == next.UID })
	if len(named) == 0 || keepsName || next.Deleted() {
		return nil
	}
	noun := lifecycleOf[D]().noun
	return proto.Errorf(proto.CodeCronConflict, "another %s is named %q already", noun, next.Name).
		WithHint("choose another name, or rename or delete the %s %s first", noun, named[0].UID)
}

// writeVersion emits the next version of a job or workflow, and returns the record. previous is nil for a new one.
func writeVersion[D proto.Definition](
	tx *fold.Tx, at Target, event proto.EventType, previous *proto.Document[D], next proto.Document[D],
) (proto.Record[D], error) {
	job, isJob := any(&next).(*proto.Document[proto.JobDefinition])
	var before proto.JobDefinition
	if isJob {
		if previous != nil {
			before = any(previous.Definition).(proto.JobDefinition)
		}
		if err := CheckJob(tx.View, at.Project, before, job); err != nil {
			return proto.Record[D]{}, err
		}
	}
	draft := fold.Draft{Project: at.Project, Type: event, Actor: at.Actor, Payload: &next, UID: at.event}
	draft.LowestClock = at.yields
	if err := tx.Emit(draft); err != nil {
		return proto.Record[D]{}, err
	}
	if isJob && job.Definition.Native() && !before.Native() {
		if err := bind(tx, at, job.Definition.Parent()); err != nil {
			return proto.Record[D]{}, err
		}
	}
	return Get[D](tx.View, at.Project, at.UID)
}
