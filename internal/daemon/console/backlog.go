package console

import (
	"fmt"
	"strings"
	"time"

	"github.com/katacron/katacron/cron"
	"github.com/katacron/katacron/cron/schedule"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

// Every action that can make a native job deliver what it has missed goes through this file first.

const (
	backlogField = "backlog"
	// A question tells of this many jobs one by one.
	maxBacklogsListed = 10
	maxPauseCounted   = 100_000
)

func (v *pageRequest) describeBacklog(name string, b proto.Backlog) string {
	missed := count(b.Missed, "occurrence")
	if b.Capped {
		missed = "at least " + missed
	}
	return fmt.Sprintf("%s has missed %s since %s. Its catch-up policy delivers %s.",
		name, missed, v.stamp(b.Oldest), count(b.Children, "back-dated issue"))
}

// chooseBacklog takes jobs as an action would leave them. If they would deliver a backlog, it returns the question
// what is to become of that, until the form comes back with the answer.
func (v *pageRequest) chooseBacklog(action string, jobs ...proto.Job) (discard bool, err error) {
	var lines []string
	var children int
	if err := v.Store.View(func(view *fold.View) error {
		for _, job := range jobs {
			backlog := cron.BacklogOf(view, v.Project.UID, job)
			if backlog.Children > 0 && len(lines) < maxBacklogsListed {
				lines = append(lines, v.describeBacklog(job.Name, backlog))
			}
			children += backlog.Children
		}
		return nil
	}); err != nil || children == 0 {
		return false, err
	}
	if chosen := v.field(backlogField); chosen != "" {
		return chosen == "discard", nil
	}
	deliver := action + ", and deliver " + number(children)
	return false, &answer{
		Title: "This would deliver a backlog",
		Text:  strings.Join(lines, "\n"),
		Choices: []choice{
			{Label: action + ", and discard it", Name: backlogField, Value: "discard"},
			{Label: deliver, Name: backlogField, Value: "deliver", IsDangerous: true},
		},
	}
}

func withBacklog(done string, discarded bool) string {
	if discarded {
		return done + ", and the backlog was discarded."
	}
	return done + "."
}

// confirmTimedPause states the backlog of a pause that ends by itself, when nobody will be there to be asked.
func (v *pageRequest) confirmTimedPause(job *proto.Job, seconds int64) error {
	if seconds == 0 || !job.Definition.Native() || job.Definition.Catchup != schedule.CatchupAll {
		return nil
	}
	var missed int
	if err := v.Store.View(func(view *fold.View) error {
		if s := cron.StateOf(view, v.Project.UID, *job); s.Schedule != nil {
			missed = s.Schedule.Count(s.Through(), view.Now().Add(time.Duration(seconds)*time.Second), maxPauseCounted)
		}
		return nil
	}); err != nil || missed == 0 || v.field(backlogField) != "" {
		return err
	}
	return &answer{
		Title: "The end of this pause would deliver a backlog",
		Text: fmt.Sprintf("When the pause ends, %s delivers %s for what it has missed. "+
			"If you resume it by hand, you can discard them.", job.Name, count(missed, "back-dated issue")),
		Choices: []choice{
			{Label: "Pause until I resume it", Name: "for"},
			{Label: "Pause, and deliver them then", Name: backlogField, Value: "deliver", IsDangerous: true},
		},
	}
}
