package console

import (
	"net/http"
	"strings"
	"time"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/alert"
	"github.com/katacron/katacron/proto"
)

const (
	maxAlertLinks = 60
	// An alert about more machines or jobs than this is silenced with one pattern for all.
	maxSilences = 20
)

// alertDetails is the part of an issue's page that only an alert has.
type alertDetails struct {
	proto.Alert
	JobLinks, MachineLinks []link
	MoreJobs, MoreMachines int
	RunLink                string
	CanReadOutput          bool
	// Silences says what a silence would cover, if the session can set one.
	Silences string
}

// alertOf returns the alert that an issue is, and the job or project that it is about.
func alertOf(v *fold.View, project proto.Project, issue proto.UID) (_ proto.Alert, subject proto.UID, isAlert bool) {
	id, isAlert := v.AlertOf(project.UID, issue)
	if !isAlert {
		return proto.Alert{}, subject, false
	}
	return alert.Show(v, project, issue, id, v.Silences()), id.Subject, true
}

func (v *pageRequest) alertDetailsOf(view *fold.View, l *linker, issue *proto.Issue) *alertDetails {
	shown, subject, isAlert := alertOf(view, v.Project, issue.UID)
	if !isAlert {
		return nil
	}
	d := &alertDetails{Alert: shown, CanReadOutput: v.can.ReadOutput}
	l.expect(&shown)
	if subject != v.Project.UID {
		d.JobLinks = append(d.JobLinks, jobLinkOf(view, v.Project.UID, subject))
	}
	for _, name := range shown.Jobs[:min(len(shown.Jobs), maxAlertLinks)] {
		d.JobLinks = append(d.JobLinks, jobLinkNamed(view, v.Project.UID, name))
	}
	for _, name := range shown.Machines[:min(len(shown.Machines), maxAlertLinks)] {
		d.MachineLinks = append(d.MachineLinks, link{name, machineLink(name)})
	}
	d.MoreJobs, d.MoreMachines = max(0, shown.JobCount-len(d.JobLinks)), shown.MachineCount-len(d.MachineLinks)
	if !shown.RunUID.IsZero() {
		d.RunLink = runLink(shown.RunUID)
	}
	if v.can.OperateHub && issue.Status == proto.StatusOpen {
		_, d.Silences = silencesFor(&shown, subject)
	}
	return d
}

// silencesFor returns the silences that hold an alert back, and says what they cover.
func silencesFor(a *proto.Alert, subject proto.UID) (requests []proto.SilenceRequest, covers string) {
	switch {
	case a.Job != "" && strings.ContainsAny(a.Job, `*?[\`):
		// As a pattern, such a name could fit other jobs.
		return []proto.SilenceRequest{{Job: subject.String()}}, "the job " + a.Job
	case a.Job != "":
		return []proto.SilenceRequest{{Job: a.Job}}, "the job " + a.Job
	case a.MachineCount > maxSilences:
		return []proto.SilenceRequest{{Machine: "*"}}, "every machine of this project"
	case a.MachineCount > 0:
		for _, name := range a.Machines {
			requests = append(requests, proto.SilenceRequest{Machine: name})
		}
		return requests, joinWithAnd(a.Machines)
	case a.JobCount > maxSilences:
		return []proto.SilenceRequest{{Job: "*"}}, "every job of this project"
	default:
		for _, name := range a.Jobs {
			requests = append(requests, proto.SilenceRequest{Job: name})
		}
		return requests, joinWithAnd(a.Jobs)
	}
}

// silence sets an alert's silences or, with no length, ends them.
func (v *pageRequest) silence() error {
	uid, err := v.uid()
	if err != nil {
		return err
	}
	seconds, err := secondsIn("silence for", v.field("for"))
	if err != nil {
		return err
	}
	project := v.Project
	var shown proto.Alert
	var subject proto.UID
	read := func(view *fold.View) error { shown, subject, _ = alertOf(view, project, uid); return nil }
	if err := v.Store.View(read); err != nil {
		return err
	}
	requests, covers := silencesFor(&shown, subject)
	if len(requests) == 0 {
		return invalid("this issue is no alert about a job or a machine, so no silence covers it")
	}
	for _, request := range requests {
		request.Actor, request.Project, request.ForSeconds = v.Actor, project.UID.String(), seconds
		if err := v.call(http.MethodPost, "/alerts/silences", request, nil); err != nil {
			return err
		}
	}
	if err := v.Store.View(read); err != nil {
		return err
	}
	until := shown.SilencedUntil
	return v.done(issueLink(uid), v.describeSilence(seconds, until, covers), func(view *fold.View) bool {
		now, _, _ := alertOf(view, project, uid)
		return now.SilencedUntil.Equal(until)
	})
}

func (v *pageRequest) describeSilence(seconds int64, until time.Time, covers string) string {
	switch {
	case seconds == 0 && until.IsZero():
		return "The silence has ended."
	case seconds == 0:
		return "Another silence still covers this alert, until " + v.stamp(until) + ". `kata alerts` lists it."
	case until.IsZero():
		return "Messages about " + covers + " are held back, but those of this alert are not."
	default:
		return "Messages about " + covers + " are held back until " + v.stamp(until) + "."
	}
}
