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
	}, func(c *call, in *proto.PauseRequest) (proto.JobResponse, error) {
		record, err := cron.PauseFor(c.tx, c.target(cronUID, in.Actor), in)
		return jobResponse(record, c.tx.Receipts()), c.unlessASpokeIsShutOut(err, in.Force)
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
	write(s, op{
		id:      "pauseCronJobs",
		method:  http.MethodPost,
		path:    cronPath + "/pause",
		need:    operateProject,
		summary: "Pause the jobs that names and patterns select",
	}, func(c *call, in *proto.PauseJobsRequest) (proto.SwitchedJobs, error) {
		out, err := cron.PauseJobs(c.tx, c.project.UID, c.actor(in.Actor), in)
		return out, c.unlessASpokeIsShutOut(err, in.Force)
	})
	write(s, op{
		id:      "resumeCronJobs",
		method:  http.MethodPost,
		path:    cronPath + "/resume",
		need:    operateProject,
		summary: "Resume the jobs that names and patterns select",
	}, func(c *call, in *proto.ResumeJobsRequest) (proto.SwitchedJobs, error) {
		return cron.ResumeJobs(c.tx, c.project.UID, c.actor(in.Actor), in)
	})
}
