package console

import (
	"cmp"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/katacron/katacron/cron"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

const versionsPerPage = 20

type version struct {
	proto.Version
	Number    int
	IsCurrent bool
	// What says in a few words what it changed, and From on which daemon.
	What, From string
	Diff       []change
	Link       string
}

// IsCut reports whether the diff leaves out some of what has changed.
func (v version) IsCut() bool {
	return slices.ContainsFunc(v.Diff, func(c change) bool { return c.IsCut })
}

type versionList struct {
	Versions  []version
	Pager     pager
	UID       proto.UID
	CanGoBack bool
}

// newVersion describes one of the events that fold.Versions returns. page is the address of its job or workflow.
func newVersion(v *fold.View, project proto.UID, events []proto.Event, i int, page string) version {
	described := cron.VersionAt(events, i)
	return version{
		Version:   described,
		Number:    i + 1,
		IsCurrent: i == len(events)-1,
		What:      versionInWords(&described),
		From:      originName(v, project, &events[i].Content),
		Link:      page + "/versions/" + described.EventUID.String(),
	}
}

func versionsOf[D proto.Definition](v *pageRequest, view *fold.View, uid proto.UID, page string) versionList {
	events := fold.Versions[D](view, v.Project.UID, uid)
	list := versionList{UID: uid}
	_, list.Pager = pageOf(v, "versions", events, versionsPerPage)
	for n := list.Pager.First; n <= list.Pager.Last; n++ {
		shown := newVersion(view, v.Project.UID, events, len(events)-n, page)
		shown.Diff = diffOf(shown.Changes, longestListedChange)
		list.Versions = append(list.Versions, shown)
	}
	return list
}

func (v *pageRequest) jobVersion() error { return showVersion[proto.JobDefinition](v, jobLink) }
func (v *pageRequest) workflowVersion() error {
	return showVersion[proto.WorkflowDefinition](v, workflowLink)
}

// showVersion shows one version whole.
func showVersion[D proto.Definition](v *pageRequest, linkTo func(proto.UID) string) error {
	uid, err := v.uid()
	event, badEvent := parseUID(v.r.PathValue("event"))
	if err = cmp.Or(err, badEvent); err != nil {
		return err
	}
	var p struct {
		version
		Of        link
		UID       proto.UID
		JSON      string
		CanGoBack bool
	}
	if err := v.Store.View(func(view *fold.View) error {
		current, err := cron.Get[D](view, v.Project.UID, uid)
		events := fold.Versions[D](view, v.Project.UID, uid)
		i := slices.IndexFunc(events, func(e proto.Event) bool { return e.UID == event })
		if i < 0 {
			return cmp.Or(err, v.notFound())
		}
		p.version = newVersion(view, v.Project.UID, events, i, linkTo(uid))
		p.Of, p.UID = link{current.Name, linkTo(uid)}, uid
		p.Diff, p.JSON = diffOf(p.Changes, noLimit), indented(events[i].Payload)
		job, isJob := any(&current).(*proto.Job)
		p.CanGoBack = isJob && v.can.withJob(job).EditJobs && !job.Deleted() && !p.IsCurrent
		return nil
	}); err != nil {
		return err
	}
	v.Section = "jobs"
	return v.show("version", p.Of.Text, &p)
}

// indented returns JSON for reading, and anything else as it is.
func indented(text jsontext.Value) string {
	out := text.Clone()
	if out.Indent(jsontext.WithIndent("  ")) != nil {
		return string(text)
	}
	return string(out)
}

// fieldWords says what a change of a field amounts to. The first whose path begins the field's counts.
var fieldWords = []struct{ path, words string }{
	{"name", "renamed"},
	{"definition.trigger", "schedule changed"},
	{"definition.runner.active_hours", "active hours changed"},
	{"definition.action.command", "command changed"},
	{"definition.action.prompt", "prompt changed"},
	{"definition.action", "action changed"},
	{"definition.runner.target", "target changed"},
	{"definition.runner.placement", "placement changed"},
	{"definition.runner.retr", "retries changed"},
	{"definition.timeout_seconds", "timeout changed"},
	{"definition.monitor", "alerting changed"},
	{"definition.steps", "steps changed"},
	{"", "settings changed"},
}

// versionInWords says what a version of a job or workflow did, as in "paused" or "schedule changed".
func versionInWords(v *proto.Version) string {
	if verb := verbOf(v.Type); verb != "updated" {
		return verb
	}
	switched := slices.IndexFunc(v.Changes, func(c proto.FieldChange) bool { return c.Field == "definition.enabled" })
	var all []string
	for _, c := range v.Changes {
		var words string
		switch {
		case c.Field == "definition.enabled" && c.To == "true":
			words = "resumed"
		case c.Field == "definition.enabled":
			words = "paused"
		case c.Field == "definition.paused_until" && switched >= 0:
			continue
		case c.Field == "definition.paused_until":
			words = "pause changed"
		}
		for _, field := range fieldWords {
			if words == "" && strings.HasPrefix(c.Field, field.path) {
				words = field.words
			}
		}
		if !slices.Contains(all, words) {
			all = append(all, words)
		}
	}
	return cmp.Or(strings.Join(all, ", "), "saved with no change")
}
