package console

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/katacron/katacron/cron"
	"github.com/katacron/katacron/cron/schedule"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/instant"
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

// chooseBacklogOfSave is chooseBacklog for a job that takes the place of an earlier version, which may be zero. If the
// job is paused for a time, it also states what the rest of that pause will miss, unless that is no more than before.
func (v *pageRequest) chooseBacklogOfSave(action string, job, before *proto.Job) (discard bool, err error) {
	if !job.Definition.MayStartBacklog() {
		return false, nil
	}
	if discard, err = v.chooseBacklog(action, *job); err != nil {
		return false, err
	}
	now := v.Store.Now()
	missed, err := v.countDeliveredAfterPause(job, now, job.Definition.PausedUntil)
	missedBefore, errBefore := v.countDeliveredAfterPause(before, now, before.Definition.PausedUntil)
	if err = cmp.Or(err, errBefore); err != nil || missed <= missedBefore {
		return discard, err
	}
	return discard, v.confirm(pauseEndTitle, describePauseEnd(job, missed), action+", and deliver them then")
}

// choosePauseLength states the backlog of a pause that ends by itself, when nobody will be there to be asked.
// It returns the length that was chosen, which is zero for a pause without an end.
func (v *pageRequest) choosePauseLength(job *proto.Job, seconds int64) (int64, error) {
	const byHand = "resume-by-hand"
	if seconds == 0 || v.field(backlogField) == byHand {
		return 0, nil
	}
	missed, err := v.countDeliveredAfterPause(job, time.Time{}, v.Store.Now().Add(time.Duration(seconds)*time.Second))
	if err != nil || missed == 0 || v.field(backlogField) != "" {
		return seconds, err
	}
	return seconds, &answer{
		Title: pauseEndTitle,
		Text:  describePauseEnd(job, missed),
		Choices: []choice{
			{Label: "Pause until I resume it", Name: backlogField, Value: byHand},
			{Label: "Pause, and deliver them then", Name: backlogField, Value: "deliver", IsDangerous: true},
		},
	}
}

const pauseEndTitle = "The end of this pause would deliver a backlog"

func describePauseEnd(job *proto.Job, missed int) string {
	return fmt.Sprintf("When the pause ends, %s delivers %s for what it has missed. "+
		"If you resume it by hand, you can discard them.", job.Name, count(missed, "back-dated issue"))
}

// countDeliveredAfterPause counts the occurrences after from and up to the end of a pause, if the job delivers all that
// it misses. It leaves out those that the job has handled.
func (v *pageRequest) countDeliveredAfterPause(job *proto.Job, from, end time.Time) (missed int, err error) {
	if end.IsZero() || !job.Definition.Native() || job.Definition.Catchup != schedule.CatchupAll {
		return 0, nil
	}
	err = v.Store.View(func(view *fold.View) error {
		if s := cron.StateOf(view, v.Project.UID, *job); s.Schedule != nil {
			missed = s.Schedule.Count(instant.Latest(from, s.Through()), end, maxPauseCounted)
		}
		return nil
	})
	return missed, err
}
