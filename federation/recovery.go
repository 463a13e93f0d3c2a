package federation

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/agenda"
	"github.com/katacron/katacron/internal/dispatch"
	"github.com/katacron/katacron/proto"
)

// A daemon that was restored acts on nothing until its peers have told it what it lacks. For a hub that has two
// stages. Until it has every spoke's revocations, any spoke may be a revoked one, so it takes only the events that
// it can prove it once held. Then it takes the spokes' own work too. It sends nothing in either stage.

// Restoration says what has been put back from a backup or a copy.
type Restoration struct {
	Cause    proto.RestoreCause
	Projects []proto.UID
	// WholeDaemon says that the daemon takes the place of any other copy of it, and not in these projects alone.
	WholeDaemon bool
	// At is the latest time at which the restore can have happened.
	At time.Time
}

// BeginRecovery makes the projects wait for their peers. It fences them and holds their pruning. It voids and
// returns the unused invites and limited machine codes, since they may have been used in the meantime.
func BeginRecovery(tx *fold.Tx, r Restoration) (voided []proto.Enrollment, err error) {
	recovery := tx.Recovery()
	recovery.Cause = r.Cause
	for _, project := range r.Projects {
		row := tx.Restore(project)
		if row.Replaced() && r.Cause != proto.RestoreOverrule {
			continue // a hub that was replaced stays so when its files are moved
		}
		tx.SetRestore(project, fold.Restore{RestoredAt: r.At, Epoch: row.HighestEpoch(), WholeDaemon: r.WholeDaemon})
		dispatch.Fence(tx, project, r.At)
		if !slices.Contains(recovery.Projects, project) {
			recovery.Projects = append(recovery.Projects, project)
		}
		if tx.Binding(project).Role != proto.RoleSpoke {
			recovery.NeedEpoch = append(recovery.NeedEpoch, project)
		}
		if HoldsPruning(tx.View, project) {
			tx.HoldPruning(project)
		}
	}
	tx.SetRecovery(recovery)
	for _, project := range r.Projects {
		invites, err := voidInvites(tx, project, r.At)
		if err != nil {
			return nil, err
		}
		voided = append(voided, invites...)
	}
	return voided, nil
}

// voidInvites voids what may have been used between a backup and its restore, and can be used only so often.
func voidInvites(tx *fold.Tx, project proto.UID, restoredAt time.Time) (voided []proto.Enrollment, err error) {
	for _, e := range liveEnrollments(tx.View, project) {
		madeSince := e.UID.Time().After(restoredAt) && !tx.IsAhead(e.UID.Time())
		switch {
		case madeSince:
			continue
		case e.IsMachineCode() && e.Code.Uses > 0 && machineCodeState(&e, tx.Now()) == proto.MachineCodeOpen:
			err = updateCode(tx, e, func(terms *proto.MachineCodeTerms) { terms.Voided = true })
		case !e.IsMachineCode() && spokeState(tx.View, &e) == proto.SpokeInvited:
			err = revokeAll(tx, proto.SystemActor, []proto.Enrollment{e})
		default:
			continue
		}
		if err != nil {
			return nil, err
		}
		voided = append(voided, e)
	}
	return voided, nil
}

// HoldsPruning reports whether a restore makes a project's pruning wait.
func HoldsPruning(v *fold.View, uid proto.UID) bool {
	project, _ := v.Project(uid)
	return project.KeepRunsSeconds > 0 && v.Binding(uid).Role != proto.RoleSpoke
}

// RecoverWholeDaemon is BeginRecovery for all the projects of a database that is not the one last in use.
func RecoverWholeDaemon(tx *fold.Tx, cause proto.RestoreCause, at time.Time) error {
	r := Restoration{Cause: cause, WholeDaemon: true, At: at}
	for project := range tx.Projects() {
		r.Projects = append(r.Projects, project.UID)
	}
	_, err := BeginRecovery(tx, r)
	return err
}

// mayBeRevoked reports whether the hub is in the first stage of its recovery in a spoke's project.
func (h *hub) mayBeRevoked(v *fold.View, e *proto.Enrollment) bool {
	return v.IsRecovering(e.ProjectUID) && h.peers.awaitsRevocations(v)
}

func leaveRecovery(tx *fold.Tx, project proto.UID) {
	recovery := tx.Recovery()
	recovery.Projects = slices.DeleteFunc(recovery.Projects, func(uid proto.UID) bool { return uid == project })
	tx.SetRecovery(recovery)
}

// endRecoveries ends the recovery of each project that has nothing left to wait for.
func (h *hub) endRecoveries(ctx context.Context) error {
	var over bool
	err := h.store.View(func(v *fold.View) error {
		isOver := func(project proto.UID) bool { return !h.peers.isAwaited(v, project) }
		over = slices.ContainsFunc(v.Recovery().Projects, isOver)
		return nil
	})
	if err != nil || !over {
		return err
	}
	return h.store.Update(ctx, func(tx *fold.Tx) error {
		for _, project := range tx.Recovery().Projects {
			if h.peers.isAwaited(tx.View, project) {
				continue
			}
			if err := h.endRecovery(tx, project); err != nil {
				return err
			}
		}
		return nil
	})
}

func (h *hub) endRecovery(tx *fold.Tx, uid proto.UID) error {
	survivors := dispatch.Survivors{Spokes: map[string]bool{}, Others: tx.Recovery().Cause != proto.RestoreImport}
	for _, e := range liveEnrollments(tx.View, uid) {
		if e.Joined() {
			survivors.Spokes[e.Actor] = true
		}
	}
	var names []string
	for _, e := range h.peers.unfinished(tx.View, uid) {
		names, survivors.Spokes[e.Actor] = append(names, e.Name), false
	}
	leaveRecovery(tx, uid)
	row := tx.Restore(uid)
	row.RecoveredAt = tx.Now()
	tx.SetRestore(uid, row)
	if tx.Binding(uid).Role != proto.RoleSpoke {
		dispatch.Recovered(tx, uid, survivors)
	}
	project, _ := tx.Project(uid)
	tx.OnCommit(func() {
		if len(names) > 0 {
			const message = "recovered without some spokes, which hand back what they hold when they return"
			h.logger.Warn(message, "project", project.Name, "spokes", names)
		} else {
			h.logger.Info("recovered", "project", project.Name)
		}
	})
	return endLeases(tx, uid, revokedActors(tx.View, uid), proto.SystemActor)
}

// startRecovery takes up the recovery that the database holds, if any. It ends at once where there are no peers.
func (h *hub) startRecovery(ctx context.Context) error {
	var recovery fold.Recovery
	err := h.store.View(func(v *fold.View) error { recovery = v.Recovery(); return nil })
	if err != nil || len(recovery.Projects) == 0 {
		return err
	}
	h.peers.startWaiting()
	h.logger.Info("recovering, and waits for its peers before it acts", "cause", recovery.Cause)
	if err := h.store.Update(ctx, func(tx *fold.Tx) error { takeEpochs(tx); return nil }); err != nil {
		return err
	}
	return h.endRecoveries(ctx)
}

const checkRecoveryEvery = 250 * time.Millisecond

// Recovery returns the chore that ends a recovery which has waited long enough.
func (n *Node) Recovery() agenda.Chore {
	return agenda.Chore{
		Name:   "recovery",
		WakeOn: func(change fold.Change) bool { return change.Type == proto.FederationBound },
		Run: func(ctx context.Context) (time.Duration, error) {
			pause := checkRecoveryEvery
			err := errors.Join(n.hub.endRecoveries(ctx), n.opts.Store.View(func(v *fold.View) error {
				if len(v.Recovery().Projects) == 0 {
					pause = agenda.Never
				}
				return nil
			}))
			return pause, err
		},
	}
}

// DescribeRecovery returns the recovery that is under way, or nil.
func (n *Node) DescribeRecovery(v *fold.View) *proto.Recovery {
	recovery := v.Recovery()
	if len(recovery.Projects) == 0 {
		return nil
	}
	peers := &n.hub.peers
	out := &proto.Recovery{Cause: recovery.Cause, Until: v.Now().Add(peers.timeLeft()).Round(time.Second)}
	for _, uid := range recovery.Projects {
		project, _ := v.Project(uid)
		out.Projects = append(out.Projects, project.Name)
		for _, e := range peers.waitingFor(v, uid) {
			out.WaitingFor = append(out.WaitingFor, e.Name)
		}
	}
	slices.Sort(out.WaitingFor)
	out.WaitingFor = slices.Compact(out.WaitingFor)
	return out
}
