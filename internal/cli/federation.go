package cli

import (
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/katacron/katacron/proto"
	"github.com/katacron/katacron/proto/client"
)

func (a *app) federationCommand() *cobra.Command {
	var replace bool
	join := a.command("join CODE", "Become a spoke of the code's project; - reads the code from standard input", 1, 1, a.onDaemon(func(c *client.Client, args []string) (err error) {
		code := []byte(args[0])
		if args[0] == "-" {
			if code, err = a.readText("-"); err != nil {
				return err
			}
		}
		return a.showFederation(c.Join(a.ctx, proto.JoinRequest{Code: string(code), Replace: replace}))
	}))
	join.Flags().BoolVar(&replace, "replace", false, "point an existing spoke at the code's address and key, keeping unpushed work")
	return group("federation", "Share a project between a hub and its spokes", a.inviteCommand(), join,
		a.command("sync", "Push and pull until nothing is left", 0, 0, a.inProject(nil, func(p client.Project, _ []string) error {
			return a.showFederation(p.Sync(a.ctx))
		})),
		a.command("status", "Describe the project's federation", 0, 0, a.inProject(nil, func(p client.Project, _ []string) error {
			return a.showFederation(p.FederationStatus(a.ctx))
		})),
	)
}

func (a *app) inviteCommand() *cobra.Command {
	var req proto.InviteRequest
	var life time.Duration
	cmd := a.command("invite NAME", "Make this daemon the project's hub, and print a join code", 1, 1, a.inProject(nil, func(p client.Project, args []string) (err error) {
		req.Name = args[0]
		if req.ExpiresInSeconds, err = a.expirySeconds(life); err != nil {
			return err
		}
		invite, err := p.Invite(a.ctx, req)
		if err != nil {
			return err
		}
		return a.show(invite, func(p page) {
			if invite.Warning != "" {
				a.note("warning: %s", invite.Warning)
			}
			a.note("%s may join at %s, once, until %s. On it, run `kata federation join` with this code:", invite.Name, invite.Address, text(invite.ExpiresAt))
			p.line("%s", invite.Code)
		})
	}))
	cmd.Flags().StringVar((*string)(&req.Grant), "grant", "evidence", "pull, evidence or write")
	cmd.Flags().StringVar(&req.Actor, "actor", "", "who the spoke's writes are by (default NAME)")
	cmd.Flags().StringVar((*string)(&req.Runs), "runs", "all", "whose runs the spoke is sent: all or own")
	cmd.Flags().DurationVar(&life, "expires", 24*time.Hour, "how long the code lasts")
	return cmd
}

func (a *app) showFederation(s proto.FederationStatus, err error) error {
	if err != nil {
		return err
	}
	return a.show(s, func(p page) {
		p.field("Project", s.ProjectName)
		p.field("Role", s.Role)
		p.field("State", s.State)
		p.field("Hub", s.Address)
		if s.Role == proto.RoleSpoke {
			p.field("Enrolled as", fmt.Sprintf("%s (actor %s, grant %s, runs %s)", s.Enrollment.Name, s.Enrollment.Actor, s.Enrollment.Grant, s.Enrollment.Runs))
			p.field("Pending", s.Pending)
			p.field("Cursors", fmt.Sprintf("push %d, pull %d", s.PushCursor, s.PullCursor))
		}
		p.field("Last error", s.LastError)
		if len(s.Spokes) > 0 {
			p.line("")
			table(p, s.Spokes, "", "SPOKE STATE ACTOR GRANT RUNS SEEN",
				func(x proto.SpokeStatus) []any { return []any{x.Name, x.State, x.Actor, x.Grant, x.Runs, x.LastSeen} })
		}
	})
}
