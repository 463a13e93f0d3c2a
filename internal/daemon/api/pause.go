package api

import (
	"net/http"

	"github.com/katacron/katacron/cron"
	"github.com/katacron/katacron/proto"
)

func (s *server) pauseRoutes() {
	const job = cronPath + "/jobs/{" + cronUID + "}"
	write(s, op{
		id:      "pauseCronJob",
		method:  http.MethodPost,
		path:    job + "/pause",
		need:    operateProject,
		summary: "Pause a job",
	}, func(c *call, in *proto.ActorRequest) (proto.JobResponse, error) {
		record, err := cron.Pause(c.tx, c.target(cronUID, in.Actor))
		return jobResponse(record, c.tx.Receipts()), err
	})
	write(s, op{
		id:      "resumeCronJob",
		method:  http.MethodPost,
		path:    job + "/resume",
		need:    operateProject,
		summary: "Resume a job",
	}, func(c *call, in *proto.ResumeRequest) (proto.JobResponse, error) {
		record, err := cron.Resume(c.tx, c.target(cronUID, in.Actor), in.DiscardMissed)
		return jobResponse(record, c.tx.Receipts()), err
	})
}
