package cli

import (
	"github.com/spf13/cobra"

	"github.com/katacron/katacron/proto"
	"github.com/katacron/katacron/proto/client"
)

func eventCells(e proto.Event) []any { return []any{e.ID, e.CreatedAt, e.Type, e.Actor, e.IssueUID} }

func (a *app) eventsCommand() *cobra.Command {
	var opts client.EventsOptions
	var tail bool
	run := func(p client.Project, _ []string) error {
		if tail {
			return a.tail(p, opts.AfterID)
		}
		all := proto.EventList{NextAfterID: opts.AfterID}
		more, err := pages(opts.Limit, func(size int) (int, bool, error) {
			r, err := p.Events(a.ctx, client.EventsOptions{AfterID: all.NextAfterID, Limit: size})
			all.Events = append(all.Events, r.Events...)
			all.NextAfterID = r.NextAfterID
			return len(r.Events), len(r.Events) > 0, err
		})
		if err != nil {
			return err
		}
		return a.show(all, func(p page) {
			table(p, all.Events, "No events.", "ID TIME TYPE ACTOR ISSUE", eventCells)
			if more {
				p.line("Continue with --after %d", all.NextAfterID)
			}
		})
	}
	cmd := a.command("events", "List a project's events, or follow them", 0, 0, a.inProject(nil, run))
	cmd.Flags().Int64Var(&opts.AfterID, "after", 0, "only events with a higher ID")
	cmd.Flags().IntVar(&opts.Limit, "limit", proto.DefaultPageSize, "most events to list; 0 lists all")
	cmd.Flags().BoolVar(&tail, "tail", false,
		"go on printing events as they commit, one to a line, also across an outage")
	return cmd
}

func (a *app) tail(p client.Project, after int64) error {
	var lastUID proto.UID
	err := a.followThroughOutages(a.ctx, p, func(p client.Project) error {
		if err := a.checkStillHolds(p, after, lastUID); err != nil {
			return err
		}
		for event, err := range p.Stream(a.ctx, after) {
			if err == nil {
				err = a.show(event, func(p page) { p.row(eventCells(event)...) })
			}
			if err != nil {
				return err
			}
			after, lastUID = event.ID, event.UID
		}
		return nil
	})
	if a.ctx.Err() != nil {
		return nil
	}
	return err
}

// checkStillHolds fails if the daemon no longer has the last event that was printed, if any was. A daemon that was
// restored uses IDs again, so going on after that ID would leave a gap.
func (a *app) checkStillHolds(p client.Project, id int64, uid proto.UID) error {
	if uid.IsZero() {
		return nil
	}
	page, err := p.Events(a.ctx, client.EventsOptions{AfterID: id - 1, Limit: 1})
	if err != nil || len(page.Events) > 0 && page.Events[0].ID == id && page.Events[0].UID == uid {
		return err
	}
	return proto.Errorf(proto.CodeConflict, "the daemon has come back without event %d as it was printed", id).
		WithHint("it may have been restored; read its events again from an earlier --after")
}

// checkPageLimit refuses a --limit beyond one page.
func checkPageLimit(limit int) error {
	if limit > proto.MaxPageSize {
		return invalid("--limit: must be at most %d, or 0 for all, not %d", proto.MaxPageSize, limit)
	}
	return nil
}

// pages calls fetch until it has got limit items, or all of them if limit is 0.
// It returns whether more may follow.
func pages(limit int, fetch func(size int) (got int, more bool, err error)) (bool, error) {
	if limit < 0 {
		return false, invalid("--limit: must be 0 or more, not %d", limit)
	}
	for total := 0; ; {
		size := proto.MaxPageSize
		if limit > 0 {
			size = min(size, limit-total)
		}
		got, more, err := fetch(size)
		total += got
		if err != nil || !more || total == limit {
			return more, err
		}
	}
}
