package backup

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/katacron/katacron/eventlog"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

// TransplantOptions says how projects come into another store.
type TransplantOptions struct {
	// Foreign treats the two stores as different daemons, even if they have one identity.
	Foreign bool
	// Until, if set, leaves out what the first store took in after that instant.
	Until time.Time
}

// Transplant adds every project of one store to another, unless an identity clashes.
// After a failure, the second store is fit only to be removed.
//
// Between stores of one daemon, a project's tokens, spokes and role come along. From
// another daemon none does, and a project that was federated arrives disabled, so
// that it does not deliver beside its hub.
func Transplant(ctx context.Context, from, to *fold.Store, opts TransplantOptions) error {
	foreign := opts.Foreign || from.Instance() != to.Instance()
	return from.View(func(source *fold.View) error {
		projects := slices.Collect(source.Projects())
		empty := false
		if err := to.View(func(v *fold.View) error {
			empty = v.EventCount() == 0
			return checkClashes(v, source, projects)
		}); err != nil {
			return err
		}
		past, err := logAt(source, opts.Until)
		if err == nil && opts.Until.IsZero() {
			err = copyProgress(ctx, source, to)
		}
		if err != nil {
			return err
		}
		b := batch{store: to}
		concernsAProject := func(r eventlog.Record) bool {
			return slices.ContainsFunc(projects, func(p proto.Project) bool { return p.UID == source.ProjectOf(r) })
		}
		for r := range source.Records(0) {
			if r.Seq > past.last || r.Stream.IsZero() && (foreign || !concernsAProject(r)) {
				continue
			}
			content := source.Event(r).Content
			project := past.projectOf(r, content.ProjectUID)
			at := fold.Placement{Project: project, ReceivedAt: time.UnixMilli(r.ReceivedMS)}
			if empty {
				at.ID = r.Seq
			}
			if !foreign {
				at.Tag = r.Tag
			}
			event, err := fold.VerifyEvent(content, r.Hash)
			if err == nil {
				err = b.add(ctx, placedEvent{event: event, at: at}, len(r.Data))
			}
			if err != nil {
				return cmp.Or(b.wait(), err)
			}
		}
		if err := b.flush(ctx); err != nil || !foreign {
			return err
		}
		bindings := slices.Collect(source.Bindings())
		return to.Update(ctx, func(tx *fold.Tx) error { return disable(tx, bindings) })
	})
}

func checkClashes(v, source *fold.View, projects []proto.Project) error {
	for _, project := range projects {
		if what := v.FindIdentityConflict(source, project); what != "" {
			return errClash(what).WithHint("rename a project that only shares its name; " +
				"to look at an older state of one, import into another KATA_HOME with --new-instance")
		}
	}
	return nil
}

// disable disables the projects that were federated or disabled where they come from.
func disable(tx *fold.Tx, bindings []proto.Binding) error {
	for _, old := range bindings {
		if _, held := tx.Project(old.ProjectUID); !held || old.Role == proto.RoleLocal && !old.Disabled {
			continue
		}
		binding := &proto.Binding{ProjectUID: old.ProjectUID, Role: proto.RoleLocal, Disabled: true}
		draft := fold.Draft{Type: proto.FederationBound, Actor: proto.SystemActor, Payload: binding}
		if err := tx.Emit(draft); err != nil {
			return err
		}
	}
	return nil
}
