package federation

import (
	"cmp"
	"time"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/dispatch"
	"github.com/katacron/katacron/proto"
)

// This file is the hub's side of a join with a machine code.

// machineWish is what a join with a machine code adds to a request.
type machineWish struct {
	Name string `json:"name"`
	// AnyName lets the hub change the name until it is valid and free.
	AnyName bool `json:"any_name,omitzero"`
	// DryRun only asks whether the code is open.
	DryRun bool `json:"dry_run,omitzero"`
	// Former is the enrollment that the daemon has had in the project, if any.
	Former proto.UID `json:"former_enrollment_uid,omitzero"`
}

// enrollMachine returns the enrollment of a daemon that has proved that it holds a machine code. A daemon that is a
// machine already keeps its enrollment, so that a join can be repeated, and copies of a home do not revoke each other.
func (h *hub) enrollMachine(
	tx *fold.Tx, code *proto.Enrollment, key proto.PublicKey, req *request,
) (e proto.Enrollment, err error) {
	project, wish := code.ProjectUID, req.Machine
	if wish == nil {
		return e, proto.Errorf(proto.CodeValidation, "this is a machine code, which this version of kata cannot use").
			WithHint("upgrade kata here; or get a code from `kata federation invite` on the hub")
	}
	if wish.DryRun {
		return e, cmp.Or(checkCodeIsOpen(code, tx.Now()), tx.CheckUpToDate(project))
	}
	for live := range tx.SpokesWithInstance(project, req.Instance) {
		if live.SpokeKey != key {
			return e, proto.Errorf(proto.CodeConflict,
				"instance %s is enrolled as %s with another key", req.Instance, live.Name).
				WithHint("if this is that machine, run `kata machine remove %s` on the hub, and join again", live.Name)
		}
		e = live
	}
	isMachine := !e.CodeUID.IsZero()
	keepsName := isMachine && (wish.AnyName || wish.Name == e.Name)
	if keepsName && e.CodeUID == code.UID {
		return e, nil
	}
	// A hub that is recovering may yet learn that the code was revoked.
	if err := cmp.Or(checkCodeIsOpen(code, tx.Now()), tx.CheckUpToDate(project)); err != nil {
		return e, err
	}
	if !keepsName {
		if e.UID.IsZero() {
			err = checkNotRemoved(tx.View, code, key, wish)
		}
		name, nameErr := h.namesFor(tx.View, project, &e).choose(wish)
		if err := cmp.Or(err, nameErr); err != nil {
			return e, err
		}
		e = proto.Enrollment{
			UID: tx.NewUID(), ProjectUID: project, Terms: machineTerms(name),
			SpokeInstance: req.Instance, SpokeKey: key, JoinedAt: tx.Now(),
		}
	}
	e.Hub, e.CodeUID, e.EphemeralSeconds = code.Hub, code.UID, code.EphemeralSeconds
	if err := enroll(tx, &e); err != nil {
		return e, err
	}
	if err := updateCode(tx, *code, func(terms *proto.MachineCodeTerms) { terms.Used++ }); err != nil {
		return e, err
	}
	if m, ok := tx.Machine(project, proto.Machine{Actor: e.Name, Label: e.Name}); ok && keepsName {
		// It stays drained if it was, and keeps the tags that the code does not set.
		return e, dispatch.TagMachine(tx, project, proto.SystemActor, m, &proto.TagRequest{Set: code.Code.Tags})
	}
	return e, dispatch.EnrollMachine(tx, project, e.Name, code.Code.Tags)
}

// checkNotRemoved refuses a daemon whose last enrollment an operator has ended since the code was made. Whoever holds
// the code can join with another key, so this stops a service that would come back by itself, and no more.
func checkNotRemoved(v *fold.View, code *proto.Enrollment, key proto.PublicKey, wish *machineWish) error {
	var last proto.Enrollment
	consider := func(e proto.Enrollment) {
		if e.ProjectUID == code.ProjectUID && e.SpokeKey == key && e.UID.Compare(last.UID) > 0 {
			last = e
		}
	}
	former, known := v.Enrollment(wish.Former)
	if !known && isRevokedUnknown(v, wish.Former) {
		// It both joined and was removed between the backup and the restore.
		former = proto.Enrollment{UID: wish.Former, ProjectUID: code.ProjectUID, SpokeKey: key}
		former.RevokedAt = v.Restore(code.ProjectUID).RestoredAt
	}
	consider(former)
	for e := range v.EnrollmentsOf(code.ProjectUID, cleanName(wish.Name)) {
		consider(e)
	}
	if !last.Revoked() || last.Lapsed || code.UID.Time().After(last.RevokedAt) {
		return nil
	}
	return proto.Errorf(proto.CodeForbidden,
		"this machine was removed from the hub, and cannot return with a code made before %s",
		last.RevokedAt.Format(time.RFC3339)).
		WithHint("to let it back in, run `kata machine invite` on the hub for a new code")
}
