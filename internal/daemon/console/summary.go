package console

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/alert/health"
	"github.com/katacron/katacron/proto"
)

const (
	// The summary is refreshed ahead of the pages this often, or after restFactor times as long as that last took.
	// A job costs as much as it has machines, so in a large fleet the pages do most of the refreshing.
	refreshInterval, longestRefreshInterval = 250 * time.Millisecond, time.Minute
	restFactor                              = 200
	// maxChanges is how many changes may wait for a refresh. With more, reading every job again is cheaper.
	maxChanges = 20_000
)

// summary holds an entry for every job, so that no page has to decode them all.
// The store's writer only records what changed, and refresh reads the jobs later.
type summary struct {
	store *fold.Store
	rule  health.Rule

	mu       sync.Mutex
	unwatch  func()
	projects map[proto.UID]*projectJobs

	changesMu sync.Mutex
	changes   map[proto.UID]*changes
}

// projectJobs holds the live jobs of one project.
type projectJobs struct {
	byUID map[proto.UID]*entry
	// sorted is in order of name. Pages keep it, so it is replaced and never changed.
	sorted []*entry
}

type changes struct {
	// machines says that some machine has come, gone or changed.
	all, machines bool
	// edited holds the jobs whose definitions changed, and touched those that had any other event.
	edited, touched, parents []proto.UID
}

func (s *summary) recordChange(change fold.Change) {
	s.changesMu.Lock()
	defer s.changesMu.Unlock()
	c := s.changes[change.Project]
	if c == nil || c.all {
		return
	}
	switch change.Type {
	case proto.RunObserved, proto.OccurrenceSkipped, proto.HistorySummarized,
		proto.JobTriggered, proto.JobTriggeredOnTarget, proto.JobTriggeredWithEnv, proto.JobTriggeredAfter,
		proto.JobTriggeredToBackfill, proto.JobBackfillCancelled, proto.JobActorRetired, proto.IssueCheckpointed:
		// The runs of one job on many machines mostly come in a row.
		if len(c.touched) == 0 || c.touched[len(c.touched)-1] != change.Job {
			c.touched = append(c.touched, change.Job)
		}
	case proto.JobCreated, proto.JobUpdated, proto.JobDeleted, proto.JobRestored:
		c.edited = append(c.edited, change.Job)
	case proto.IssueClosed, proto.IssueReopened, proto.IssueDeleted, proto.IssueRestored,
		proto.IssueDeparted, proto.IssueArrived, proto.IssueCheckpointRepaired:
		c.parents = append(c.parents, change.Subject)
	case proto.MachineReported, proto.MachineConfigured,
		proto.FederationJoined, proto.FederationRevoked, proto.FederationLapsed:
		c.machines = true
	case proto.ProjectArchived, proto.ProjectRestored, proto.ProjectMerged,
		proto.FederationBound, proto.FederationDropped:
		c.all = true
	}
	if len(c.edited)+len(c.touched)+len(c.parents) > maxChanges {
		*c = changes{all: true}
	}
}

// takeChanges returns what has changed in a project, and starts a new list.
// A snapshot that is opened afterwards includes all of those changes.
func (s *summary) takeChanges(project proto.UID) changes {
	s.changesMu.Lock()
	defer s.changesMu.Unlock()
	taken := s.changes[project]
	if s.changes == nil {
		s.changes = map[proto.UID]*changes{}
	}
	s.changes[project] = new(changes)
	return *cmp.Or(taken, &changes{all: true})
}

// jobs returns a project's live jobs by name, as of every write that has been answered.
func (s *summary) jobs(project proto.UID) ([]*entry, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.unwatch == nil {
		s.unwatch, s.projects = s.store.Watch(s.recordChange), map[proto.UID]*projectJobs{}
	}
	changed, r := s.takeChanges(project), s.projects[project]
	if r == nil || changed.all {
		r, changed.all = &projectJobs{byUID: map[proto.UID]*entry{}}, true
	}
	delete(s.projects, project) // if the refresh fails halfway, its partial result must not be kept
	err := s.store.View(func(v *fold.View) error {
		r.refresh(v, s.rule, project, changed)
		return nil
	})
	if err != nil {
		return nil, err
	}
	s.projects[project] = r
	return r.sorted, nil
}

func (r *projectJobs) refresh(v *fold.View, rule health.Rule, uid proto.UID, changed changes) {
	project, _ := v.Project(uid)
	put := func(job *proto.Job) {
		if job.Deleted() {
			delete(r.byUID, job.UID)
		} else {
			r.byUID[job.UID] = newEntry(job, rule.Assess(v, project, job))
		}
	}
	if changed.all {
		for job := range fold.Definitions[proto.JobDefinition](v, uid) {
			put(&job)
		}
	}
	stale := map[proto.UID]bool{}
	for _, job := range slices.Concat(changed.edited, changed.touched) {
		stale[job] = true
	}
	for _, parent := range changed.parents {
		for job := range v.NativeJobs(uid, parent) {
			stale[job] = true
		}
	}
	for _, e := range r.sorted {
		// A job whose machines take turns depends on them only for the words of a trouble.
		dependsOnMachines := !e.Native && (!e.takesTurns || e.State.Troubled())
		if !e.recheckAt.IsZero() && !e.recheckAt.After(v.Now()) || changed.machines && dependsOnMachines {
			stale[e.UID] = true
		}
	}
	for job := range stale {
		if found, ok := fold.Definition[proto.JobDefinition](v, uid, job); ok {
			put(&found)
		}
	}
	switch {
	case changed.all || len(changed.edited) > 0 || len(r.byUID) != len(r.sorted):
		r.sorted = slices.SortedFunc(maps.Values(r.byUID), func(a, b *entry) int {
			return cmp.Or(strings.Compare(a.sortKey, b.sortKey), a.UID.Compare(b.UID))
		})
	case len(stale) > 0:
		sorted := make([]*entry, len(r.sorted))
		for i, e := range r.sorted {
			sorted[i] = cmp.Or(r.byUID[e.UID], e) // a job deleted since takeChanges goes at the next refresh
		}
		r.sorted = sorted
	}
}

// refreshAll refreshes every project ahead of time, so that pages need not wait.
// It ignores errors, because a page refreshes again and reports them.
func (s *summary) refreshAll() {
	var projects []proto.Project
	_ = s.store.View(func(v *fold.View) error { projects = slices.Collect(v.Projects()); return nil })
	for _, project := range projects {
		_, _ = s.jobs(project.UID)
	}
}

func (s *summary) reset() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.unwatch != nil {
		s.unwatch()
	}
	s.changesMu.Lock()
	defer s.changesMu.Unlock()
	s.unwatch, s.projects, s.changes = nil, nil, nil
}
