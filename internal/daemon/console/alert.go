package console

import (
	"html/template"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/alert"
	"github.com/katacron/katacron/proto"
)

const maxAlertLinks = 60

// alertDetails is the part of an issue's page that only an alert has.
type alertDetails struct {
	proto.Alert
	JobLinks, MachineLinks []link
	MoreJobs, MoreMachines int
	RunLink                string
	CanReadOutput          bool
	// Latest is the job's trouble as it is now, if the alert's text tells of another run.
	Latest template.HTML
	// Silences says what a silence would cover, if the reader can set one.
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

// lastCheckOfAlerted returns the entry of the job that the address's issue is an open alert about, or nil.
func (v *pageRequest) lastCheckOfAlerted() (*entry, error) {
	var id fold.AlertID
	err := v.Store.View(func(view *fold.View) error {
		issue, err := v.reader(view).Find(v.r.PathValue("ref"))
		if err == nil && issue.Status == proto.StatusOpen {
			id, _ = view.AlertOf(v.Project.UID, issue.UID)
		}
		return err
	})
	if err != nil || id.Kind != fold.JobAlert {
		return nil, err
	}
	return v.lastCheckOf(id.Subject)
}

func (v *pageRequest) alertDetailsOf(view *fold.View, l *linker, issue *proto.Issue, job *entry) *alertDetails {
	shown, subject, isAlert := alertOf(view, v.Project, issue.UID)
	if !isAlert {
		return nil
	}
	d := &alertDetails{Alert: shown, CanReadOutput: v.can.ReadOutput}
	l.addAlertNames(&shown)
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
	if job.hasOtherRunThan(&shown) {
		d.Latest, d.RunLink = l.prose(job.Trouble), runLink(job.Run)
	} else if !shown.RunUID.IsZero() {
		d.RunLink = runLink(shown.RunUID)
	}
	if v.can.OperateHub && issue.Status == proto.StatusOpen {
		d.Silences = silenceScopeOf(&shown, subject).covers
	}
	return d
}
