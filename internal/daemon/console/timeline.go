package console

import (
	"fmt"
	"html/template"
	"slices"
	"strings"
	"time"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

const (
	lanesPerPage = 20
	slotLength   = 15 * time.Minute
	slots        = int(2 * day / slotLength)
	// A page reads at most timelineReads outcomes, of which laneReads are reserved for each lane: a day of a job that
	// runs every minute. A native job's delivery counts as many, since its issue has to be read.
	timelineReads    = lanesPerPage * laneReads
	laneReads        = 1500
	readsPerDelivery = 50
)

// bySeverity decides which outcome a slot shows when it has several.
var bySeverity = []string{"failed", "unknown", "running", "cancelled", "succeeded", delivered}

type mark struct {
	outcome
	Slot, Count int
}

type lane struct {
	jobRow
	marks   []mark
	Drawing template.HTML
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
		rows := v.jobRows(view, &found)
		for i, row := range rows {
			l := lane{jobRow: row}
			reserved := laneReads * (len(rows) - i - 1)
			reads -= l.fill(view, v.Project.UID, start, reads-reserved)
			l.Drawing = v.drawMarks(l.marks)
			p.Lanes = append(p.Lanes, l)
		}
		return nil
	}); err != nil {
		return err
	}
	return v.show("timeline", "Timeline", &p)
}

// fill fills the lane from at most the given number of outcomes, and returns how many it read.
func (l *lane) fill(v *fold.View, project proto.UID, start time.Time, most int) (read int) {
	slotOf := func(t time.Time) int { return int(min(t.Sub(start)/slotLength, time.Duration(slots))) }
	var marks [slots]mark
	reached, cost := slotOf(v.Now()), 1
	if l.Definition.Native() {
		cost = readsPerDelivery
	}
	for o := range outcomesOf(v, project, &l.Job) {
		if o.Status != "" && o.ListedAt.Before(start) {
			break
		}
		if read+cost > most {
			l.Unread = reached
			break
		}
		read += cost
		if o.Status == "" || o.At.Before(start) || slotOf(o.At) == slots {
			continue
		}
		reached = min(reached, slotOf(o.ListedAt))
		m := &marks[slotOf(o.At)]
		m.Count++
		if m.Count == 1 || slices.Index(bySeverity, o.Status) < slices.Index(bySeverity, m.Status) {
			m.outcome = o
		}
	}
	for at := l.outline.NextAfter(v.Now()); !at.IsZero() && slotOf(at) < slots; {
		slot := slotOf(at)
		if marks[slot].Count == 0 {
			marks[slot].outcome = outcome{Status: "due", At: at}
		}
		at = l.outline.NextAfter(start.Add(time.Duration(slot+1)*slotLength - 1))
	}
	for slot, m := range marks {
		m.Slot = slot
		if m.Status != "" {
			l.marks = append(l.marks, m)
		}
	}
	return read
}

// drawMarks writes a lane's marks itself, since a template takes too long over thousands of them.
func (c *Console) drawMarks(marks []mark) template.HTML {
	var out strings.Builder
	for _, m := range marks {
		label, y, height := m.Status+", "+c.stamp(m.At), 8, 14
		if m.Count > 1 {
			label += ", of " + count(m.Count, "run")
		}
		if m.Status == string(proto.RunFailed) {
			y, height = 3, 24
		}
		rect := fmt.Sprintf(`<rect class="%s" x="%d" width=".8" y="%d" height="%d"><title>%s</title></rect>`,
			m.Status, m.Slot, y, height, template.HTMLEscapeString(label))
		if to := m.Link(); to != "" {
			rect = `<a href="` + to + `" tabindex="-1">` + rect + "</a>"
		}
		out.WriteString(rect)
	}
	return template.HTML(out.String()) //nolint:gosec // a status is one of a few words, and the label is escaped
}
