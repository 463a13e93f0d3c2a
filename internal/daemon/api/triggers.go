package api

import (
	"net/http"

	"github.com/danielgtaylor/huma/v2"

	"github.com/katacron/katacron/internal/dispatch"
	"github.com/katacron/katacron/proto"
)

func (s *server) triggerRoutes() {
	const job = cronPath + "/jobs/{" + cronUID + "}"
	write(s, op{
		id:      "triggerCronJob",
		method:  http.MethodPost,
		path:    job + "/trigger",
		need:    operateProject,
		summary: "Have runners run a job now",
	}, func(c *call, in *proto.TriggerRequest) (proto.SignalResponse, error) {
		// A variable can decide what a command does, so setting one is a change to what the job runs.
		if in.Env != nil && len(*in.Env) > 0 {
			c.must(c.caller.Permit(writeProject))
		}
		out, err := dispatch.Trigger(c.tx, c.target(cronUID, in.Actor), in)
		return out, c.unlessASpokeIsShutOut(err, in.Force)
	})
	read(s, op{
		id:      "getCronJobTrigger",
		path:    job + "/trigger",
		need:    readProject,
		summary: "Say what has become of a trigger",
		params:  []*huma.Param{query(huma.TypeString, "id", "The trigger's id.")},
	}, func(c *call) (proto.TriggerStatus, error) {
		return dispatch.TriggerStatus(c.view, c.project.UID, new(c.job()), c.query("id"))
	})

	write(s, op{
		id:      "startCronBackfill",
		method:  http.MethodPost,
		path:    job + "/backfills",
		need:    operateProject,
		summary: "Run a job's occurrences of a past span",
	}, func(c *call, in *proto.BackfillRequest) (proto.BackfillResponse, error) {
		out, err := dispatch.StartBackfill(c.tx, c.target(cronUID, in.Actor), in)
		return out, c.unlessASpokeIsShutOut(err, in.Force)
	})
	read(s, op{
		id:      "listCronBackfills",
		path:    job + "/backfills",
		need:    readProject,
		summary: "List a job's latest backfills, newest first",
	}, func(c *call) (proto.BackfillList, error) {
		return dispatch.ListBackfills(c.view, c.project.UID, new(c.job()))
	})
	read(s, op{
		id:      "getCronBackfill",
		path:    job + "/backfills/{backfill_uid}",
		need:    readProject,
		summary: "Say how far a backfill has got",
	}, func(c *call) (proto.BackfillProgress, error) {
		return dispatch.BackfillProgress(c.view, c.project.UID, new(c.job()), c.pathUID("backfill_uid"))
	})
	write(s, op{
		id:      "cancelCronBackfills",
		method:  http.MethodPost,
		path:    job + "/backfills/cancel",
		need:    operateProject,
		summary: "Cancel a job's backfills, and their runs in flight",
	}, func(c *call, in *proto.ActorRequest) (proto.BackfillList, error) {
		return dispatch.CancelBackfills(c.tx, c.target(cronUID, in.Actor))
	})
}

// unlessASpokeIsShutOut returns the error of a write or, if it has none, that of checkNoSpokeIsShutOut, which a caller
// who may write the project can override with force.
func (c *call) unlessASpokeIsShutOut(err error, force bool) error {
	if err != nil {
		return err
	}
	if err = c.checkNoSpokeIsShutOut(); err != nil && force {
		return c.caller.Permit(writeProject) // cutting a machine off is more than an operator may do
	}
	return err
}
