package dispatch

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/katacron/katacron/cron"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/dispatch/ledger"
	"github.com/katacron/katacron/proto"
)

// Trigger asks runners to run a job, once for each distinct id.
func Trigger(tx *fold.Tx, at cron.Target, req *proto.TriggerRequest) (proto.SignalResponse, error) {
	job, err := getRunnable(tx.View, at)
	if err := cmp.Or(err, req.Target.Validate("target"), checkDeclared(&job, req.Env)); err != nil {
		return proto.SignalResponse{}, err
	}
	request := proto.Signal{
		JobUID:    at.UID,
		ID:        cmp.Or(req.ID, tx.NewUID().String()),
		Suspended: job.Definition.IsPausedAt(tx.Now()),
		Target:    req.Target,
	}
	if req.Env != nil && len(*req.Env) > 0 {
		request.Env = req.Env
	}
	known, replayed := tx.Signal(at.Project, request.Identify())
	if replayed && request.Env != nil && !maps.Equal(*request.Env, *cmp.Or(known.Env, new(proto.Variables))) {
		return proto.SignalResponse{}, proto.Errorf(proto.CodeCronConflict,
			"id: the trigger %.80q was given before, with other values for its variables", request.ID).
			WithHint("give another id, or none")
	}
	if !replayed {
		if err := checkSomeMachineMatches(tx.View, at.Project, &job, req.Target); err != nil {
			return proto.SignalResponse{}, err
		}
	}
	outlook := outlookOf(tx.View, at.Project, &job) + drainNote(tx.View, at.Project, &job, req.Target)
	if keys := unknownTags(tx.View, at.Project, req.Target); len(keys) > 0 && tx.Binding(at.Project).Owns() {
		outlook += " No machine has a tag named " + strings.Join(keys, " or ") + "."
	}
	out, err := signal(tx, at, request.TriggerType(), request)
	if out.Replayed {
		outlook = "was given at " + out.Signal.CreatedAt.Format(time.RFC3339) + ", and starts no second run."
	}
	out.Detail = "Trigger " + request.ID + " " + outlook
	return out, err
}

// getRunnable returns a job, unless it is deleted or no runner takes it.
func getRunnable(v *fold.View, at cron.Target) (proto.Job, error) {
	job, err := cron.Get[proto.JobDefinition](v, at.Project, at.UID)
	if err == nil && job.Deleted() {
		err = proto.Errorf(proto.CodeCronConflict, "job %s is deleted", at.UID).WithHint("restore it first")
	}
	return job, cmp.Or(err, CheckRunnable(&job.Definition))
}

// checkDeclared refuses a value for a variable that is not in the job's runner.env. It shows no value, since that may
// be a secret pasted by mistake.
func checkDeclared(job *proto.Job, env *proto.Variables) error {
	if env == nil {
		return nil
	}
	declared := job.Definition.Runner.Env
	for _, name := range slices.Sorted(maps.Keys(*env)) {
		if _, ok := declared[name]; ok {
			continue
		}
		err := proto.Errorf(proto.CodeValidation, "env: job %q declares no variable %.80q", job.Name, name)
		if _, isSecret := job.Definition.SecretRefs[name]; isSecret {
			return err.WithHint("that is one of its secrets, which a trigger cannot replace")
		}
		if len(declared) == 0 {
			return err.WithHint("it declares none; `job add --env` or runner.env gives each its usual value")
		}
		return err.WithHint("it declares %.500s", strings.Join(slices.Sorted(maps.Keys(declared)), ", "))
	}
	return nil
}

// checkSomeMachineMatches refuses a trigger that no machine would run: one whose target leaves none of the job's
// machines, and one of a job placed on each that is aimed at none, since it is not for machines that match later.
// A spoke knows only itself, and cannot tell.
func checkSomeMachineMatches(v *fold.View, project proto.UID, job *proto.Job, target proto.Target) error {
	own := job.Definition.Runner.Target
	if target == "" && (own == "" || job.Definition.Placement() != proto.PlaceEach) || !v.Binding(project).Owns() {
		return nil
	}
	if AimOf(v, project, job).includesSome(target) {
		return nil
	}
	err := proto.Errorf(proto.CodeValidation,
		"target: no machine that takes the job matches %.200q", cmp.Or(target, own))
	if target != "" && own != "" {
		return err.WithHint("a trigger can only narrow the job's own target, which is %.200q", own)
	}
	return err.WithHint("`kata machine list` shows their tags")
}

// MaxTriggersRead bounds the triggers that one decision looks at.
const MaxTriggersRead = 100

// SomePendingTriggers returns up to MaxTriggersRead of those of a job or, if that is zero, of the project.
func SomePendingTriggers(v *fold.View, project, job proto.UID) (pending []proto.Signal) {
	for trigger := range v.PendingTriggers(project, job) {
		pending = append(pending, trigger)
		if len(pending) == MaxTriggersRead {
			break
		}
	}
	return pending
}

// skipStrandedTriggers follows each grant of a job placed on one. It skips the waiting triggers whose targets no
// longer match any of the job's machines, since the job has gone on without them.
func skipStrandedTriggers(tx *fold.Tx, project proto.UID, job *proto.Job) error {
	for _, trigger := range SomePendingTriggers(tx.View, project, job.UID) {
		if trigger.Target == "" || handled(tx.View, project, job.UID, trigger.Due()) ||
			AimOf(tx.View, project, job).includesSome(trigger.Target) {
			continue
		}
		const detail = "none of the job's machines matches the trigger's target any more"
		if err := skipTrigger(tx, project, job, &trigger, detail); err != nil {
			return err
		}
	}
	return nil
}

// skipTriggersWithoutMachines comes before a machine joins. It skips the waiting triggers of the jobs placed on each
// that no machine takes, since the new one does not run what was triggered before it joined.
func skipTriggersWithoutMachines(tx *fold.Tx, project proto.UID) error {
	for _, trigger := range SomePendingTriggers(tx.View, project, proto.UID{}) {
		job, ok := fold.Definition[proto.JobDefinition](tx.View, project, trigger.JobUID)
		if !ok || job.Definition.Placement() != proto.PlaceEach ||
			AimOf(tx.View, project, &job).includesSome(trigger.Target) {
			continue
		}
		const detail = "no machine had the job, and one that joins later does not make up for it"
		if err := skipTrigger(tx, project, &job, &trigger, detail); err != nil {
			return err
		}
	}
	return nil
}

func skipTrigger(tx *fold.Tx, project proto.UID, job *proto.Job, trigger *proto.Signal, detail string) error {
	at, key := trigger.CreatedAt, trigger.Due().Key
	skip := proto.FireSkip{First: at, Last: at, Count: 1, Key: key, Reason: proto.Suspended, Detail: detail}
	_, err := cron.RecordSkip(tx, project, proto.SystemActor, skip.Of(job))
	return err
}

// drainNote names the machines that skip a trigger of a job placed on each, since they are draining.
func drainNote(v *fold.View, project proto.UID, job *proto.Job, target proto.Target) string {
	if job.Definition.IsPausedAt(v.Now()) || job.Definition.Placement() != proto.PlaceEach {
		return ""
	}
	const maxNamed = 5
	var names []string
	isWanted := target.Matcher()
	for _, m := range AimOf(v, project, job).Machines() {
		if isWanted(m.Tags) && m.Settings.IsDraining(v.Now()) {
			names = append(names, m.Name)
		}
	}
	if len(names) > maxNamed {
		names = append(names[:maxNamed], fmt.Sprintf("and %d more", len(names)-maxNamed))
	}
	if len(names) == 0 {
		return ""
	}
	return " It is skipped on the machines that are draining: " + strings.Join(names, ", ") + "."
}

// outlookOf says what becomes of a trigger that is given now.
func outlookOf(v *fold.View, project proto.UID, job *proto.Job) string {
	const waits = "waits for a runner that takes the job"
	switch d := &job.Definition; {
	case d.IsPausedAt(v.Now()):
		return "is ignored, since the job is paused. It does not run once the job is resumed either."
	case d.Runner.Target != "" && v.Binding(project).Owns() && len(AimOf(v, project, job).Machines()) == 0:
		return "waits until a machine matches " + string(d.Runner.Target) + ", which none does now."
	case d.Overlap == proto.OverlapAllow:
		return waits + "."
	case ledger.TriggersWait(d) && isBusy(v, project, job):
		return "waits its turn behind an earlier run or trigger, since the job forbids overlap."
	case ledger.TriggersWait(d):
		return waits + "."
	case isBusy(v, project, job):
		return "is consumed, and skipped, unless the call before it has ended when a runner takes it. " +
			"The triggers of a function that forbids overlap do not wait their turn."
	default:
		return waits + ". It is skipped if another call is in flight by then."
	}
}

// isBusy reports whether a job has a run in flight, or a trigger that is yet to run.
func isBusy(v *fold.View, project proto.UID, job *proto.Job) bool {
	for range ledgerOf(v).LocksOf(job.UID) {
		return true
	}
	for range v.PendingTriggers(project, job.UID) {
		return true
	}
	return slices.ContainsFunc(v.Statuses(project, job.UID), func(s fold.Status) bool { return s.IsRunning() })
}

// Cancel asks the runner of a run to end it.
func Cancel(tx *fold.Tx, at cron.Target) (proto.SignalResponse, error) {
	request := proto.Signal{RunUID: at.UID}
	_, asked := tx.Signal(at.Project, request.Identify())
	switch run, ok := tx.Run(at.Project, at.UID); {
	case !ok:
		return proto.SignalResponse{}, proto.Errorf(proto.CodeNotFound, "this project has no run %s", at.UID)
	case run.Status.Finished() && !asked:
		return proto.SignalResponse{}, proto.Errorf(proto.CodeCronConflict,
			"run %s has ended, as %s", at.UID, run.Status).
			WithData("current", run)
	case run.Machine() == proto.PingMachine():
		return proto.SignalResponse{}, proto.Errorf(proto.CodeCronConflict,
			"run %s was reported by a ping, and has no runner that could end it", at.UID).
			WithHint("end it where it runs; a ping to the job's URL with /fail records that")
	default:
		return signal(tx, at, proto.RunCancelRequested, request)
	}
}

func signal(tx *fold.Tx, at cron.Target, event proto.EventType, s proto.Signal) (proto.SignalResponse, error) {
	replayed, err := emitSignal(tx, at, event, &s)
	if replayed {
		return proto.SignalResponse{Signal: s, Replayed: true}, nil
	}
	return proto.SignalResponse{Signal: s, Events: tx.Receipts()}, err
}

// emitSignal completes a signal and emits it or, if it was given before, replaces it with that one.
func emitSignal(tx *fold.Tx, at cron.Target, event proto.EventType, s *proto.Signal) (replayed bool, err error) {
	s.UID, s.CreatedAt = s.Identify(), tx.Now()
	if known, ok := tx.Signal(at.Project, s.UID); ok {
		*s = known
		return true, nil
	}
	return false, tx.Emit(fold.Draft{Project: at.Project, Type: event, Actor: at.Actor, Payload: new(*s)})
}
