package alert

import (
	"errors"
	"slices"
	"time"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/instant"
	"github.com/katacron/katacron/proto"
)

// project is what the watcher has read of one project. It is a cache, which a pass corrects from the
// changes that were committed, so that a run costs one look at its own job.
type project struct {
	watcher *Watcher
	uid     proto.UID
	started time.Time

	// reports is nil until the jobs have been read. troubled holds those of them that have a problem or a gap.
	reports, troubled map[proto.UID]*jobReport
	// issues and quarantine are nil until they have been read.
	issues     *issues
	quarantine []trouble
	// waits says since when each problem has been waiting for news.
	waits map[wait]time.Time

	// assessAt is when some report may next change by itself, and lookAt when the alerts may.
	assessAt, lookAt time.Time
}

func newProject(w *Watcher, uid proto.UID) *project {
	return &project{watcher: w, uid: uid, started: w.started}
}

// review brings the cache up to date, and returns the edits that the project's alerts need.
func (p *project) review(changed *changes) ([]edit, error) {
	var stale []proto.UID
	var look bool
	if err := p.watcher.store.View(func(v *fold.View) error {
		stale, look = p.findStale(v, changed)
		return nil
	}); err != nil {
		p.reports = nil
		return nil, err
	}
	var errs []error
	for _, job := range stale {
		wasTroubled := p.troubled[job] != nil
		errs = append(errs, p.assess(job))
		look = look || wasTroubled || p.troubled[job] != nil
	}
	var edits []edit
	if look {
		errs = append(errs, p.watcher.store.View(func(v *fold.View) error {
			edits = p.decide(v)
			return nil
		}))
	}
	if len(edits) > 0 {
		p.issues = nil
	}
	return edits, errors.Join(errs...)
}

// findStale returns the jobs that must be assessed again, and whether the alerts need a look in any case.
func (p *project) findStale(v *fold.View, changed *changes) (stale []proto.UID, look bool) {
	if changed == nil {
		changed = &changes{}
	}
	if changed.quarantine || changed.everything {
		p.quarantine = nil
	}
	for issue := range changed.issues {
		if _, isAlert := v.AlertOf(p.uid, issue); isAlert {
			p.issues = nil
		}
		stale = slices.AppendSeq(stale, v.NativeJobs(p.uid, issue))
	}
	if p.reports == nil {
		p.reports, p.troubled = map[proto.UID]*jobReport{}, map[proto.UID]*jobReport{}
		changed.everything = true
	}
	look = changed.everything || p.issues == nil || p.quarantine == nil || isDue(p.lookAt, v.Now())
	if p.issues == nil {
		p.issues = readIssues(v, p.uid)
	}
	if changed.everything {
		return slices.Collect(v.JobUIDs(p.uid)), look
	}
	for job := range changed.jobs {
		stale = append(stale, job)
	}
	if look {
		for job, report := range p.troubled {
			if report.hasNewsOfSpokes(v, p) {
				stale = append(stale, job)
			}
		}
	}
	if isDue(p.assessAt, v.Now()) {
		stale = append(stale, p.takeDueReports(v.Now())...)
	}
	slices.SortFunc(stale, proto.UID.Compare)
	return slices.Compact(stale), look
}

func isDue(at, now time.Time) bool { return !at.IsZero() && !at.After(now) }

func (p *project) takeDueReports(now time.Time) (due []proto.UID) {
	p.assessAt = time.Time{}
	for job, report := range p.reports {
		if isDue(report.recheckAt, now) {
			due = append(due, job)
		} else {
			p.assessAt = instant.Earliest(p.assessAt, report.recheckAt)
		}
	}
	return due
}

// assess has a transaction to itself, so that a damaged record stops only its own job from being watched.
func (p *project) assess(job proto.UID) error {
	var report *jobReport
	err := p.watcher.store.View(func(v *fold.View) error {
		report = p.reportOn(v, job)
		return nil
	})
	if err != nil {
		report = p.reports[job]
		if report == nil {
			report = &jobReport{uid: job}
		}
		report.recheckAt = p.watcher.store.Now().Add(settleTime)
	}
	delete(p.troubled, job)
	if report == nil {
		delete(p.reports, job)
		return err
	}
	p.reports[job] = report
	if len(report.findings) > 0 || report.gap != nil {
		p.troubled[job] = report
	}
	p.assessAt = instant.Earliest(p.assessAt, report.recheckAt)
	return err
}

// decide returns the edits that bring the alerts' issues in line with the troubles.
func (p *project) decide(v *fold.View) []edit {
	if p.quarantine == nil {
		p.quarantine = quarantineTroubles(v, p.uid)
	}
	g := newGrouping(v, p)
	g.addSpokes()
	g.addJobs()
	wanted := g.alerts()
	p.waits, p.lookAt = g.waits, time.Time{}
	if v.Binding(p.uid).Role == proto.RoleHub || len(p.troubled)+len(p.quarantine)+len(p.issues.open) > 0 {
		p.lookAt = v.Now().Add(lookEvery)
	}
	return p.editsFor(g, wanted)
}
