package cron_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/katacron/katacron/cron/schedule"
	"github.com/katacron/katacron/internal/agenda"
	"github.com/katacron/katacron/proto"
)

// timetable is a trigger, with its meaning spelled out so that the model needs
// nothing from the schedule package.
type timetable struct {
	trigger proto.Trigger
	// minutes are the times of day at which a calendar trigger fires.
	minutes []int
	// once makes up for a time that the clocks skip, and ignores one they repeat.
	once bool
}

func calendar(expression, zone string, dst schedule.DST) proto.Trigger {
	return proto.Trigger{Kind: proto.TriggerCron, Cron: expression, Timezone: zone, DST: dst}
}

var timetables = []timetable{
	{trigger: proto.Trigger{Kind: proto.TriggerInterval, IntervalSeconds: 7200}},
	{trigger: proto.Trigger{Kind: proto.TriggerInterval, IntervalSeconds: 10_007}},
	{trigger: calendar("0 */6 * * *", "", ""), minutes: []int{0, 360, 720, 1080}},
	{trigger: calendar("30 1,2 * * *", "America/New_York", ""), minutes: []int{90, 150}, once: true},
	{trigger: calendar("30 1,2 * * *", "America/New_York", schedule.DSTLiteral), minutes: []int{90, 150}},
	{trigger: calendar("*/30 1-3 * * *", "America/New_York", ""), minutes: []int{60, 90, 120, 150, 180, 210}},
}

// between lists the occurrences in (after, until] by watching a wall clock.
func (tt timetable) between(w *world, anchor, after, until time.Time) (instants []time.Time) {
	if step := time.Duration(tt.trigger.IntervalSeconds) * time.Second; step > 0 {
		for at := anchor.Add(step); !at.After(until); at = at.Add(step) {
			if at.After(after) {
				instants = append(instants, at)
			}
		}
		return instants
	}
	zone, err := time.LoadLocation(tt.trigger.Timezone)
	w.must(err)
	const step = 30 * time.Minute
	var highest int64 // the latest reading so far, in minutes
	for at := after.Add(-4 * time.Hour).Truncate(step); !at.After(until); at = at.Add(step) {
		_, offset := at.In(zone).Zone()
		reading := (at.Unix() + int64(offset)) / 60
		from := reading
		if tt.once && highest != 0 {
			from = highest + 1
		}
		fires := false
		for minute := from; minute <= reading; minute++ {
			fires = fires || slices.Contains(tt.minutes, int(minute%1440))
		}
		highest = max(highest, reading)
		if fires && at.After(after) {
			instants = append(instants, at)
		}
	}
	return instants
}

type model struct {
	timetable
	catchup         schedule.Catchup
	grace           time.Duration
	anchor, through time.Time
	held            map[proto.HoldReason]bool
	down            bool
	children        []time.Time
}

func (m *model) edit(w *world, random *rand.Rand) proto.JobDefinition {
	m.timetable = timetables[random.IntN(len(timetables))]
	m.grace = time.Duration(1+random.IntN(8)) * time.Hour
	d := w.hourly(m.catchup)
	d.Trigger, d.GraceSeconds, d.Enabled = m.trigger, new(int64(m.grace.Seconds())), !m.held[proto.HoldJobDisabled]
	return d
}

func (m *model) deliver(w *world) {
	if m.down || slices.Contains(slices.Collect(maps.Values(m.held)), true) {
		return
	}
	missed := m.between(w, m.anchor, m.through, w.now())
	for i, at := range missed {
		m.through = at
		if m.catchup == schedule.CatchupAll ||
			m.catchup == schedule.CatchupLatest && i == len(missed)-1 ||
			m.catchup == schedule.CatchupSkip && w.now().Sub(at) <= m.grace {
			m.children = append(m.children, at)
		}
	}
}

// blocked reports whether another hold must be lifted before this one can change.
func (m *model) blocked(reason proto.HoldReason) bool {
	return reason != proto.HoldProjectArchived && m.held[proto.HoldProjectArchived] ||
		reason == proto.HoldJobDisabled && m.held[proto.HoldJobDeleted] ||
		reason == proto.HoldParentClosed && m.held[proto.HoldParentDeleted]
}

var policies = []schedule.Catchup{schedule.CatchupAll, schedule.CatchupLatest, schedule.CatchupSkip}

// Each lies two days before New York's clocks change.
var beforeClockChanges = []time.Time{
	time.Date(2026, time.March, 6, 7, 0, 0, 0, time.UTC),
	time.Date(2026, time.October, 30, 6, 0, 0, 0, time.UTC),
}

func TestEveryOccurrenceOwedIsDeliveredExactlyOnce(t *testing.T) {
	for seed := range uint64(either(testing.Short(), 12, 60)) {
		catchup := policies[seed%3]
		t.Run(fmt.Sprintf("seed=%d/%s", seed, catchup), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			start := beforeClockChanges[seed/3%2].Add(time.Duration(random.IntN(3_600_000)) * time.Millisecond)
			inWorld(t, start, func(w *world) { followModel(w, random, catchup) })
		})
	}
}

func followModel(w *world, random *rand.Rand, catchup schedule.Catchup) {
	anchor := w.now().Truncate(time.Second)
	held := map[proto.HoldReason]bool{proto.HoldJobDisabled: random.IntN(5) == 0}
	m := &model{catchup: catchup, anchor: anchor, through: anchor, held: held}
	job := w.newJob(m.edit(w, random))
	w.start(agenda.Options{})
	reasons := slices.Sorted(maps.Keys(pauses))
	check := func() {
		m.deliver(w)
		w.wantDelivered(job, m.children)
	}
	hold := func(reason proto.HoldReason, on bool) {
		if !m.blocked(reason) && m.held[reason] != on {
			w.Logf("%s: %s %t", w.now(), reason, on)
			pauses[reason](w, job, on)
			m.held[reason] = on
			check()
		}
	}
	restart := func(down bool) {
		w.Logf("%s: reopened, delivery down: %t", w.now(), down)
		w.close()
		w.open()
		m.down = down
		if !down {
			w.start(agenda.Options{})
		}
		check()
	}
	resume := func() {
		for range 3 { // the longest chain of holds that block one another
			for _, i := range random.Perm(len(reasons)) {
				hold(reasons[i], false)
			}
		}
	}
	for range 60 {
		switch n := random.IntN(20); {
		case n < 5:
			w.pass(time.Duration(random.Int64N(int64(10 * time.Hour))))
		case n < 8: // land on the very instant of a calendar occurrence, or of its grace's end
			w.pass(w.now().Add(3 * time.Hour).Truncate(30 * time.Minute).Sub(w.now()))
		case n < 9: // the clock is set back
			w.pass(-time.Duration(random.Int64N(int64(3 * time.Hour))))
		case n < 12:
			hold(reasons[random.IntN(len(reasons))], true)
		case n < 16:
			resume()
		case n < 18:
			restart(!m.down && random.IntN(2) == 0)
		case !m.blocked(proto.HoldJobDisabled):
			if random.IntN(4) == 0 {
				m.catchup = policies[random.IntN(len(policies))]
			}
			w.write(w.put(job, m.edit(w, random)))
			w.Logf("%s: edited to %+v, %s, grace %s", w.now(), m.trigger, m.catchup, m.grace)
		}
		check()
	}
	resume()
	restart(false)
}

func TestEveryTimetableIsFollowedThroughBothClockChanges(t *testing.T) {
	for _, start := range beforeClockChanges {
		for _, tt := range timetables {
			inWorld(t, start, func(w *world) {
				w.Logf("%+v from %s", tt.trigger, start)
				d := w.hourly(schedule.CatchupAll)
				d.Trigger = tt.trigger
				job := w.newJob(d)
				w.start(agenda.Options{})
				for range 3 * 48 {
					w.pass(30 * time.Minute)
				}
				w.wantDelivered(job, tt.between(w, start, start, w.now()))
			})
		}
	}
}
