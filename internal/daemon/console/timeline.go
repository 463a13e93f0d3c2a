package console

import (
	"slices"
	"time"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/alert/health"
	"github.com/katacron/katacron/proto"
)

const (
	lanesPerPage = 20
	slotLength   = 15 * time.Minute
	slots        = int(2 * day / slotLength)
	// A page reads at most timelineReads outcomes, of which laneReads are reserved for each lane.
	timelineReads = 2000
	laneReads     = 50
)

// bySeverity decides which outcome a slot shows when it has several.
var bySeverity = []string{"failed", "unknown", "running", "cancelled", "succeeded", "delivered"}

type mark struct {
	outcome
	Slot, Count int
	Label       string
}

type lane struct {
	*entry
	assessed *health.Assessment
	Marks    []mark
	// Unread is how many slots at the start were not looked at.
	Unread int
}

type tick struct {
	Percent float64
	Label   string
}

func (v *pageRequest) timeline() error {
	found, err := v.selectJobs("timeline", lanesPerPage)
	if err != nil {
		return err
	}
	p := struct {
		Selection selection
		Lanes     []lane
		Ticks     []tick
		Now       float64
	}{Selection: found}
	if err := v.Store.View(func(view *fold.View) error {
		start := view.Now().Add(-day).Truncate(slotLength)
		percent := func(t time.Time) float64 { return float64(t.Sub(start)*1000/(2*day)) / 10 }
		p.Now = percent(view.Now())
		for at := start.Add(2 * time.Hour); at.Before(start.Add(2*day - 2*time.Hour)); at = at.Add(slotLength) {
			if local := at.In(v.zone); local.Minute() == 0 && local.Hour() == 0 {
				p.Ticks = append(p.Ticks, tick{percent(at), local.Format("Mon 2")})
			} else if local.Minute() == 0 && local.Hour()%6 == 0 {
				p.Ticks = append(p.Ticks, tick{percent(at), local.Format("15:04")})
			}
		}
		reads := timelineReads
		for i, e := range found.entries {
			l := lane{entry: e, assessed: v.outline(view, e.UID)}
			reserved := laneReads * (len(found.entries) - i - 1)
			reads -= l.draw(view, v.Project.UID, start, reads-reserved)
			for i, m := range l.Marks {
				l.Marks[i].Label = m.Status + ", " + v.stamp(m.At)
				if m.Count > 1 {
					l.Marks[i].Label += ", of " + count(m.Count, "run")
				}
			}
			p.Lanes = append(p.Lanes, l)
		}
		return nil
	}); err != nil {
		return err
	}
	return v.show("timeline", "Timeline", &p)
}

// draw fills the lane from at most the given number of outcomes, and returns how many it read.
func (l *lane) draw(v *fold.View, project proto.UID, start time.Time, most int) (read int) {
	slotOf := func(t time.Time) int { return int(min(t.Sub(start)/slotLength, time.Duration(slots))) }
	var marks [slots]mark
	reached := slotOf(v.Now())
	for o := range l.outcomes(v, project) {
		if o.Status != "" && o.At.Before(start) {
			break
		}
		if read == most {
			l.Unread = reached
			break
		}
		read++
		if o.Status == "" || slotOf(o.At) == slots {
			continue
		}
		reached = min(reached, slotOf(o.At))
		m := &marks[slotOf(o.At)]
		m.Count++
		if m.Count == 1 || slices.Index(bySeverity, o.Status) < slices.Index(bySeverity, m.Status) {
			m.outcome = o
		}
	}
	for at := l.assessed.NextAfter(v.Now()); !at.IsZero() && slotOf(at) < slots; {
		slot := slotOf(at)
		if marks[slot].Count == 0 {
			marks[slot].outcome = outcome{"due", at}
		}
		at = l.assessed.NextAfter(start.Add(time.Duration(slot+1)*slotLength - 1))
	}
	for slot, m := range marks {
		m.Slot = slot
		if m.Status != "" {
			l.Marks = append(l.Marks, m)
		}
	}
	return read
}
