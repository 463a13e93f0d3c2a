package alert

import (
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

// This file keeps track of what has been committed, so that a pass reads no more than that.

// With runs and skips of one job on more machines than this between two passes, the whole job is read instead.
const maxNotedMachines = 10_000

// changes is what has been committed in a project since the last pass.
type changes struct {
	created, everything, quarantine bool
	jobs, issues, enrollments       map[proto.UID]bool
	// machines holds those on which each job has new runs or skips.
	machines map[proto.UID]map[proto.Machine]bool
}

func newChanges() *changes {
	return &changes{
		jobs:        map[proto.UID]bool{},
		issues:      map[proto.UID]bool{},
		enrollments: map[proto.UID]bool{},
		machines:    map[proto.UID]map[proto.Machine]bool{},
	}
}

// note reports whether a change may matter to an alert.
func (w *Watcher) note(change fold.Change) bool {
	var record func(*changes)
	switch change.Type {
	case proto.IssueCheckpointed:
		return false // a delivery, which makes nothing wrong
	case proto.ProjectCreated:
		record = func(c *changes) { c.created = true }
	case proto.ProjectArchived, proto.ProjectRestored, proto.ProjectMerged, proto.FederationBound,
		proto.FederationDropped:
		record = func(c *changes) { c.everything = true }
	case proto.FederationJoined, proto.FederationRevoked, proto.FederationLapsed:
		record = func(c *changes) { c.enrollments[change.Subject] = true }
	case proto.MachineReported, proto.MachineConfigured:
		record = func(*changes) {} // each pass compares the machines with those of the last
	case proto.FederationQuarantined, proto.FederationReleased:
		record = func(c *changes) { c.quarantine = true }
	case proto.IssueCreated, proto.IssueMetadataUpdated:
		if change.Native {
			return false // part of a delivery
		}
		// After a restore, a spoke can hand back the issue of an alert, or its record.
		record = func(c *changes) { c.issues[change.Subject] = true }
	case proto.IssueClosed, proto.IssueReopened, proto.IssueDeleted, proto.IssueRestored, proto.IssueDeparted,
		proto.IssueArrived, proto.IssueUpdated:
		record = func(c *changes) { c.issues[change.Subject] = true }
	default:
		if change.Job.IsZero() {
			return false
		}
		record = func(c *changes) { c.noteJob(change) }
	}
	return w.record(change.Project, record)
}

func (c *changes) noteJob(change fold.Change) {
	isEntry := change.Type == proto.RunObserved || change.Type == proto.OccurrenceSkipped
	if !isEntry || len(c.machines[change.Job]) == maxNotedMachines {
		c.jobs[change.Job] = true
		return
	}
	if c.machines[change.Job] == nil {
		c.machines[change.Job] = map[proto.Machine]bool{}
	}
	c.machines[change.Job][change.Machine] = true
}

// record reports whether the change is the first since the last pass.
func (w *Watcher) record(project proto.UID, change func(*changes)) (first bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	first = len(w.changes) == 0
	if w.changes[project] == nil {
		w.changes[project] = newChanges()
	}
	change(w.changes[project])
	return first
}

func (w *Watcher) takeChanges() map[proto.UID]*changes {
	w.mu.Lock()
	defer w.mu.Unlock()
	taken := w.changes
	w.changes = map[proto.UID]*changes{}
	return taken
}

// staleJobs holds the jobs that must be assessed again, and on which machines. The empty machine stands for all.
type staleJobs map[proto.UID][]proto.Machine

func (s staleJobs) add(job proto.UID, machines ...proto.Machine) {
	if len(machines) > 0 {
		s[job] = append(s[job], machines...)
	}
}

func (s staleJobs) addWhole(job proto.UID) { s.add(job, proto.Machine{}) }

// changedMachines returns the machines that have come, gone or changed. Records that have not are mostly shared.
func changedMachines(before, after *fold.Machines) (changed []proto.Machine) {
	for _, m := range after.All() {
		if before.Find(m.Machine) != m {
			changed = append(changed, m.Machine)
		}
	}
	for _, m := range before.All() {
		if after.Find(m.Machine) == nil {
			changed = append(changed, m.Machine)
		}
	}
	return changed
}
