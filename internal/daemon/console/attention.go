package console

import (
	"slices"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

const (
	concernsPerPage = 40
	// The first page shares that room among the projects, and gives each at least this much.
	minConcernsPerProject = 3
	latestRuns            = 8
)

// concernList is concerns with the address that their links are relative to.
type concernList struct {
	Base     string
	Concerns []concern
}

func (v *pageRequest) readConcerns(view *fold.View, project proto.Project, base string, all []lazyConcern) concernList {
	list, l := concernList{Base: base}, v.linker(view, project)
	for _, read := range all {
		list.Concerns = append(list.Concerns, read(l))
	}
	return list
}

type overviewProject struct {
	*projectTroubles
	List     concernList
	Unlisted int
}

// home shows what needs attention in all projects. With only one, that project's own page says the same and more.
func (v *pageRequest) home() error {
	if len(v.projects) == 1 {
		redirect(v.w, v.baseOf(v.projects[0].UID))
		return nil
	}
	if err := v.findTroubles(); err != nil {
		return err
	}
	p := struct {
		*troubles
		Daemon          concernList
		Troubled, Quiet []overviewProject
		HasSpokes       bool
	}{troubles: v.Troubles}
	for _, project := range v.Troubles.Projects {
		p.HasSpokes = p.HasSpokes || project.IsSpoke
		if project.Count() > 0 {
			p.Troubled = append(p.Troubled, overviewProject{projectTroubles: project})
		} else {
			p.Quiet = append(p.Quiet, overviewProject{projectTroubles: project})
		}
	}
	if err := v.Store.View(func(view *fold.View) error {
		p.Daemon = v.readConcerns(view, proto.Project{}, v.Session, v.Troubles.daemon)
		for i := range p.Troubled {
			project := &p.Troubled[i]
			shown := min(project.Count(), max(minConcernsPerProject, concernsPerPage/len(p.Troubled)))
			project.List = v.readConcerns(view, project.Project, project.Base, project.concerns[:shown])
			project.Unlisted = project.Count() - shown
		}
		return nil
	}); err != nil {
		return err
	}
	return v.show("overview", "All projects", &p)
}

type attentionPage struct {
	*projectTroubles
	List  concernList
	Pager pager
	// Elsewhere holds the other projects in which something needs attention.
	Elsewhere []*projectTroubles

	Jobs, Failing, Paused int
	Machines, Online      int
	Runs                  []runRow
	// NeedsRunner says that the project has no machine, and a job that waits for nothing else.
	NeedsRunner bool
	Can         abilities
}

func (v *pageRequest) attention() error {
	if err := v.findTroubles(); err != nil {
		return err
	}
	project := v.Project.UID
	p := attentionPage{projectTroubles: v.Troubles.In(project), Can: v.can}
	for _, other := range v.Troubles.Projects {
		if other.UID != project && other.Count() > 0 {
			p.Elsewhere = append(p.Elsewhere, other)
		}
	}
	v.awaitChecks(v.summary.read(project, p.countJobs))
	if err := v.Store.View(func(view *fold.View) error {
		var shown []lazyConcern
		shown, p.Pager = pageOf(v, "page", slices.Concat(v.Troubles.daemon, p.concerns), concernsPerPage)
		p.List = v.readConcerns(view, v.Project, v.Base, shown)
		for range view.JobsByName(project, false) {
			p.Jobs++
		}
		for _, m := range view.Machines(project).All() {
			p.Machines++
			if v.Health.StatusOf(view, project, m).State == proto.MachineOnline {
				p.Online++
			}
		}
		p.NeedsRunner = p.NeedsRunner && p.Machines == 0 && !p.IsSpoke
		p.Runs = runRows(view, project, atMost(latestRuns, view.Runs(project, fold.RunQuery{})))
		slices.SortStableFunc(p.Runs, func(a, b runRow) int { return b.Start.Compare(a.Start) })
		return nil
	}); err != nil {
		return err
	}
	return v.show("attention", "Attention", &p)
}

func (p *attentionPage) countJobs(jobs *projectJobs) {
	for _, e := range jobs.entries {
		switch e.State {
		case proto.HealthFailing:
			p.Failing++
		case proto.HealthPaused:
			p.Paused++
		default:
			p.NeedsRunner = p.NeedsRunner || e.needsOnlyARunner()
		}
	}
}
