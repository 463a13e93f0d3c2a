package console

import (
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/daemon/auth"
	"github.com/katacron/katacron/proto"
)

var (
	readProject  = auth.Need{Role: proto.RoleRead, Reach: auth.Project}
	writeProject = auth.Need{Role: proto.RoleWrite, Reach: auth.Project}
	readDaemon   = auth.Need{Role: proto.RoleRead, Reach: auth.Daemon}
	adminDaemon  = auth.Need{Role: proto.RoleAdmin, Reach: auth.Daemon}
)

// abilities says which buttons can work, for the session's token, in this project and on this daemon. It decides only
// what is offered. The API checks each request itself.
type abilities struct {
	ReadOutput bool
	// OperateJobs is to trigger, pause, resume and cancel.
	OperateJobs, EditJobs bool
	Clear, EditIssues     bool
	// These are for what only the daemon that owns a project does: OperateHub to silence, drain, backfill and release,
	// WriteHub to tag, and AdminHub to remove, and Invite to make a code for machines.
	OperateHub, WriteHub, AdminHub, Invite bool
	// Admin is to retry and discard what is in quarantine.
	Admin bool

	OnSpoke bool
	// spokeActor is the name under which a spoke writes.
	spokeActor string
}

func abilitiesOf(v *fold.View, caller auth.Caller, project proto.Project) abilities {
	binding := v.Binding(project.UID)
	onSpoke := binding.Role == proto.RoleSpoke
	takesWrites := project.ArchivedAt.IsZero() && v.CheckNotReplaced(project.UID) == nil
	has := func(role proto.TokenRole) bool {
		return caller.Permit(auth.Need{Role: role, Reach: auth.Project}) == nil
	}
	may := func(role proto.TokenRole, grant proto.Grant) bool {
		return takesWrites && has(role) && (!onSpoke || binding.Terms.Grant.Includes(grant))
	}
	mayOnHub := func(role proto.TokenRole) bool { return takesWrites && has(role) && !onSpoke }
	return abilities{
		ReadOutput:  has(proto.RoleOperate),
		OperateJobs: may(proto.RoleOperate, proto.GrantWrite),
		EditJobs:    may(proto.RoleWrite, proto.GrantWrite),
		Clear:       may(proto.RoleOperate, proto.GrantEvidence),
		EditIssues:  may(proto.RoleWrite, proto.GrantEvidence),
		OperateHub:  mayOnHub(proto.RoleOperate),
		WriteHub:    mayOnHub(proto.RoleWrite),
		AdminHub:    mayOnHub(proto.RoleAdmin),
		Invite:      mayOnHub(proto.RoleAdmin) && caller.CheckMayInvite() == nil,
		Admin:       takesWrites && has(proto.RoleAdmin),
		OnSpoke:     onSpoke,
		spokeActor:  binding.Terms.Actor,
	}
}

// withJob narrows the abilities to one job. Only its hub changes a native one.
func (a abilities) withJob(job *proto.Job) abilities {
	if a.OnSpoke && job.Definition.Native() {
		a.OperateJobs, a.EditJobs = false, false
	}
	return a
}

// mayCancel allows for a spoke that may end its own runs, and no others.
func (a abilities) mayCancel(run *proto.Run) bool {
	return a.OperateJobs || a.Clear && run.Actor == a.spokeActor
}
