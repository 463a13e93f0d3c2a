package dispatch

import (
	"cmp"
	"context"
	"maps"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/agenda"
	"github.com/katacron/katacron/proto"
)

// A runner checks in with its own daemon every five seconds. That daemon records an event when the runner has
// changed, stopped or fallen silent, so a hub learns all this as it learns of runs, and needs no heartbeat.

const (
	// This leaves room for two lost check-ins.
	runnerSilence = 16 * time.Second
	findLostEvery = 2 * time.Second
)

// Runners knows when each of a daemon's own runners last checked in.
type Runners struct {
	store   *fold.Store
	started time.Time

	mu    sync.Mutex
	heard map[runnerKey]checkIn
}

type runnerKey struct {
	project proto.UID
	machine proto.Machine
}

type checkIn struct {
	start proto.UID
	// at is on the monotonic clock, and shownAt on the store's.
	at, shownAt time.Time
}

// NewRunners returns the Runners of a daemon that has just started.
func NewRunners(store *fold.Store) *Runners {
	return &Runners{store: store, started: time.Now(), heard: map[runnerKey]checkIn{}}
}

func (r *Runners) lastCheckIn(project proto.UID, machine proto.Machine) checkIn {
	if r == nil {
		return checkIn{}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.heard[runnerKey{project, machine}]
}

// CheckIn is one runner's, as its daemon has received it.
type CheckIn struct {
	Project proto.UID
	Actor   string
	Runner  proto.RunnerInfo
	// BesideDaemon is as in a proto.MachineReport.
	BesideDaemon bool
}

func (c *CheckIn) machine() proto.Machine {
	return proto.Machine{Actor: c.Actor, Label: c.Runner.Label}
}

// Hear takes in a check-in. If it has news, the caller must go on to call Record.
func (r *Runners) Hear(v *fold.View, c *CheckIn) (out proto.CheckInResponse, hasNews bool) {
	report := r.newsIn(v, c)
	if report == nil {
		r.note(v, c)
	}
	return responseTo(v, c), report != nil
}

// Record is Hear in a command, and records the news.
func (r *Runners) Record(tx *fold.Tx, c *CheckIn) (proto.CheckInResponse, error) {
	if report := r.newsIn(tx.View, c); report != nil {
		if err := emitReport(tx, c.Project, c.Actor, report); err != nil {
			return proto.CheckInResponse{}, err
		}
	}
	r.note(tx.View, c)
	return responseTo(tx.View, c), nil
}

func responseTo(v *fold.View, c *CheckIn) proto.CheckInResponse {
	if m, ok := v.Machine(c.Project, c.machine()); ok {
		return proto.CheckInResponse{Name: m.Name}
	}
	return proto.CheckInResponse{Name: c.Runner.Label}
}

func (r *Runners) note(v *fold.View, c *CheckIn) {
	if m, ok := v.Machine(c.Project, c.machine()); ok && m.Report.StartUID == c.Runner.StartUID {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.heard[runnerKey{c.Project, m.Machine}] = checkIn{c.Runner.StartUID, time.Now(), v.Now()}
	}
}

// newsIn returns the report that a check-in calls for, or nil.
func (r *Runners) newsIn(v *fold.View, c *CheckIn) *proto.MachineReport {
	next := &proto.MachineReport{
		UID: c.machine().UID(), RunnerInfo: c.Runner, ChangedAt: v.Now(), BesideDaemon: c.BesideDaemon,
	}
	m, known := v.Machine(c.Project, c.machine())
	if !known || m.Machine != c.machine() {
		return next
	}
	old := m.Report
	if r.isSuperseded(c, &old) {
		return nil
	}
	sameJobs := maps.Equal(old.Tags, next.Tags) && slices.Equal(old.Jobs, next.Jobs) &&
		slices.Equal(old.Agents, next.Agents)
	if sameJobs && !old.UID.IsZero() {
		next.Tags, next.Jobs, next.Agents = old.Tags, old.Jobs, old.Agents // an empty one may be nil or not
		if !m.Settings.Removed || old.AfterRemoval == m.SettingsEvent {
			next.ChangedAt = old.ChangedAt
		}
	}
	next.AfterRemoval, next.TagHistory = old.AfterRemoval, old.TagHistory
	if !old.UID.IsZero() && !maps.Equal(old.Tags, next.Tags) {
		next.TagHistory = old.TagHistory.With(m.Settings.Over(old.Tags), m.Settings.Over(next.Tags), v.Now())
	}
	if m.Settings.Removed {
		next.AfterRemoval = m.SettingsEvent
	}
	if reflect.DeepEqual(*next, old) {
		return nil
	}
	return next
}

// isSuperseded reports whether a check-in is from an earlier runner of the machine than the one on record: one that
// is stopping, or a second with the same name. The two must not take turns to overwrite each other.
func (r *Runners) isSuperseded(c *CheckIn, old *proto.MachineReport) bool {
	last := r.lastCheckIn(c.Project, c.machine())
	if c.Runner.StartUID == old.StartUID {
		// A check-in may be overtaken by the runner's last.
		return old.State == proto.RunnerStopped
	}
	isAlive := old.State == proto.RunnerUp && last.start == old.StartUID && time.Since(last.at) < runnerSilence
	return c.Runner.State != proto.RunnerUp || isAlive && c.Runner.StartUID.Compare(old.StartUID) < 0
}

func emitReport(tx *fold.Tx, project proto.UID, actor string, report *proto.MachineReport) error {
	draft := fold.Draft{Project: project, Type: proto.MachineReported, Actor: actor, Payload: report}
	if err := tx.Emit(draft); err != nil {
		return err
	}
	return AdmitMachine(tx, project, proto.Machine{Actor: actor, Label: report.Label})
}

// lostRunner is a runner that is on record as up, and has fallen silent.
type lostRunner struct {
	project proto.UID
	*fold.MachineRecord
}

func (f Fleet) lostRunners(v *fold.View) (lost []lostRunner) {
	for project := range v.ProjectsWithMachines() {
		if v.CheckUpToDate(project) != nil {
			continue
		}
		for _, m := range v.Machines(project).All() {
			if m.Report.State != proto.RunnerUp || !f.talksToThisDaemon(v, project, m) {
				continue
			}
			if time.Since(cmp.Or(f.Runners.lastCheckIn(project, m.Machine).at, f.Runners.started)) >= runnerSilence {
				lost = append(lost, lostRunner{project, m})
			}
		}
	}
	return lost
}

// LostRunners returns the chore that records the daemon's own runners which have fallen silent.
func (f Fleet) LostRunners() agenda.Chore {
	store := f.Runners.store
	return agenda.Chore{Name: "runners", Run: func(ctx context.Context) (time.Duration, error) {
		var found bool
		err := store.View(func(v *fold.View) error { found = len(f.lostRunners(v)) > 0; return nil })
		if !found {
			return findLostEvery, err
		}
		return findLostEvery, store.Update(ctx, func(tx *fold.Tx) error {
			for _, m := range f.lostRunners(tx.View) {
				report := m.Report
				report.State = proto.RunnerLost
				// A spoke whose terms have changed can no longer write for the machine, and its hub has removed it.
				_ = emitReport(tx, m.project, m.Actor, &report)
			}
			return nil
		})
	}}
}
