package federation

import (
	"cmp"
	"context"
	"crypto/rand"
	"time"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

// A machine code is recorded as an invite that no spoke ever takes up. So it is backed up, revoked, and revoked again
// after a restore, as any enrollment is.

// InviteMachines makes this node the project's hub, and returns a code that machines can join with.
func (n *Node) InviteMachines(
	ctx context.Context, c Command, req proto.MachineInviteRequest,
) (invite proto.MachineInvite, err error) {
	record := func(tx *fold.Tx, actor string, code *joinCode) error {
		code.ForMachines, code.Terms = true, machineTerms("code-"+code.Enrollment.String())
		e := code.enrollment()
		e.Code = &proto.MachineCodeTerms{Tags: req.Tags, Uses: req.Uses}
		e.EphemeralSeconds = req.EphemeralSeconds
		if req.ExpiresInSeconds > 0 {
			e.ExpiresAt = tx.Now().Add(time.Duration(req.ExpiresInSeconds) * time.Second)
		}
		invite.MachineCode = describeMachineCode(&e, tx.Now())
		if invite.Code, err = code.encode(); err != nil {
			return err
		}
		return recordInvite(tx, actor, &e)
	}
	warning, err := n.inviteWith(ctx, c, req.Validate(),
		func(tx *fold.Tx, project proto.Project, actor string, address proto.HubAddress) error {
			return record(tx, actor, newCode(tx, project, address))
		})
	invite.Warning = warning
	return invite, err
}

func machineTerms(name string) proto.Terms {
	return proto.Terms{Name: name, Actor: name, Grant: proto.GrantEvidence, Runs: proto.RunsOwn}
}

func machineCodeState(code *proto.Enrollment, now time.Time) proto.MachineCodeState {
	switch {
	case code.Revoked():
		return proto.MachineCodeRevoked
	case code.Code.Uses > 0 && code.Code.Used >= code.Code.Uses:
		return proto.MachineCodeSpent
	case !code.ExpiresAt.IsZero() && !now.Before(code.ExpiresAt):
		return proto.MachineCodeExpired
	case code.Code.Voided:
		return proto.MachineCodeVoided
	default:
		return proto.MachineCodeOpen
	}
}

func checkCodeIsOpen(code *proto.Enrollment, now time.Time) error {
	var why string
	switch machineCodeState(code, now) {
	case proto.MachineCodeOpen:
		return nil
	case proto.MachineCodeRevoked:
		why = "it was revoked at " + code.RevokedAt.Format(time.RFC3339)
	case proto.MachineCodeSpent:
		why = "it is spent, since as many machines have joined as its --uses allows"
	case proto.MachineCodeExpired:
		why = "it expired at " + code.ExpiresAt.Format(time.RFC3339)
	case proto.MachineCodeVoided:
		why = "it was voided, since the hub was restored and cannot tell how many of its uses are left"
	}
	return proto.Errorf(proto.CodeForbidden, "the hub refused the machine code: %s", why).
		WithHint("run `kata machine invite` on the hub for a new one")
}

func describeMachineCode(code *proto.Enrollment, now time.Time) proto.MachineCode {
	return proto.MachineCode{
		ID:               code.UID,
		State:            machineCodeState(code, now),
		Tags:             code.Code.Tags,
		Uses:             code.Code.Uses,
		Used:             code.Code.Used,
		CreatedAt:        code.UID.Time(),
		ExpiresAt:        code.ExpiresAt,
		EphemeralSeconds: code.EphemeralSeconds,
		Address:          code.Hub.URL,
	}
}

// ListMachineCodes describes a project's machine codes.
func ListMachineCodes(v *fold.View, project proto.UID) (list proto.MachineCodeList) {
	for e := range v.Enrollments() {
		if e.ProjectUID == project && e.IsMachineCode() {
			list.Codes = append(list.Codes, describeMachineCode(&e, v.Now()))
		}
	}
	return list
}

// OpenMachineCodes returns the codes with which machines can join now.
func OpenMachineCodes(v *fold.View, project proto.UID) (open []proto.MachineCode) {
	for e := range v.UnusedEnrollments(project) {
		if !e.IsMachineCode() {
			continue
		}
		if code := describeMachineCode(&e, v.Now()); code.State == proto.MachineCodeOpen {
			open = append(open, code)
		}
	}
	return open
}

// RevokeMachineCode lets no more machines join with a code.
func (n *Node) RevokeMachineCode(ctx context.Context, c Command, id proto.UID) (out proto.MachineCode, err error) {
	err = n.opts.Store.Update(ctx, func(tx *fold.Tx) error {
		actor, err := c.Authorize(tx.View)
		if err := cmp.Or(err, tx.CheckNotReplaced(c.Project)); err != nil {
			return err
		}
		code, ok := tx.Enrollment(id)
		if !ok || code.ProjectUID != c.Project || !code.IsMachineCode() {
			return proto.Errorf(proto.CodeNotFound, "this project has no machine code %s", id).
				WithHint("`kata machine codes` on the hub lists them")
		}
		if !code.Revoked() {
			if err := revokeAll(tx, actor, []proto.Enrollment{code}); err != nil {
				return err
			}
			code, _ = tx.Enrollment(id)
		}
		out = describeMachineCode(&code, tx.Now())
		return nil
	})
	return out, err
}

// updateCode records a change to a code's terms. Those that were read are shared, so it changes a copy.
func updateCode(tx *fold.Tx, code proto.Enrollment, change func(*proto.MachineCodeTerms)) error {
	code.Code = new(*code.Code)
	change(code.Code)
	return tx.Emit(fold.Draft{Type: proto.FederationInvited, Actor: proto.SystemActor, Payload: &code})
}

func newCode(tx *fold.Tx, project proto.Project, address proto.HubAddress) *joinCode {
	code := &joinCode{Hub: address, Enrollment: tx.NewUID(), Project: project.UID, ProjectName: project.Name}
	rand.Read(code.Seed[:])
	return code
}
