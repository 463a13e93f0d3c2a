package console

import (
	"cmp"
	"context"
	"fmt"
	"html/template"
	"slices"
	"strings"
	"time"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/alert"
	"github.com/katacron/katacron/internal/alert/health"
	"github.com/katacron/katacron/internal/dispatch"
	"github.com/katacron/katacron/proto"
)

// This file finds what needs attention: the open alerts, and what is wrong but has none. That is a job which raises no
// alerts, one whose alert somebody has closed, and a trouble that is too new.

const (
	// More absent machines than this make one line together.
	maxAbsentListed = 5
	// A project has few alerts about several jobs or machines. No more than this many are read to learn which.
	maxSharedAlertsRead = 100
	// allNames stands for every job or machine, where an alert is about more than it names.
	allNames = ""
)

// concern is one thing that needs attention.
type concern struct {
	Kind, Title string
	// Link is relative to the project's address.
	Link                 string
	Detail               template.HTML
	Since, SilencedUntil time.Time
}

// A lazyConcern is read only if it is shown, since every page counts those of every project.
type lazyConcern func(*linker) concern

// projectTroubles is what needs attention in one project.
type projectTroubles struct {
	proto.Project
	Base string
	// Unchecked counts the jobs whose state is not known yet.
	Unchecked int
	IsSpoke   bool
	concerns  []lazyConcern
}

// Count is how many things need attention.
func (p *projectTroubles) Count() int { return len(p.concerns) }

// troubles is what needs attention in all that a session sees.
type troubles struct {
	Projects []*projectTroubles
	// Count includes the daemon's own.
	Count, Unchecked int
	daemon           []lazyConcern
}

// In returns those of one project.
func (t *troubles) In(project proto.UID) *projectTroubles {
	for _, p := range t.Projects {
		if p.UID == project {
			return p
		}
	}
	return new(projectTroubles)
}

// Outside counts those of the other projects, and the daemon's own.
func (t *troubles) Outside(project proto.UID) int { return t.Count - t.In(project).Count() }

// findTroubles sets Troubles, unless that has been done.
func (v *pageRequest) findTroubles() error {
	if v.Troubles != nil || v.Role == "" {
		return nil
	}
	v.summary.drawing.Add(1)
	context.AfterFunc(v.r.Context(), func() { v.summary.drawing.Add(-1) })
	// The project that is shown gets the budget first.
	shownFirst := slices.Clone(v.projects)
	if i := slices.IndexFunc(shownFirst, func(p proto.Project) bool { return p.UID == v.Project.UID }); i > 0 {
		shownFirst[0], shownFirst[i] = shownFirst[i], shownFirst[0]
	}
	if err := v.summary.refresh(shownFirst); err != nil {
		return err
	}
	own, _ := v.OwnAlerts.Open()
	all, finders := new(troubles), make([]troubleFinder, len(v.projects))
	for i, project := range v.projects {
		finders[i] = v.newTroubleFinder(project, own)
	}
	if v.caller.Permit(readDaemon) == nil {
		all.daemon = v.ownConcerns(own, proto.UID{})
	}
	all.Count = len(all.daemon)
	syncFailures := v.Federation.SyncFailures()
	return v.Store.View(func(view *fold.View) error {
		for i := range finders {
			f := &finders[i]
			f.view = view
			if f.ArchivedAt.IsZero() {
				f.find(syncFailures[f.UID].LastError)
			}
			all.Projects = append(all.Projects, f.projectTroubles)
			all.Count, all.Unchecked = all.Count+f.Count(), all.Unchecked+f.Unchecked
		}
		v.Troubles = all
		return nil
	})
}

// ownConcerns returns the daemon's alerts about one project or, if that is zero, about itself.
func (v *pageRequest) ownConcerns(own []alert.OwnTrouble, project proto.UID) (concerns []lazyConcern) {
	page := "fleet"
	if project.IsZero() {
		page = "daemon"
	}
	for _, trouble := range own {
		if trouble.ProjectUID == project {
			shown := trouble.Shown(v.caller.Permit(adminDaemon) == nil)
			concerns = append(concerns, plainConcern(string(shown.Cause), shown.Title, shown.Detail, page, shown.Since))
		}
	}
	return concerns
}

func plainConcern(kind, title, detail, page string, since time.Time) lazyConcern {
	return func(l *linker) concern {
		return concern{Kind: kind, Title: title, Link: page, Detail: l.prose(detail), Since: since}
	}
}

// troubleFinder fills in one project's troubles, and tells of each only once.
type troubleFinder struct {
	*projectTroubles
	view *fold.View
	rule health.Rule
	// troubledJobs is read from the summary before the view is opened.
	troubledJobs []*entry

	// These are what the alerts have told of.
	hasOwnAlert                bool
	toldCauses                 map[proto.AlertCause]bool
	toldJobs                   map[proto.UID]bool
	toldJobNames, toldMachines map[string]bool
}

func (v *pageRequest) newTroubleFinder(project proto.Project, own []alert.OwnTrouble) troubleFinder {
	f := troubleFinder{projectTroubles: &projectTroubles{Project: project, Base: v.baseOf(project.UID)}, rule: v.Health}
	f.concerns = v.ownConcerns(own, project.UID)
	f.hasOwnAlert = len(f.concerns) > 0
	now := v.Store.Now()
	isOutdated := v.summary.read(project.UID, func(p *projectJobs) {
		f.Unchecked = p.unchecked(now)
		for job, e := range p.entries {
			if e.State.Troubled() && p.stateOf(job, now) != nil {
				f.troubledJobs = append(f.troubledJobs, e)
			}
		}
	})
	v.Changing = v.Changing || isOutdated && f.Unchecked > 0
	return f
}

func (f *troubleFinder) add(kind, title, detail, page string, since time.Time) {
	f.concerns = append(f.concerns, plainConcern(kind, title, detail, page, since))
}

func (f *troubleFinder) find(syncFailure string) {
	f.IsSpoke = f.view.Binding(f.UID).Role == proto.RoleSpoke
	switch err := f.view.CheckUpToDate(f.UID); {
	case f.hasOwnAlert:
	case err != nil:
		const title = "Nothing runs in this project"
		f.add(string(proto.HoldingState(err)), title, sentence(err.Error()), "fleet", time.Time{})
	case syncFailure != "":
		const title = "This spoke cannot sync with its hub"
		f.add(string(proto.AlertSync), title, sentence(syncFailure), "fleet", time.Time{})
	}
	f.addAlerts()
	if n := int(f.view.CountQuarantined(f.UID)); n > 0 && !f.toldCauses[proto.AlertQuarantine] {
		const detail = "The hub has not taken these into the project."
		f.add(string(proto.AlertQuarantine), count(n, "event")+" in quarantine", detail, "fleet", time.Time{})
	}
	f.addMachines()
	f.addJobs()
}

// addAlerts puts first those that are about several jobs or about machines, since they may explain the others.
func (f *troubleFinder) addAlerts() {
	f.toldCauses, f.toldJobs = map[proto.AlertCause]bool{}, map[proto.UID]bool{}
	f.toldJobNames, f.toldMachines = map[string]bool{}, map[string]bool{}
	var shared, ofJobs []proto.UID
	for issue, subject := range f.view.OpenAlertSubjects(f.UID) {
		if subject == f.UID {
			shared = append(shared, issue)
		} else {
			ofJobs, f.toldJobs[subject] = append(ofJobs, issue), true
		}
	}
	tell := func(told map[string]bool, names []string, count int) {
		for _, name := range names {
			told[name] = true
		}
		told[allNames] = told[allNames] || len(names) < count
	}
	for _, issue := range shared[:min(len(shared), maxSharedAlertsRead)] {
		shown := alert.Show(f.view, f.Project, issue, fold.AlertID{}, nil)
		f.toldCauses[shown.Cause] = true
		tell(f.toldJobNames, shown.Jobs, shown.JobCount)
		tell(f.toldMachines, shown.Machines, shown.MachineCount)
	}
	slices.SortFunc(ofJobs, func(a, b proto.UID) int { return b.Compare(a) })
	troubled := make(map[proto.UID]*entry, len(f.troubledJobs))
	for _, e := range f.troubledJobs {
		troubled[e.UID] = e
	}
	for _, issue := range slices.Concat(shared, ofJobs) {
		f.concerns = append(f.concerns, func(l *linker) concern { return alertConcern(l, issue, troubled) })
	}
}

func alertConcern(l *linker, issue proto.UID, troubledJobs map[proto.UID]*entry) concern {
	id, _ := l.view.AlertOf(l.project.UID, issue)
	shown := alert.Show(l.view, l.project, issue, id, l.view.Silences())
	c := concern{Kind: string(shown.Cause), Title: shown.Title, Link: issueLink(issue), Since: shown.Since}
	if job := troubledJobs[id.Subject]; job.hasOtherRunThan(&shown) {
		shown.Detail = job.Trouble
	}
	l.addAlertNames(&shown)
	c.Detail, c.SilencedUntil = l.prose(shown.Detail), shown.SilencedUntil
	return c
}

var statesWorstFirst = proto.HealthStates()

func compareStates(a, b proto.HealthState) int {
	return cmp.Compare(slices.Index(statesWorstFirst, a), slices.Index(statesWorstFirst, b))
}

func (f *troubleFinder) addJobs() {
	jobs := slices.DeleteFunc(f.troubledJobs, func(e *entry) bool {
		return f.toldJobs[e.UID] || f.toldJobNames[e.Name] || f.toldJobNames[allNames]
	})
	slices.SortFunc(jobs, func(a, b *entry) int {
		return cmp.Or(compareStates(a.State, b.State), strings.Compare(a.Name, b.Name), a.UID.Compare(b.UID))
	})
	for _, e := range jobs {
		f.concerns = append(f.concerns, func(l *linker) concern {
			return plainConcern(string(e.State), e.Name, e.Trouble, jobLink(e.UID), e.Since)(l)
		})
	}
}

// addMachines tells of the spokes that are away and should not be, and of the machines that must have a runner.
func (f *troubleFinder) addMachines() {
	if f.toldMachines[allNames] {
		return
	}
	v, machines := f.view, f.view.Machines(f.UID)
	var offline, runnerless []lazyConcern
	isOffline := map[string]bool{}
	for _, spoke := range f.rule.Presences.Spokes(v, f.UID) {
		if spoke.State != dispatch.Offline {
			continue
		}
		isOffline[spoke.Actor] = true
		name, page := spoke.Name, "fleet"
		if m := health.EnrolledMachine(machines, spoke.Actor); m != nil {
			name, page = m.Name, machineLink(m.Name)
		}
		if mayBeAway, _ := health.MayBeAway(v, f.UID, &spoke); !mayBeAway && !f.toldMachines[name] {
			const detail = "It may hold runs that have not arrived."
			offline = append(offline, plainConcern("offline", name+" is offline", detail, page, spoke.LastSeen))
		}
	}
	for _, m := range machines.All() {
		if health.LacksRunner(m) && !m.Settings.IsDraining(v.Now()) && !isOffline[m.Actor] && !f.toldMachines[m.Name] {
			runnerless = append(runnerless, func(l *linker) concern {
				title, detail, since := m.Name+" has no runner", health.DescribeRunner(m), dispatch.RunnerGoneSince(m)
				return plainConcern(string(proto.MachineNoRunner), title, detail, machineLink(m.Name), since)(l)
			})
		}
	}
	f.addTogether(offline, proto.MachineOffline, "%d machines or spokes are offline", "fleet")
	f.addTogether(runnerless, proto.MachineNoRunner, "%d machines have no runner", "machines")
}

func (f *troubleFinder) addTogether(concerns []lazyConcern, state proto.MachineState, title, page string) {
	if len(concerns) <= maxAbsentListed {
		f.concerns = append(f.concerns, concerns...)
		return
	}
	f.add(string(state), fmt.Sprintf(title, len(concerns)), "", page, time.Time{})
}
