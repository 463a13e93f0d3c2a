package dispatch

import (
	"cmp"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

// This file holds what a project's owner does to its machines.

// FindMachine returns the machine that has a name, or that is ACTOR/LABEL.
func FindMachine(v *fold.View, project proto.UID, name string) (*fold.MachineRecord, error) {
	for m := range v.MachinesNamed(project, name) {
		return m, nil
	}
	actor, label, _ := strings.Cut(name, "/")
	m, ok := v.Machine(project, proto.Machine{Actor: actor, Label: label})
	if ok && label != "" && !m.Settings.Removed {
		return m, nil
	}
	return nil, proto.Errorf(proto.CodeNotFound, "this project has no machine named %.80q", name).
		WithHint("`kata machine list` on the hub lists them")
}

func configure(tx *fold.Tx, project proto.UID, actor string, settings proto.MachineSettings) error {
	settings.UID = settings.Machine.UID()
	if m, ok := tx.Machine(project, settings.Machine); ok && reflect.DeepEqual(m.Settings, settings) {
		return nil
	}
	if tx.Binding(project).Role == proto.RoleSpoke {
		return proto.Errorf(proto.CodeFederatedReadOnly, "only a project's hub can change its machines").
			WithHint("make this change on the hub")
	}
	return tx.Emit(fold.Draft{Project: project, Type: proto.MachineConfigured, Actor: actor, Payload: &settings})
}

// AdmitMachine follows each new report of a machine, on the project's owner. It brings back a machine that was
// removed and has started again, and keeps a machine from taking the name of another.
func AdmitMachine(tx *fold.Tx, project proto.UID, machine proto.Machine) error {
	m, ok := tx.Machine(project, machine)
	if !ok || tx.Binding(project).Role == proto.RoleSpoke {
		return nil
	}
	settings := m.Settings
	if settings.Removed {
		if m.Report.State != proto.RunnerUp || m.Report.StartUID == settings.RemovedStart {
			return nil
		}
		settings = proto.MachineSettings{Machine: m.Machine, JoinedAt: tx.Now()}
	} else if !m.SettingsEvent.IsZero() {
		return nil // it has had its name since before that event
	}
	for _, other := range slices.Collect(tx.MachinesNamed(project, m.Label)) {
		switch {
		case other.Machine == m.Machine:
		case isFormerSelf(other, m):
			settings = other.Settings
			settings.Machine = m.Machine
			err := RemoveMachine(tx, project, proto.SystemActor, other)
			return cmp.Or(err, configure(tx, project, proto.SystemActor, settings))
		default:
			settings.Name = m.QualifiedName()
		}
	}
	return configure(tx, project, proto.SystemActor, settings)
}

// isFormerSelf reports whether a machine is the same runner as another, started again as another user or author.
func isFormerSelf(other, m *fold.MachineRecord) bool {
	sameHost := other.ReportedBy == m.ReportedBy && other.Report.BesideDaemon && m.Report.BesideDaemon
	return sameHost && !other.Settings.Enrolled && other.Label == m.Label && other.Report.State != proto.RunnerUp
}

// EnrollMachine records a machine that has joined with a machine code, and the tags that the code gives.
// Its name is also its actor and its label, and must be free.
func EnrollMachine(tx *fold.Tx, project proto.UID, name string, tags proto.Tags) error {
	if err := skipTriggersWithoutMachines(tx, project); err != nil {
		return err
	}
	settings := proto.MachineSettings{
		Machine:  proto.Machine{Actor: name, Label: name},
		Enrolled: true,
		Tags:     tags,
		JoinedAt: tx.Now(),
	}
	return configure(tx, project, proto.SystemActor, settings)
}

// TagMachine sets and removes the hub's tags of a machine.
func TagMachine(tx *fold.Tx, project proto.UID, actor string, m *fold.MachineRecord, req *proto.TagRequest) error {
	settings := m.Settings
	tags := proto.Tags{}
	maps.Copy(tags, settings.Tags)
	maps.Copy(tags, req.Set)
	hidden := slices.DeleteFunc(slices.Clone(settings.HiddenTags), func(key string) bool { return req.Set[key] != "" })
	for _, key := range slices.Compact(slices.Sorted(slices.Values(req.Remove))) {
		switch {
		case tags[key] != "":
			delete(tags, key)
		case m.Tags[key] != "":
			hidden = append(hidden, key)
		}
	}
	if maps.Equal(tags, settings.Tags) && slices.Equal(hidden, settings.HiddenTags) {
		return nil
	}
	settings.Tags, settings.HiddenTags = tags, hidden
	own := m.Report.Tags
	settings.TagHistory = settings.TagHistory.With(m.Settings.Over(own), settings.Over(own), tx.Now())
	return configure(tx, project, actor, settings)
}

// DrainMachine keeps a machine from starting runs: for a time or, if that is zero, until it is resumed.
func DrainMachine(tx *fold.Tx, project proto.UID, actor string, m *fold.MachineRecord, length time.Duration) error {
	settings := m.Settings
	if !settings.IsDraining(tx.Now()) {
		settings.DrainedAt = tx.Now()
	}
	settings.ResumesAt = time.Time{}
	if length > 0 {
		settings.ResumesAt = tx.Now().Add(length)
	}
	return configure(tx, project, actor, settings)
}

// ResumeMachine ends a drain, if there is one.
func ResumeMachine(tx *fold.Tx, project proto.UID, actor string, m *fold.MachineRecord) error {
	settings := m.Settings
	if settings.IsDraining(tx.Now()) {
		// With DrainedAt zero, a machine whose clock is behind need not wait for ResumesAt.
		settings.DrainedAt, settings.ResumesAt = time.Time{}, tx.Now()
	}
	return configure(tx, project, actor, settings)
}

// RemoveMachine takes a machine off the list, and frees its locks. A runner that is still there is given no job
// until it is started again. The caller must revoke an enrolled machine too.
func RemoveMachine(tx *fold.Tx, project proto.UID, actor string, m *fold.MachineRecord) error {
	settings := proto.MachineSettings{Machine: m.Machine, Name: m.Settings.Name, Removed: true}
	settings.RemovedStart = m.Report.StartUID
	if err := configure(tx, project, actor, settings); err != nil {
		return err
	}
	freeLocks(tx, project, func(holder proto.Machine) bool { return holder == m.Machine })
	return nil
}

// RemoveMachinesOf removes the machines of spokes that have been revoked. They come back if their spokes do.
func RemoveMachinesOf(tx *fold.Tx, project proto.UID, actor string, revoked []string) error {
	if tx.CheckNotReplaced(project) != nil {
		return nil //nolint:nilerr // a project that takes no writes must not stop a revocation
	}
	for _, spoke := range revoked {
		for _, m := range slices.Collect(tx.MachinesOf(project, spoke)) {
			if m.ReportedBy == tx.Instance() {
				continue // it only shares the spoke's actor
			}
			settings := proto.MachineSettings{Machine: m.Machine, Name: m.Settings.Name, Removed: true}
			if err := configure(tx, project, actor, settings); err != nil {
				return err
			}
		}
	}
	return nil
}
