package alert

import (
	"slices"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/alert/health"
	"github.com/katacron/katacron/internal/dispatch"
	"github.com/katacron/katacron/proto"
)

// Retire ends what is expected of a machine, or of all an actor's machines, until it reports again.
func Retire(tx *fold.Tx, project, job proto.UID, actor, retiree string) (proto.SignalResponse, error) {
	if !tx.Binding(project).Owns() {
		err := proto.Errorf(proto.CodeFederatedReadOnly, "only the daemon that owns a project watches its jobs")
		return proto.SignalResponse{}, err.WithHint("make this change on the hub")
	}
	found, _ := fold.Definition[proto.JobDefinition](tx.View, project, job)
	named := func(s fold.Status) bool { return slices.Contains(health.NamesOf(s.Machine), retiree) }
	statuses, placement := tx.Statuses(project, job), found.Definition.Placement()
	if placement == proto.PlaceEach {
		for _, m := range dispatch.AimOf(tx.View, project, &found).Machines() {
			statuses = append(statuses, fold.Status{Machine: m.Machine})
		}
	}
	if retiree == "" || placement == proto.PlaceOne || !slices.ContainsFunc(statuses, named) {
		err := proto.Errorf(proto.CodeNotFound, "this job expects no runs of a machine or actor named %.80q", retiree)
		return proto.SignalResponse{}, err.WithHint("`kata cron job status` lists its machines")
	}
	s := proto.Signal{JobUID: job, Retiree: retiree, CreatedAt: tx.Now()}
	s.UID = s.Identify()
	err := tx.Emit(fold.Draft{Project: project, Type: proto.JobActorRetired, Actor: actor, Payload: &s})
	return proto.SignalResponse{Signal: s, Events: tx.Receipts()}, err
}
