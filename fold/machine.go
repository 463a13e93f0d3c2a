package fold

import (
	"crypto/sha256"
	"crypto/subtle"
	"iter"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/katacron/katacron/proto"
)

// machineRow holds the latest event of each of the two kinds that make a machine's record.
type machineRow struct {
	Machine  proto.Machine                   `json:"machine"`
	Report   register[machineReport]         `json:"report"`
	Settings register[proto.MachineSettings] `json:"settings"`
}

type machineReport struct {
	proto.MachineReport
	Origin proto.UID `json:"origin"`
	At     time.Time `json:"at"`
}

// MachineRecord is what a project knows of a machine. It may be shared, and must not be changed.
type MachineRecord struct {
	proto.Machine
	Name string
	// Tags are those that jobs are aimed by.
	Tags proto.Tags
	// Report is zero for a machine that has joined, and has yet to start a runner.
	Report proto.MachineReport
	// ReportedBy is the daemon that its runner talks to, and ReportedAt when that last recorded a change.
	ReportedBy proto.UID
	ReportedAt time.Time
	Settings   proto.MachineSettings
	// SettingsEvent is zero if the owner has set nothing.
	SettingsEvent proto.UID
}

func (r *machineRow) name() string {
	if name := r.Settings.Value.Name; name != "" {
		return name
	}
	return r.Machine.Label
}

func (r *machineRow) record() *MachineRecord {
	report, settings := r.Report.Value, r.Settings.Value
	settings.UID, settings.Machine = r.Machine.UID(), r.Machine
	tags := settings.Over(report.Tags)
	tags[proto.TagName] = r.name()
	if report.OS != "" {
		tags[proto.TagOS], tags[proto.TagArch] = report.OS, report.Arch
	}
	return &MachineRecord{
		Machine:       r.Machine,
		Name:          r.name(),
		Tags:          tags,
		Report:        report.MachineReport,
		ReportedBy:    report.Origin,
		ReportedAt:    report.At,
		Settings:      settings,
		SettingsEvent: r.Settings.Stamp.event(),
	}
}

func machineNameKey(name string) []byte { return textKey(strings.ToLower(name)) }

func (r *machineRow) indexKeys(project proto.UID) [][]byte {
	if r == nil || r.Settings.Value.Removed {
		return nil
	}
	uid := r.Machine.UID()
	return [][]byte{
		byMachineName.key(project, machineNameKey(r.name()), uid[:]),
		byMachineActor.key(project, textKey(r.Machine.Actor), uid[:]),
	}
}

// applyMachine folds either kind of event. A project that is merged or adopted does not bring its machines along,
// since their runners report to the other project by themselves.
func (t *Tx) applyMachine(e *decodedEvent) {
	if e.ProjectUID != e.project {
		return
	}
	uid := subject(e.Content, e.payload)
	row, _ := machinesTable.Get(t.tx, pair(e.project, uid))
	switch p := e.payload.(type) {
	case *proto.MachineReport:
		report := machineReport{*p, e.Origin, clampToArrival(e.CreatedAt, e.received)}
		report.ChangedAt = clampToArrival(p.ChangedAt, e.received)
		row.Machine = proto.Machine{Actor: e.Actor, Label: p.Label}
		row.Report.set(report, stampOf(e.Content))
	case *proto.MachineSettings:
		row.Machine = p.Machine
		row.Settings.set(*p, stampOf(e.Content))
	}
	t.replaceMachineRow(e.project, uid, &row)
}

// replaceMachineRow stores a row or, given nil, removes one. It keeps the project's sum of its machines, which is the
// exclusive or of their rows' hashes, and so does not depend on the order of the changes.
func (t *Tx) replaceMachineRow(project, uid proto.UID, row *machineRow) {
	var sum proto.Hash
	copy(sum[:], t.tx.Get(machineSumsTable, project[:]))
	toggle := func(data []byte) {
		hash := sha256.Sum256(data)
		subtle.XORBytes(sum[:], sum[:], hash[:])
	}
	key := pair(project, uid)
	var old *machineRow
	if data := t.tx.Get(machinesTable.Table, key); data != nil {
		old = new(machinesTable.Decode(t.tx, data))
		toggle(data)
		t.tx.Delete(machinesTable.Table, key)
	}
	if row != nil {
		data := t.encode(row)
		toggle(data)
		t.tx.Put(machinesTable.Table, key, data)
	}
	t.reindex(indexTable, old.indexKeys(project), row.indexKeys(project))
	if sum == (proto.Hash{}) {
		t.tx.Delete(machineSumsTable, project[:])
	} else {
		t.tx.Put(machineSumsTable, project[:], sum[:])
	}
}

func (t *Tx) removeMachineRows(project proto.UID) {
	for _, uid := range slices.Collect(uids(t.tx.Ascend(machinesTable.Table, project[:], nil))) {
		t.replaceMachineRow(project, uid, nil)
	}
}

// ReportedMachine returns the machine of an event that is a runner's report.
func (e *Sealed) ReportedMachine() (proto.Machine, bool) {
	report, ok := e.payload.(*proto.MachineReport)
	if !ok {
		return proto.Machine{}, false
	}
	return proto.Machine{Actor: e.Actor, Label: report.Label}, true
}

// machineStamp returns the highest stamp of a machine's events of one kind.
func (v *View) machineStamp(project, uid proto.UID, payload proto.Payload) stamp {
	row, _ := machinesTable.Get(v.tx, pair(project, uid))
	if _, isReport := payload.(*proto.MachineReport); isReport {
		return row.Report.Stamp
	}
	return row.Settings.Stamp
}

func (v *View) machineByUID(project, uid proto.UID) (*MachineRecord, bool) {
	row, ok := machinesTable.Get(v.tx, pair(project, uid))
	if !ok {
		return nil, false
	}
	return row.record(), true
}

// Machine returns the record of the machine that writes under an actor and a label, even if it was removed.
// All that an enrolled machine writes is its own, whatever the label.
func (v *View) Machine(project proto.UID, machine proto.Machine) (*MachineRecord, bool) {
	m, ok := v.machineByUID(project, proto.Machine{Actor: machine.Actor, Label: machine.Actor}.UID())
	if machine.Label == machine.Actor || ok && m.Settings.Enrolled && !m.Settings.Removed {
		return m, ok
	}
	return v.machineByUID(project, machine.UID())
}

func (v *View) machinesAt(project proto.UID, prefix []byte) iter.Seq[*MachineRecord] {
	return each(uids(v.tx.Ascend(indexTable, prefix, nil)), func(uid proto.UID) (*MachineRecord, bool) {
		return v.machineByUID(project, uid)
	})
}

// MachinesNamed yields the machines that have a name, in any letter case. The project's owner lets only one have it.
func (v *View) MachinesNamed(project proto.UID, name string) iter.Seq[*MachineRecord] {
	return v.machinesAt(project, byMachineName.key(project, machineNameKey(name)))
}

// MachinesOf yields the machines that write as an actor.
func (v *View) MachinesOf(project proto.UID, actor string) iter.Seq[*MachineRecord] {
	return v.machinesAt(project, byMachineActor.key(project, textKey(actor)))
}

// ProjectsWithMachines yields the projects that have ever had one.
func (v *View) ProjectsWithMachines() iter.Seq[proto.UID] {
	return uids(v.tx.Ascend(machineSumsTable, nil, nil))
}

// RunningOn yields a machine's runs of jobs that have not ended, oldest first.
func (v *View) RunningOn(project proto.UID, machine proto.Machine) iter.Seq[proto.UID] {
	return uids(v.tx.Ascend(indexTable, byRunningOn.key(project, machineKey(machine)), nil))
}

func (item *historyItem) runningKey() []byte {
	return byRunningOn.key(item.project, machineKey(item.machine), item.entry.UID[:])
}

// Machines is a project's machines at one moment, without those that were removed. It is shared between views.
type Machines struct {
	sum   string
	all   []*MachineRecord
	byID  map[proto.Machine]*MachineRecord
	byRow map[string]*MachineRecord

	mu       sync.Mutex
	matching map[proto.Target][]*MachineRecord
}

// Machines returns a project's machines. That costs one lookup, unless one has changed since the last call.
func (v *View) Machines(project proto.UID) *Machines {
	sum := v.tx.Get(machineSumsTable, project[:])
	last := &Machines{}
	if cached, ok := v.store.machines.Load(project); ok {
		last = cached.(*Machines)
	}
	if last.sum == string(sum) {
		return last
	}

	next := &Machines{sum: string(sum), byID: map[proto.Machine]*MachineRecord{}, byRow: map[string]*MachineRecord{}}
	for uid := range uids(v.tx.Ascend(indexTable, byMachineName.key(project), nil)) {
		data := v.tx.Get(machinesTable.Table, pair(project, uid))
		m := last.byRow[string(data)]
		if m == nil {
			m = new(machinesTable.Decode(v.tx, data)).record()
		}
		next.all, next.byID[m.Machine], next.byRow[string(data)] = append(next.all, m), m, m
	}
	slices.SortFunc(next.all, func(a, b *MachineRecord) int { return strings.Compare(a.Name, b.Name) })
	v.store.machines.Store(project, next)
	return next
}

// All returns the machines, by name.
func (s *Machines) All() []*MachineRecord { return s.all }

// Find returns the record with exactly this actor and label, or nil.
func (s *Machines) Find(machine proto.Machine) *MachineRecord { return s.byID[machine] }

// Matching returns the machines that a target matches, by name.
func (s *Machines) Matching(target proto.Target) []*MachineRecord {
	const maxRemembered = 1000
	if target == "" || len(s.all) == 0 {
		return s.all
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	found, ok := s.matching[target]
	if ok {
		return found
	}
	matches := target.Matcher()
	for _, m := range s.all {
		if matches(m.Tags) {
			found = append(found, m)
		}
	}
	if s.matching == nil || len(s.matching) == maxRemembered {
		s.matching = map[proto.Target][]*MachineRecord{}
	}
	s.matching[target] = found
	return found
}
