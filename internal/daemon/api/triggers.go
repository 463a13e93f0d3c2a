package api

import (
	"net/http"

	"github.com/katacron/katacron/internal/dispatch"
	"github.com/katacron/katacron/proto"
)

func (s *server) triggerRoutes() {
	write(s, op{
		id:      "triggerCronJob",
		method:  http.MethodPost,
		path:    cronPath + "/jobs/{" + cronUID + "}/trigger",
		need:    operateProject,
		summary: "Have runners run a job now",
	}, func(c *call, in *proto.TriggerRequest) (proto.SignalResponse, error) {
		out, err := dispatch.Trigger(c.tx, c.target(cronUID, in.Actor), in)
		if err == nil && !in.Force {
			err = c.checkNoSpokeIsShutOut()
		}
		return out, err
	})
}
