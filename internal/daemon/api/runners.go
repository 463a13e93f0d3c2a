package api

import (
	"net/http"

	"github.com/danielgtaylor/huma/v2"

	"github.com/katacron/katacron/internal/dispatch"
	"github.com/katacron/katacron/proto"
)

func (s *server) runnerRoutes() {
	read(s, op{id: "getCronRoster", path: cronPath + "/roster", need: readProject, summary: "Read what there is for runners to do", params: []*huma.Param{
		query(huma.TypeString, "job_uid", "Only this job."),
	}}, func(c *call) (proto.Roster, error) { return dispatch.Roster(c.reader(), c.queryUID("job_uid")), nil })
	act(s, op{id: "applyCronClaims", method: http.MethodPost, path: cronPath + "/claims", need: writeProject, summary: "Claim, skip and settle occurrences, on the project's owner"},
		func(c *call, in *proto.ClaimsRequest) (proto.ClaimsResponse, error) {
			return s.Federation.Claims(c.r.Context(), c.command(in.Actor), *in)
		})
	write(s, op{id: "triggerCronJob", method: http.MethodPost, path: cronPath + "/jobs/{" + cronUID + "}/trigger", need: writeProject, summary: "Have runners fire a job now"},
		func(c *call, in *proto.TriggerRequest) (proto.SignalResponse, error) {
			return dispatch.Trigger(c.tx, c.target(cronUID, in.Actor), in.ID)
		})
	write(s, op{id: "cancelCronRun", method: http.MethodPost, path: cronPath + "/runs/{run_uid}/cancel", need: writeProject, summary: "Have a run's runner end it"},
		func(c *call, in *proto.ActorRequest) (proto.SignalResponse, error) {
			return dispatch.Cancel(c.tx, c.target("run_uid", in.Actor))
		})
}
