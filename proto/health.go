package proto

import "time"

// HealthState is one word for how a job is doing.
type HealthState string

// The states of a job, and of a job on one machine.
const (
	HealthOK      HealthState = "ok"
	HealthNew     HealthState = "new"     // no run has ended yet, and none is overdue
	HealthPaused  HealthState = "paused"  // it is switched off
	HealthLate    HealthState = "late"    // an occurrence is overdue
	HealthFailing HealthState = "failing" // too many runs in a row have failed
	HealthStuck   HealthState = "stuck"   // a run is going on past the job's timeout
	HealthBlocked HealthState = "blocked" // it cannot start until someone mends the cause
	HealthOffline HealthState = "offline" // it looks late or stuck, but its spoke is offline and may have unsent runs
)

// HealthStates lists every state, from the one that most needs attention.
func HealthStates() []HealthState {
	return []HealthState{
		HealthFailing, HealthStuck, HealthBlocked, HealthLate, HealthOffline, HealthOK, HealthNew, HealthPaused,
	}
}

// Troubled reports whether the state needs attention.
func (s HealthState) Troubled() bool { return s != HealthOK && s != HealthNew && s != HealthPaused }

// Condition is how a job is doing, on one machine or on all.
type Condition struct {
	State HealthState `json:"state" enum:"ok,new,paused,late,failing,stuck,blocked,offline"`
	// Detail says the same in a sentence, for people.
	Detail string `json:"detail"`
	// LastOutcome is that of the latest run to have ended, which LastRunUID names.
	LastOutcome         FireOutcome `json:"last_outcome,omitzero"`
	LastRunUID          UID         `json:"last_run_uid,omitzero"`
	LastSuccessAt       time.Time   `json:"last_success_at,omitzero"`
	ConsecutiveFailures int64       `json:"consecutive_failures"`
}

// Health is how a job is doing.
type Health struct {
	Condition
	// NextAt is the next occurrence that is expected to run.
	NextAt time.Time `json:"next_at,omitzero"`
	// Machines starts with those in trouble. In a list of jobs it holds only the first few of MachineCount.
	Machines     []MachineHealth `json:"machines"`
	MachineCount int             `json:"machine_count"`
	// NoMachine says that no machine can run the job now, whether a run is overdue yet or not. Detail says why.
	NoMachine bool `json:"no_machine,omitzero"`
}

// MachineHealth is how a job is doing on one machine.
type MachineHealth struct {
	Name string `json:"name"`
	Machine
	Condition
	// Retired says that nothing is expected of the machine until it reports again.
	Retired bool `json:"retired,omitzero"`
}
