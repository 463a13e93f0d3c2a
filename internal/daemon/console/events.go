package console

import (
	"cmp"
	"math"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

const (
	eventsPerPage = 50
	// A filter looks at no more than this many events, so a page may be empty and still link to an older one.
	maxEventsScanned = 4000
)

// eventTypeFilters are the prefixes of event types that the page offers as filters.
var eventTypeFilters = []string{
	"cron.job", "cron.run", "cron.occurrence", "cron.machine", "cron.workflow", "issue", "recurrence", "project",
}

type eventRow struct {
	proto.Event
	From, About, Link, JSON string
}

func (v *pageRequest) events() error {
	before, err := strconv.ParseInt(v.query("before"), 10, 64)
	if err != nil || before < 1 {
		before = math.MaxInt64
	}
	p := struct {
		Type, Older string
		Types       []string
		Rows        []eventRow
	}{Type: v.query("type"), Types: eventTypeFilters}
	if err := v.Store.View(func(view *fold.View) error {
		names, scanned := originsOf(view, v.Project.UID), 0
		for record := range view.NewestRecords(v.Project.UID, before) {
			scanned++
			if scanned > maxEventsScanned || len(p.Rows) == eventsPerPage {
				p.Older = v.link("before", strconv.FormatInt(record.Seq+1, 10))
				break
			}
			if strings.HasPrefix(string(view.Envelope(record).Type), p.Type) {
				p.Rows = append(p.Rows, describeEvent(view, v.Project.UID, view.Event(record), names))
			}
		}
		return nil
	}); err != nil {
		return err
	}
	return v.show("events", "Events", &p)
}

func describeEvent(v *fold.View, project proto.UID, event proto.Event, names origins) eventRow {
	var about struct {
		UID    proto.UID `json:"uid"`
		Job    proto.UID `json:"job_uid"`
		Name   string    `json:"name"`
		Status string    `json:"status"`
		Label  string    `json:"executor_label"`
	}
	_ = json.Unmarshal(event.Payload, &about) // a payload of another shape leaves these fields empty
	payload := event.Payload.Clone()
	_ = payload.Indent(jsontext.WithIndent("  ")) // the log holds only valid JSON
	row := eventRow{Event: event, From: names.name(event.Origin), About: about.Name, JSON: string(payload)}
	switch kind := string(event.Type); {
	case !about.Job.IsZero():
		row.About = strings.TrimSpace(jobName(v, project, about.Job) + " " + about.Status)
		row.Link = "jobs/" + about.Job.String()
	case strings.HasPrefix(kind, "cron.job."):
		row.Link = "jobs/" + about.UID.String()
	case strings.HasPrefix(kind, "cron.machine."):
		var settings proto.MachineSettings
		_ = json.Unmarshal(event.Payload, &settings) // a runner's report leaves it empty
		row.About = cmp.Or(about.Name, about.Label, settings.Machine.Label)
	case strings.HasPrefix(kind, "cron.workflow."):
		row.Link = "workflows/" + about.UID.String()
	case !event.IssueUID.IsZero():
		issue, _ := v.IssueHead(project, event.IssueUID)
		row.About = issue.Title
	}
	return row
}
