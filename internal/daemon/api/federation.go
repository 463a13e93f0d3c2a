package api

import (
	"context"
	"net/http"

	"github.com/danielgtaylor/huma/v2"

	"github.com/katacron/katacron/cron"
	"github.com/katacron/katacron/federation"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

const federationPath = projectPath + "/federation"

// command returns a federation command that checks the caller again, inside the federation's own transaction.
func (c *call) command(claimedActor string) federation.Command {
	return federation.Command{Project: c.project.UID, Authorize: func(v *fold.View) (string, error) {
		if err := c.authorize(v); err != nil {
			return "", err
		}
		return c.actor(claimedActor), nil
	}}
}

func (s *server) federationRoutes() {
	type status = proto.FederationStatus
	node := s.Federation
	admin := func(id, suffix, summary string) op {
		return op{
			id:      id,
			method:  http.MethodPost,
			path:    federationPath + suffix,
			need:    adminProject,
			summary: summary,
		}
	}
	revoking := func(o op) op {
		o.revokes = true
		return o
	}
	act(s, op{
		id:      "getFederationStatus",
		method:  http.MethodGet,
		path:    federationPath,
		need:    readProject,
		summary: "Describe a project's federation",
	}, func(c *call, _ *none) (status, error) {
		return node.Status(c.project.UID)
	})
	act(s, admin("inviteSpoke", "/invites", "Make a join code"),
		func(c *call, in *proto.InviteRequest) (proto.Invite, error) {
			if err := c.caller.CheckMayInvite(); err != nil {
				return proto.Invite{}, err
			}
			return node.Invite(c.r.Context(), c.command(""), *in)
		})
	act(s, op{
		id:      "syncWithHub",
		method:  http.MethodPost,
		path:    federationPath + "/sync",
		need:    writeProject,
		summary: "Push and pull until nothing is left",
	}, func(c *call, _ *none) (status, error) {
		return node.Sync(c.r.Context(), c.project.UID)
	})
	act(s, op{
		id:      "joinHub",
		method:  http.MethodPost,
		path:    root + "/federation/join",
		need:    adminDaemon,
		summary: "Become a spoke",
	}, func(c *call, in *proto.JoinRequest) (status, error) {
		return node.Join(c.r.Context(), *in, c.authorize)
	})
	read(s, op{
		id:      "getNATSPermissions",
		path:    root + "/federation/permissions",
		need:    adminDaemon,
		summary: "List the NATS subjects that the daemon needs",
	}, func(*call) (proto.Permissions, error) {
		return node.Permissions(), nil
	})

	act(s, revoking(admin("revokeSpoke", "/spokes/{name}/revoke", "End a spoke's enrollment")),
		func(c *call, in *proto.ActorRequest) (status, error) {
			return node.Revoke(c.r.Context(), c.command(in.Actor), c.r.PathValue("name"))
		})
	act(s, admin("enableFederation", "/enable", "Enable a project's federation"),
		func(c *call, in *proto.EnableRequest) (status, error) {
			return node.Enable(c.r.Context(), c.command(in.Actor), in.Force, func(tx *fold.Tx, actor string) error {
				if !in.DiscardMissed {
					return nil
				}
				return cron.DiscardBacklogs(tx, c.project.UID, proto.UID{}, actor)
			})
		})
	act(s, admin("disableFederation", "/disable", "Disable a project's federation"),
		func(c *call, in *proto.ActorRequest) (status, error) {
			return node.Disable(c.r.Context(), c.command(in.Actor))
		})
	act(s, revoking(admin("leaveFederation", "/leave", "Make the project local, keeping its data")),
		func(c *call, in *proto.ActorRequest) (status, error) {
			return node.Leave(c.r.Context(), c.command(in.Actor))
		})
	act(s, admin("resetSpoke", "/reset", "Drop a spoke's copy, and take it anew"),
		func(c *call, in *proto.ResetRequest) (status, error) {
			return node.Reset(c.r.Context(), c.command(in.Actor), in.Force)
		})

	const event = "/quarantine/{event_uid}"
	read(s, op{
		id:      "listQuarantine",
		path:    federationPath + "/quarantine",
		need:    readProject,
		summary: "List refused events",
		params:  []*huma.Param{limitParam, cursorParam},
	}, func(c *call) (proto.QuarantineList, error) {
		cursor, limit := c.queryUID("cursor"), c.limit(proto.DefaultPageSize)
		return federation.ListQuarantine(c.view, c.project.UID, cursor, limit), nil
	})
	read(s, op{
		id:      "getQuarantined",
		path:    federationPath + event,
		need:    readProject,
		summary: "Read a refused event",
	}, func(c *call) (proto.Quarantined, error) {
		return federation.GetQuarantined(c.view, c.project.UID, c.pathUID("event_uid"))
	})
	for verb, do := range map[string]func(context.Context, federation.Command, proto.UID) (status, error){
		"retry":   node.Retry,
		"discard": node.Discard,
	} {
		act(s, admin(verb+"Quarantined", event+"/"+verb, title(verb)+" a refused event"),
			func(c *call, in *proto.ActorRequest) (status, error) {
				var uid proto.UID
				if err := c.read(func() error { uid = c.pathUID("event_uid"); return nil }); err != nil {
					return status{}, err
				}
				return do(c.r.Context(), c.command(in.Actor), uid)
			})
	}

	act(s, op{
		id:      "leaseIssue",
		method:  http.MethodPost,
		path:    issuePath + "/lease",
		need:    writeIssues,
		summary: "Take, renew or release an issue's lease",
	}, func(c *call, in *proto.LeaseRequest) (proto.LeaseResponse, error) {
		if in.Force {
			c.need = adminProject
		}
		var issue proto.Issue
		if err := c.read(func() (err error) { issue, err = c.reader().Find(c.ref()); return err }); err != nil {
			return proto.LeaseResponse{}, err
		}
		return node.Lease(c.r.Context(), c.command(in.Actor), issue.UID, *in)
	})
}
