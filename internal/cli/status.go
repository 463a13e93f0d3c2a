package cli

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/katacron/katacron/proto"
	"github.com/katacron/katacron/proto/client"
)

func (a *app) daemonCommands() []*cobra.Command {
	return []*cobra.Command{
		a.serveCommand(),
		a.command("status", "Show the daemon's status", 0, 0, a.onDaemon(func(c *client.Client, _ []string) error {
			status, err := c.Status(a.ctx)
			if err != nil {
				return err
			}
			return a.show(status, func(p page) {
				p.field("Version", status.Version)
				p.field("Instance", status.InstanceUID)
				p.field("Features", status.Features)
				p.field("Time zone", status.Timezone)
				p.field("Clock", status.Now)
				if step := status.ClockSetBack; step != nil {
					p.field("Clock set back", "from "+text(step.From)+" to "+text(step.To))
				}
				p.field("Started", status.StartedAt)
				p.field("Recovering", recoveryText(status.Recovering))
				for _, replaced := range status.Replaced {
					p.field("Replaced", replacementText(replaced)+"; "+replacementFix(replaced))
				}
				for _, project := range slices.Sorted(maps.Keys(status.Hubs)) {
					hub := status.Hubs[project]
					p.field("Hub", fmt.Sprintf("%s: %s, joined as %s", project, hub.Address, hub.JoinedAs))
				}
				p.field("Join failed", status.JoinError)
				for _, project := range slices.Sorted(maps.Keys(status.SyncErrors)) {
					p.field("Sync failed", project+": "+status.SyncErrors[project])
				}
				drawBackups(p, status.Backup)
				drawWebhooks(p, status.Webhooks)
			})
		})),
		a.command("whoami", "Show your actor and your token's role", 0, 0, a.onDaemon(a.whoami)),
		a.versionCommand(),
	}
}

func (a *app) whoami(c *client.Client, _ []string) error {
	identity, err := c.Whoami(a.ctx)
	if err != nil {
		return err
	}
	actor, token := a.actor(), "the owner's"
	if t := identity.Token; t != nil {
		actor = t.Actor
		token = fmt.Sprintf("%s (%s)", t.ID, t.Role)
	}
	return a.show(struct {
		Actor string `json:"actor"`
		proto.Identity
	}{actor, identity}, func(p page) {
		p.field("Actor", actor)
		p.field("Token", token)
	})
}

var restoreCauses = map[proto.RestoreCause]string{
	proto.RestoreImport:   "a backup was imported",
	proto.RestoreCopy:     "the database is a copy",
	proto.RestoreDamage:   "the record of claims was damaged",
	proto.RestoreOverrule: "this hub was made the hub again",
	proto.RestoreCluster:  "its cluster's majority was lost",
}

func recoveryText(r *proto.Recovery) string {
	if r == nil {
		return ""
	}
	peers := someOf(r.WaitingFor, len(r.WaitingFor))
	return fmt.Sprintf("%s, so nothing runs in %s yet; waiting for %s until %s",
		restoreCauses[r.Cause], strings.Join(r.Projects, ", "), cmp.Or(peers, "its hub"), text(r.Until))
}

func replacementText(r proto.Replacement) string {
	return fmt.Sprintf("%s has stopped here, since a restored copy of this hub took over at %s",
		r.Project, text(r.StartedAt))
}

func replacementFix(r proto.Replacement) string {
	overrule := shellCommand([]string{"kata", "federation", "enable", "--force", "--project", r.Project})
	return "shut this daemon down; or shut the other down, run `" + overrule + "`, and bring the spokes back"
}

func drawBackups(p page, s *proto.BackupStatus) {
	if s == nil {
		p.field("Backups", "none; start the daemon with --backup-dir")
		return
	}
	p.field("Backups", fmt.Sprintf("%s, keeping %d", s.Schedule, s.Keep))
	p.field("Last backup", cmp.Or(strings.TrimSpace(text(s.LastSuccessAt)+" "+s.LastFile), "none yet"))
	p.field("Backup failed", s.LastError)
	p.field("Next backup", s.NextAt)
}

func drawWebhooks(p page, webhooks []proto.WebhookStatus) {
	for _, w := range webhooks {
		state := "last delivered " + cmp.Or(text(w.LastSuccessAt), "nothing since the start")
		if w.LastError != "" {
			state = fmt.Sprintf("failing since %s: %s", text(w.FailingSince), w.LastError)
		}
		p.field("Channel "+w.Name, state)
	}
}
