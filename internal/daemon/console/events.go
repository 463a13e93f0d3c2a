package console

import (
	"cmp"
	"encoding/hex"
	"strings"
	"time"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

const (
	eventsPerPage = 50
	// A page looks at no more than this many runs, and as many other events. So it may be empty, and still link to an
	// older one.
	maxEventsScanned = 500_000
)

// eventTopics are those that the page offers as filters.
var eventTopics = []struct {
	Topic fold.Topic
	Words string
}{
	{"cron.job", "Jobs"},
	{fold.RunTopic, "Runs"},
	{"cron.occurrence", "Skips"},
	{"cron.machine", "Machines"},
	{"cron.workflow", "Workflows"},
	{"issue", "Issues and alerts"},
	{"recurrence", "Recurrences"},
	{"project", "Project"},
}

type eventsPage struct {
	Job, Actor, From, To string
	Topic                fold.Topic
	Topics               any
	Problem              string

	Rows          []eventRow
	Older, Newest string
	// ScannedTo is set if the search stopped there with room left on the page.
	ScannedTo time.Time
}

// IsFiltered reports whether the page leaves some events out.
func (p *eventsPage) IsFiltered() bool { return p.Job+p.Actor+p.From+p.To+string(p.Topic) != "" }

func (v *pageRequest) events() error {
	p := eventsPage{Job: v.query("job"), Actor: v.query("actor"), From: v.query("from"), To: v.query("to")}
	p.Topic, p.Topics = fold.Topic(v.query("type")), eventTopics
	if v.query("before") != "" {
		p.Newest = v.link("before", "")
	}
	if err := v.Store.View(func(view *fold.View) error {
		query, err := v.eventQuery(view, &p)
		if err != nil {
			p.Problem = sentence(proto.AsError(err).Message)
			return nil
		}
		found, describer := view.SearchEvents(v.Project.UID, query), newEventDescriber(view, v.Project.UID)
		for _, event := range found.Events {
			p.Rows = append(p.Rows, describer.describe(event))
		}
		if found.Next != nil {
			p.Older = v.link("before", hex.EncodeToString(found.Next))
		}
		if len(found.Events) < eventsPerPage {
			p.ScannedTo = found.ScannedTo
		}
		return nil
	}); err != nil {
		return err
	}
	return v.show("events", "Events", &p)
}

func (v *pageRequest) eventQuery(view *fold.View, p *eventsPage) (q fold.EventQuery, _ error) {
	q = fold.EventQuery{Actor: p.Actor, Topic: p.Topic, Limit: eventsPerPage, MaxScanned: maxEventsScanned}
	var badJob, badFrom, badTo error
	if p.Job != "" {
		q.Job, badJob = findJobEvenIfDeleted(v.fieldMapper(view), p.Job)
	}
	if badJob == nil && p.Job != "" {
		p.Job = refOf[proto.JobDefinition](v.fieldMapper(view), q.Job)
		q.JobIssues, _ = view.IssuesOfAlert(v.Project.UID, fold.NewAlertID(fold.JobAlert, q.Job, ""))
	}
	if p.From != "" {
		q.Since, badFrom = v.parseLocalTime("from", p.From)
	}
	if p.To != "" {
		q.Until, badTo = v.parseLocalTime("to", p.To)
	}
	if len(p.To) == len(time.DateOnly) {
		q.Until = q.Until.In(v.zone).AddDate(0, 0, 1) // that day counts whole
	}
	if cursor, err := hex.DecodeString(v.query("before")); err == nil && len(cursor) > 0 {
		q.After = cursor
	}
	return q, cmp.Or(badJob, badFrom, badTo)
}

// findJobEvenIfDeleted also takes a name in any letter case, and goes for a live job first.
func findJobEvenIfDeleted(m *fieldMapper, ref string) (proto.UID, error) {
	job, err := resolve[proto.JobDefinition](m, "job", ref)
	if err == nil {
		return job, nil
	}
	wanted := strings.ToLower(ref)
	for _, isDeleted := range []bool{false, true} {
		var named []proto.UID
		for uid, name := range m.view.JobsByName(m.project, isDeleted) {
			if name == wanted {
				named = append(named, uid)
			}
		}
		if len(named) > 1 {
			return job, invalid("%d jobs are named %.80q; use a ULID", len(named), ref)
		} else if len(named) == 1 {
			return named[0], nil
		}
	}
	return job, err
}
