package api

import (
	"net/http"

	"github.com/katacron/katacron/proto"
)

func (s *server) consoleRoutes() {
	act(s, op{
		id:      "createConsoleLink",
		method:  http.MethodPost,
		path:    root + "/console/links",
		need:    readProject,
		summary: "Make a one-use sign-in link for the web console",
	}, func(c *call, in *proto.ActorRequest) (proto.ConsoleLink, error) {
		var actor string
		if err := c.read(func() error { actor = c.actor(in.Actor); return nil }); err != nil {
			return proto.ConsoleLink{}, err
		}
		return s.ConsoleLink(c.r, actor)
	})
}
