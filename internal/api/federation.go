package api

import (
	"net/http"

	"github.com/katacron/katacron/federation"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

func (s *server) federationRoutes() {
	const path = projectPath + "/federation"
	act(s, op{id: "getFederationStatus", method: http.MethodGet, path: path, need: readProject, summary: "Describe a project's federation"},
		func(c *call, _ *none) (proto.FederationStatus, error) { return s.Federation.Status(c.project.UID) })
	act(s, op{id: "inviteSpoke", method: http.MethodPost, path: path + "/invites", need: adminProject, summary: "Make a join code"},
		func(c *call, in *proto.InviteRequest) (proto.Invite, error) {
			return s.Federation.Invite(c.r.Context(), federation.InviteOptions{
				Project: c.project.UID, Request: *in,
				Authorize: func(v *fold.View) (string, error) {
					err := c.enter(v)
					if err == nil && !c.caller.Token.ExpiresAt.IsZero() {
						err = proto.Errorf(proto.CodeForbidden, "a token that expires cannot invite a spoke, whose access would outlast it")
					}
					return c.actor(""), err
				},
			})
		})
	act(s, op{id: "syncWithHub", method: http.MethodPost, path: path + "/sync", need: writeProject, summary: "Push and pull until nothing is left"},
		func(c *call, _ *none) (proto.FederationStatus, error) {
			return s.Federation.Sync(c.r.Context(), c.project.UID)
		})
	act(s, op{id: "joinHub", method: http.MethodPost, path: root + "/federation/join", need: adminDaemon, summary: "Become a spoke"},
		func(c *call, in *proto.JoinRequest) (proto.FederationStatus, error) {
			// The token may have ended while the body was on its way.
			if err := c.read(func() error { return nil }); err != nil {
				return proto.FederationStatus{}, err
			}
			return s.Federation.Join(c.r.Context(), *in)
		})
}
