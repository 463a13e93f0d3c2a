package console

import (
	"sync"
	"time"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

// maxChangedIssues is how many may wait to be taken. With more, checking every job again is cheaper.
const maxChangedIssues = 20_000

// changeLog notes what the summary has to look at again. The store's writer calls it, so it reads nothing.
type changeLog struct {
	mu        sync.Mutex
	now       func() time.Time
	unwatch   func()
	byProject map[proto.UID]*changes
}

// changes is what has changed in one project.
type changes struct {
	// since is when the first of them came.
	since time.Time
	// machines says that some machine has come, gone or changed.
	all, machines bool
	// parents are issues, which may be those of native jobs.
	jobs, parents map[proto.UID]bool
}

func (l *changeLog) start(store *fold.Store) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.now, l.byProject, l.unwatch = store.Now, map[proto.UID]*changes{}, store.Watch(l.record)
}

func (l *changeLog) stop() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.unwatch != nil {
		l.unwatch()
	}
	l.unwatch, l.byProject = nil, nil
}

func (l *changeLog) record(change fold.Change) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.byProject == nil {
		return
	}
	c := l.byProject[change.Project]
	if c == nil {
		c = &changes{since: l.now(), jobs: map[proto.UID]bool{}, parents: map[proto.UID]bool{}}
		l.byProject[change.Project] = c
	}
	if !change.Job.IsZero() {
		c.jobs[change.Job] = true
	}
	switch change.Type {
	case proto.IssueClosed, proto.IssueReopened, proto.IssueDeleted, proto.IssueRestored,
		proto.IssueDeparted, proto.IssueArrived:
		c.all = c.all || len(c.parents) == maxChangedIssues
		if !c.all {
			c.parents[change.Subject] = true
		}
	case proto.MachineReported, proto.MachineConfigured,
		proto.FederationJoined, proto.FederationRevoked, proto.FederationLapsed:
		c.machines = true
	case proto.ProjectArchived, proto.ProjectRestored, proto.ProjectMerged,
		proto.FederationBound, proto.FederationDropped:
		c.all = true
	}
}

// take returns what has changed in a project, and starts a new list.
// A snapshot that is opened afterwards includes all of those changes.
func (l *changeLog) take(project proto.UID) changes {
	l.mu.Lock()
	defer l.mu.Unlock()
	taken := l.byProject[project]
	if taken == nil {
		return changes{since: l.now()}
	}
	delete(l.byProject, project)
	return *taken
}
