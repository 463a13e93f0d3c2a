package cli

import (
	"github.com/katacron/katacron/internal/jobfile"
	"github.com/katacron/katacron/proto"
)

// keepPauses stops --enable from starting a job that somebody has paused, and remarks on each job that is
// switched on or off because it moves between cron and a runner.
func (r *crontabImport) keepPauses(to *destination, live []proto.Job) error {
	named := map[string]*proto.Job{}
	for i, job := range live {
		named[job.Name] = &live[i]
	}
	var starting []*jobfile.Document
	for _, d := range to.documents {
		switch current := named[d.Name]; {
		case current == nil:
		case current.Definition.Enabled == d.Job.Enabled && current.Definition.PausedUntil.Equal(d.Job.PausedUntil):
		case current.Definition.Placement() == d.Job.Placement():
			starting = append(starting, d)
		case d.Job.Enabled:
			r.remark(d.Line, "its job was paused, and is resumed as it moves between cron and a runner")
		default:
			r.remark(d.Line, "its job moves from cron to a runner, and is paused so that nothing runs twice; "+
				"--enable starts it")
		}
	}
	pauses := make([]*jobfile.Pause, len(starting))
	err := inParallel(len(starting), func(i int) error {
		history, err := to.JobHistory(r.ctx, named[starting[i].Name].UID)
		pauses[i] = jobfile.ManualPause(history)
		return err
	})
	for i, d := range starting {
		if pause := pauses[i]; pause != nil {
			d.Job.Enabled, d.Job.PausedUntil = false, named[d.Name].Definition.PausedUntil
			resume := shellCommand([]string{"kata", "cron", "job", "resume", d.Name})
			r.remark(d.Line, "its job stays paused: %s paused it at %s; `%s` starts it",
				pause.By, text(pause.At), resume)
		}
	}
	return err
}
