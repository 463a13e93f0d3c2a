package console

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/katacron/katacron/cron"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/alert"
	"github.com/katacron/katacron/proto"
)

type eventRow struct {
	proto.Event
	// What says what happened, as in "paused". About is the job, issue or machine that it happened to.
	What, About link
	From, JSON  string
}

// eventWords are for the types whose last word does not say enough.
var eventWords = map[proto.EventType]string{
	proto.ProjectCreated:  "project created",
	proto.ProjectRenamed:  "project renamed",
	proto.ProjectArchived: "project archived",
	proto.ProjectRestored: "project restored",
	proto.ProjectMerged:   "another project merged in",

	proto.JobTriggeredOnTarget:   "triggered on some machines",
	proto.JobTriggeredWithEnv:    "triggered with other variables",
	proto.JobTriggeredAfter:      "triggered by its chain",
	proto.JobTriggeredToBackfill: "triggered by a backfill",
	proto.JobActorRetired:        "no longer expected of a machine",
	proto.RunCancelRequested:     "run asked to end",
	proto.RunsPruned:             "old runs pruned",
	proto.HistorySummarized:      "pruned runs summed up",

	proto.IssueCreated:            "issue created",
	proto.IssueUpdated:            "issue edited",
	proto.IssueClosed:             "issue closed",
	proto.IssueReopened:           "issue reopened",
	proto.IssueDeleted:            "issue deleted",
	proto.IssueRestored:           "issue restored",
	proto.IssueMetadataUpdated:    "metadata changed",
	proto.IssueCheckpointed:       "delivery moved on",
	proto.IssueCheckpointRepaired: "progress repaired",
	proto.IssueDeparted:           "moved to another project",
	proto.IssueArrived:            "moved here from another project",

	proto.RecurrenceCreated: "recurrence created",
	proto.RecurrenceUpdated: "recurrence changed",
	proto.RecurrenceDeleted: "recurrence ended",
}

var alertWords = map[proto.EventType]string{
	proto.IssueCreated:  "alert raised",
	proto.IssueReopened: "alert raised again",
	proto.IssueUpdated:  "alert reworded",
	proto.IssueClosed:   "alert closed",
}

// verbOf returns the last part of an event's type, as words.
func verbOf(event proto.EventType) string {
	return strings.ReplaceAll(strings.TrimPrefix(string(event), string(fold.TopicOf(event))+"."), "_", " ")
}

// typeInWords names an event of which only the type is known, as in "run observed".
func typeInWords(event proto.EventType) string {
	topic := string(fold.TopicOf(event))
	return cmp.Or(eventWords[event], topic[strings.LastIndexByte(topic, '.')+1:]+" "+verbOf(event))
}

// eventDescriber puts a page of a project's events into words.
type eventDescriber struct {
	view    *fold.View
	project proto.UID
	// versions holds those of each job and workflow that has been met.
	versions map[proto.UID][]proto.Event
}

func newEventDescriber(v *fold.View, project proto.UID) *eventDescriber {
	return &eventDescriber{v, project, map[proto.UID][]proto.Event{}}
}

func (d *eventDescriber) describe(event proto.Event) eventRow {
	v, project := d.view, d.project
	row := eventRow{Event: event, From: originName(v, project, &event.Content), JSON: indented(event.Payload)}
	row.What.Text = cmp.Or(eventWords[event.Type], verbOf(event.Type))
	if !event.IssueUID.IsZero() {
		row.About = issueLinkOf(v, project, event.IssueUID)
		isReopenedByHand := event.Type == proto.IssueReopened && event.Actor != proto.SystemActor
		if _, isAlert := v.AlertOf(project, event.IssueUID); isAlert && !isReopenedByHand {
			row.What.Text = cmp.Or(alertWords[event.Type], row.What.Text)
		}
	}
	payload, _ := event.Decode() // the search has decoded it before
	switch p := payload.(type) {
	case *proto.Document[proto.JobDefinition]:
		row.What, row.About = versionWords(d, p, &event, jobLink(p.UID)), link{p.Name, jobLink(p.UID)}
	case *proto.Document[proto.WorkflowDefinition]:
		row.What, row.About = versionWords(d, p, &event, workflowLink(p.UID)), link{p.Name, workflowLink(p.UID)}
		row.What.Text = "workflow " + row.What.Text
	case *proto.RunDocument:
		run, _ := v.Run(project, p.UID)
		shown := newRunRow(v, project, run)
		row.CreatedAt = run.CreatedAt // the list has it there
		row.What, row.About = link{runWords[p.Status] + " on " + shown.On.Text, runLink(p.UID)}, shown.Of
	case *proto.Signal:
		run, _ := v.Run(project, p.RunUID)
		if job := cmp.Or(p.JobUID, run.JobUID); !job.IsZero() {
			row.About = jobLinkOf(v, project, job)
		}
		if !run.UID.IsZero() {
			row.What.To = runLink(run.UID)
		}
	case *proto.SkippedSpan:
		row.What.Text, row.About = count(int(p.Count), "occurrence")+" skipped", jobLinkOf(v, project, p.JobUID)
	case *proto.HistorySummary:
		row.About = jobLinkOf(v, project, p.JobUID)
	case *proto.Checkpoint:
		row.About = jobLinkOf(v, project, p.JobUID)
	case *proto.MetadataPatch:
		row.What.Text = cmp.Or(patchWords(p), row.What.Text)
	case *proto.MachineReport:
		row.What.Text = "runner " + string(p.State)
		row.About = machineLinkOf(v, project, proto.Machine{Actor: event.Actor, Label: p.Label})
	case *proto.MachineSettings:
		row.What.Text, row.About = settingsWords(p, &event), machineLinkOf(v, project, p.Machine)
	}
	return row
}

var runWords = map[proto.RunStatus]string{
	proto.RunRunning:   "running",
	proto.RunSucceeded: "run succeeded",
	proto.RunFailed:    "run failed",
	proto.RunCancelled: "run cancelled",
	proto.RunUnknown:   "run with an unknown outcome",
}

func versionWords[D proto.Definition](d *eventDescriber, of *proto.Document[D], event *proto.Event, page string) link {
	words := link{verbOf(event.Type), page + "/versions/" + event.UID.String()}
	if words.Text != "updated" {
		return words
	}
	if d.versions[of.UID] == nil {
		d.versions[of.UID] = fold.Versions[D](d.view, d.project, of.UID)
	}
	versions := d.versions[of.UID]
	if i := slices.IndexFunc(versions, func(e proto.Event) bool { return e.UID == event.UID }); i >= 0 {
		words.Text = versionInWords(new(cron.VersionAt(versions, i)))
	}
	return words
}

func patchWords(p *proto.MetadataPatch) string {
	if len(p.Cleared) > 0 {
		return "request cleared"
	}
	if _, isAlert := p.Patch[alert.RecordKey]; isAlert {
		return "alert updated"
	}
	for _, key := range slices.Sorted(maps.Keys(p.Patch)) {
		if to, isSlot := proto.SlotAddress(key); isSlot && p.Patch[key].Kind() == '{' {
			return "request sent to " + to
		}
	}
	return ""
}

// settingsWords tells what an event did by which of its times is the event's own, since it holds all the settings.
func settingsWords(s *proto.MachineSettings, event *proto.Event) string {
	at := event.CreatedAt
	switch {
	case s.Removed:
		return "machine removed"
	case s.JoinedAt.Equal(at):
		return "machine joined"
	case s.DrainedAt.Equal(at):
		return "drained"
	case s.ResumesAt.Equal(at):
		return "drain ended"
	case s.IsDraining(at):
		return "tags or drain changed"
	default:
		return "tags or name changed"
	}
}
