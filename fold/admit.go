package fold

import (
	"cmp"
	"slices"

	"github.com/katacron/katacron/proto"
)

// This file holds the checks against stored state that both a command and a hub's ingest apply.
// They decide what may enter a log. The fold itself refuses nothing.

// supports refuses features that this daemon lacks or holds back.
func (v *View) supports(features proto.Features) error {
	missing := features.Without(v.store.features)
	if len(missing) == 0 {
		return nil
	}
	return proto.Errorf(proto.CodeUnsupportedFeatures, "this needs %s, which this daemon does not support", missing).
		WithHint("upgrade this daemon, or start it without holding the feature back in --features").
		WithData("missing", missing)
}

// CheckNotArchived refuses a write to an archived project.
func (v *View) CheckNotArchived(project proto.UID) error {
	row := v.projectRow(project)
	if row.ArchivedAt.Value.IsZero() {
		return nil
	}
	return proto.Errorf(proto.CodeProjectArchived, "project %s is archived and takes no writes", row.Name.Value).
		WithHint("run `kata projects restore %s` on the daemon that owns it", row.Name.Value)
}

func (v *View) admit(e *Sealed) error {
	if e.Type.Private() {
		return nil
	}
	project := e.ProjectUID
	if err := v.CheckNotReplaced(project); err != nil {
		return err
	}
	// What was claimed or skipped before a project was archived is still put on record.
	if !subject(&e.Content, e.payload).IsZero() && !e.Type.AboutMachine() {
		if err := v.CheckNotArchived(project); err != nil {
			return err
		}
	}
	if binding := v.Binding(project); binding.Role == proto.RoleSpoke {
		if err := v.CheckSpokeWrite(project, binding.Terms, e); err != nil {
			return err
		}
	}
	return cmp.Or(
		v.supports(e.Requires()),
		v.checkLabel(project, e),
		v.CheckReferences(project, e),
		v.CheckLease(project, e),
	)
}

// CheckReferences refuses an event that cites what the project does not hold.
// A record that was deleted or moved away still counts, because another replica may have cited it
// before it learned of that.
func (v *View) CheckReferences(project proto.UID, e *Sealed) error {
	unresolved := func(field string, uid proto.UID, what string, found bool) error {
		if uid.IsZero() || found {
			return nil
		}
		return proto.Errorf(proto.CodeValidation, "%s: %s is not %s in this project", field, uid, what).
			WithData("field", field)
	}
	issue := func(field string, uid proto.UID) error {
		return unresolved(field, uid, "an issue", uid.IsZero() || v.EverHadIssue(project, uid))
	}
	document := func(field string, kind documentKind, noun string, uid proto.UID) error {
		_, found := v.documentRow(project, kind, uid)
		return unresolved(field, uid, noun, found)
	}
	version := func(uidField, eventField string, kind documentKind, noun string, uid, event proto.UID) error {
		if uid.IsZero() || v.hasVersion(project, kind, uid, event) {
			return nil
		}
		return cmp.Or(
			document(uidField, kind, noun, uid),
			unresolved(eventField, event, "a version of "+uid.String(), false),
		)
	}
	switch p := e.payload.(type) {
	case *proto.RunDocument:
		// A backfill has made the project require the feature. A mere report of a run must not, and so shut spokes out.
		hasFleet := p.BackfillUID.IsZero() || slices.Contains(v.projectRow(project).Requires, proto.FeatureFleet)
		return cmp.Or(
			unresolved("backfill_uid", p.BackfillUID, "a backfill", hasFleet),
			version("job_uid", "definition_event_uid", jobKind, "a job", p.JobUID, p.DefinitionEventUID),
			version("workflow_uid", "workflow_definition_event_uid", workflowKind, "a workflow",
				p.WorkflowUID, p.WorkflowDefinitionEventUID),
			issue("issue_uid", p.IssueUID),
		)
	case *proto.Document[proto.JobDefinition]:
		var policy proto.IssuePolicy
		if p.Definition.Issue != nil {
			policy = *p.Definition.Issue
		}
		for _, upstream := range p.Definition.Trigger.Upstream() {
			if err := document("definition.trigger.after.job_uids", jobKind, "a job", upstream); err != nil {
				return err
			}
		}
		return cmp.Or(
			document("definition.action.workflow_uid", workflowKind, "a workflow", p.Definition.Action.WorkflowUID),
			issue("definition.trigger.issue_uid", p.Definition.Trigger.IssueUID),
			issue("definition.issue.uid", policy.UID),
			issue("definition.issue.parent_uid", policy.ParentUID),
		)
	case *proto.Signal:
		return document("job_uid", jobKind, "a job", p.JobUID)
	case *proto.SkippedSpan:
		return version("job_uid", "definition_event_uid", jobKind, "a job", p.JobUID, p.DefinitionEventUID)
	case *proto.HistorySummary:
		return document("job_uid", jobKind, "a job", p.JobUID)
	case *proto.IssueCreation:
		return issue("parent_uid", p.ParentUID)
	case *proto.Arrival:
		return nil
	case *proto.IssueEdit:
		return cmp.Or(issue("issue_uid", e.IssueUID), issue("parent_uid", p.ParentUID))
	default:
		return issue("issue_uid", e.IssueUID)
	}
}

// CheckSpokeWrite refuses an event that a spoke with these terms may not write.
func (v *View) CheckSpokeWrite(project proto.UID, terms proto.Terms, e *Sealed) error {
	needs, what := v.grantNeeded(project, e)
	switch {
	case needs == "":
		return proto.Errorf(proto.CodeFederatedReadOnly, "a spoke cannot %s; only the project's hub can", what).
			WithHint("make this change on the hub")
	case !terms.Grant.Includes(needs):
		const hint = "make this change on the hub, or have its operator run `kata federation invite %s --grant %s`"
		return proto.Errorf(proto.CodeFederatedReadOnly,
			"spoke %s has the grant %s, and needs %s to %s", terms.Name, terms.Grant, needs, what).
			WithHint(hint, terms.Name, needs)
	case !writtenOnlyAs(e, terms.Actor):
		return proto.Errorf(proto.CodeForbidden, "spoke %s writes as %s and in no other name", terms.Name, terms.Actor)
	default:
		return nil
	}
}

// grantNeeded returns the least grant that allows an event, or none if only the
// hub may write it, and what the event does.
func (v *View) grantNeeded(project proto.UID, e *Sealed) (proto.Grant, string) {
	switch p := e.payload.(type) {
	case *proto.RunDocument:
		return proto.GrantEvidence, "record runs"
	case *proto.SkippedSpan:
		if p.Machine == "" {
			return "", "skip a job for all machines"
		}
		return proto.GrantEvidence, "record skips"
	case *proto.MachineReport:
		return proto.GrantEvidence, "have a runner"
	case *proto.MachineSettings:
		return "", "tag, drain or remove a machine"
	case *proto.Document[proto.JobDefinition]:
		current, _ := Definition[proto.JobDefinition](v, project, p.UID)
		if p.Definition.Native() || current.Definition.Native() {
			return "", "create or edit a native job"
		}
		return proto.GrantWrite, "change jobs"
	case *proto.Document[proto.WorkflowDefinition]:
		return proto.GrantWrite, "change workflows"
	case *proto.RecurrenceDocument:
		return proto.GrantWrite, "change recurrences"
	case *proto.Signal:
		if p.After != nil {
			return "", "start a job that comes after others"
		}
		// The actor of a pruned run is no longer known, so any spoke may cancel one.
		run, ok := v.Run(project, p.RunUID)
		if run.Actor == e.Actor || !ok && v.WasPruned(project, p.RunUID) {
			return proto.GrantEvidence, "cancel its own runs"
		}
		return proto.GrantWrite, "trigger jobs or cancel others' runs"
	case *proto.IssueCreation:
		if p.Scheduled() || e.IssueUID.Derived() {
			return "", "create a scheduled issue"
		}
	case *proto.Prune, *proto.Retention, *proto.HistorySummary:
		return "", "prune runs or set their retention"
	case *proto.Checkpoint:
		return "", "change a native job's progress"
	case *proto.DateReached:
		return "", "announce a date"
	case *proto.Arrival, *proto.Departure:
		return "", "move an issue"
	}
	if e.Type == proto.IssueLeased || e.Type == proto.IssueLeaseReleased {
		return "", "grant or end a lease"
	}
	if e.IssueUID.IsZero() {
		return "", "change the project itself"
	}
	return proto.GrantEvidence, "change issues"
}

// writtenOnlyAs reports whether an event, and every inbox request in it, names actor as its sole author.
func writtenOnlyAs(e *Sealed, actor string) bool {
	var metadata proto.Metadata
	switch p := e.payload.(type) {
	case *proto.CommentText:
		if p.Original != nil {
			return false
		}
	case *proto.IssueCreation:
		metadata = p.Metadata
	case *proto.MetadataPatch:
		metadata = p.Patch
	case *proto.RecurrenceDocument:
		metadata = p.Template.Metadata
	}
	for key, value := range metadata {
		if _, isSlot := proto.SlotAddress(key); !isSlot || value.Kind() != '{' {
			continue
		}
		// A value that does not decode never becomes a request, so its sender does not matter.
		var slot proto.Slot
		if proto.Decode(value, &slot) == nil && slot.From != actor {
			return false
		}
	}
	return e.Actor == actor
}

// CheckIdentity refuses a peer's event that would change a record's identity or author, or
// whose clock is so high that no later edit could exceed it.
func (v *View) CheckIdentity(project proto.UID, e *Sealed) error {
	if !e.Clock().Reachable(v.highestClock(project, &e.Content, e.payload)) {
		return proto.Errorf(proto.CodeValidation, "hlc_counter: %d is out of reach of the record's clock", e.HLCCounter)
	}
	author := e.Actor
	switch p := e.payload.(type) {
	case *proto.RunDocument:
		return v.CheckRunIdentity(project, e)
	case *proto.MachineReport:
		return v.checkLabel(project, e)
	case *proto.IssueCreation:
		return v.checkNewIssue(project, e, p)
	case *proto.Document[proto.JobDefinition]:
		author = claimedAuthor(v, project, p, e.Actor)
	case *proto.Document[proto.WorkflowDefinition]:
		author = claimedAuthor(v, project, p, e.Actor)
	case *proto.RecurrenceDocument:
		current, _ := v.Recurrence(project, p.UID)
		if p.Author != current.Author {
			author = p.Author
		}
	}
	if author != e.Actor {
		return proto.Errorf(proto.CodeForbidden, "author: %s did not create this definition", author)
	}
	return nil
}

// checkLabel keeps an enrolled machine from reporting a second one, which would not have the hub's tags.
func (v *View) checkLabel(project proto.UID, e *Sealed) error {
	report, ok := e.payload.(*proto.MachineReport)
	if !ok {
		return nil
	}
	if m, ok := v.Machine(project, proto.Machine{Actor: e.Actor, Label: report.Label}); ok && m.Label != report.Label {
		return proto.Errorf(proto.CodeForbidden, "this machine has joined as %s, and its runner's label is %.80q",
			m.Name, report.Label).WithHint("start it with `kata up`, or its runner with --label %s", m.Name)
	}
	return nil
}

// CheckRunIdentity refuses an observation whose UID is another run's, and passes any other event.
func (v *View) CheckRunIdentity(project proto.UID, e *Sealed) error {
	if p, ok := e.payload.(*proto.RunDocument); ok {
		if run, ok := v.Run(project, p.UID); ok && run.RunIdentity != p.RunIdentity {
			return proto.Errorf(proto.CodeCronConflict,
				"run %s exists with another %s; a run's identity cannot change", p.UID, run.Differs(p.RunIdentity))
		}
	}
	return nil
}

// claimedAuthor returns actor, unless the document names an author who has
// written none of its versions.
func claimedAuthor[D proto.Definition](v *View, project proto.UID, d *proto.Document[D], actor string) string {
	current, _ := Definition[D](v, project, d.UID)
	if d.Author == actor || d.Author == current.Author {
		return actor
	}
	for _, version := range Versions[D](v, project, d.UID) {
		if version.Actor == d.Author {
			return actor
		}
	}
	return d.Author
}

// KeepsOwnRecordsIntact reports whether an event that was first written in another
// project leaves alone the issues and definitions made in this one, and prunes none of its runs.
func (v *View) KeepsOwnRecordsIntact(project proto.UID, e *Sealed) bool {
	uid := subject(&e.Content, e.payload)
	ids := []int64{v.issueState(project, uid).ID}
	for _, kind := range documentKinds {
		row, _ := v.documentRow(project, kind, uid)
		ids = append(ids, row.ID)
	}
	if prune, ok := e.payload.(*proto.Prune); ok {
		for run := range prune.Runs {
			row, _ := v.runRow(project, run)
			skip, _ := v.tx.Lookup(run)
			ids = append(ids, row.ID, skip.Seq)
		}
	}
	for _, id := range ids {
		if r, ok := v.tx.At(id); ok && v.Event(r).ProjectUID == project {
			return false
		}
	}
	return true
}
