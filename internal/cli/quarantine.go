package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/katacron/katacron/proto"
	"github.com/katacron/katacron/proto/client"
)

func standing(q *proto.Quarantined) string {
	if q.Held {
		return "held"
	}
	return "refused"
}

func (a *app) quarantineCommand() *cobra.Command {
	onEvent := func(use, short string, run func(client.Project, proto.UID) error) *cobra.Command {
		return a.command(use+" EVENT", short, 1, 1, a.inProject(nil, func(p client.Project, args []string) error {
			uid, err := requiredUID("event", args[0])
			if err != nil {
				return err
			}
			return run(p, uid)
		}))
	}
	settle := func(use, short string, do func(client.Project, context.Context, proto.UID, proto.ActorRequest) (proto.FederationStatus, error)) *cobra.Command {
		return onEvent(use, short, func(p client.Project, uid proto.UID) error {
			return a.showFederation(do(p, a.ctx, uid, proto.ActorRequest{Actor: a.actor()}))
		})
	}
	return group("quarantine", "Deal with events that the hub refused",
		a.command("list", "List them, with their reasons", 0, 0, a.inProject(nil, a.listQuarantine)),
		onEvent("show", "Show one whole", func(p client.Project, uid proto.UID) error {
			q, err := p.Quarantined(a.ctx, uid)
			if err != nil {
				return err
			}
			return a.show(q, func(p page) {
				p.field("Event", q.UID)
				p.field("Spoke", q.Spoke)
				p.field("Since", q.At)
				p.field("Reason", standing(&q)+": "+q.Reason.Message)
				p.block(q.Event)
			})
		}),
		settle("retry", "Have the hub judge one again", client.Project.RetryQuarantined),
		settle("discard", "Give up on one, on this daemon", client.Project.DiscardQuarantined),
	)
}

func (a *app) listQuarantine(p client.Project, _ []string) error {
	var all proto.QuarantineList
	if _, err := pages(0, func(size int) (int, bool, error) {
		r, err := p.Quarantine(a.ctx, client.PageOptions{Cursor: all.NextCursor, Limit: size})
		all.Events, all.NextCursor = append(all.Events, r.Events...), r.NextCursor
		return len(r.Events), !r.NextCursor.IsZero(), err
	}); err != nil {
		return err
	}
	return a.show(all, func(p page) {
		table(p, all.Events, "Nothing is in quarantine.", "EVENT SPOKE TYPE STATE REASON",
			func(q proto.Quarantined) []any { return []any{q.UID, q.Spoke, q.Type, standing(&q), q.Reason.Message} })
	})
}
