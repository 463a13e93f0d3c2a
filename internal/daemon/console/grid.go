package console

import (
	"cmp"
	"html/template"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/alert/health"
	"github.com/katacron/katacron/proto"
)

const (
	gridColumns     = 12
	gridRowsPerPage = 300
	skipped         = "skipped"
)

// grid shows a job's machines against its latest occurrences. The machines that are in trouble come first.
type grid struct {
	// Columns are oldest first.
	Columns []gridColumn
	Rows    []gridRow
	Pager   pager
	Query   string
	// States counts all the job's machines, in words.
	States string
}

// columnKey is an occurrence, or else a trigger, whose runs start at different times on different machines.
type columnKey struct {
	unixMilli int64
	trigger   string
}

type gridColumn struct {
	key       columnKey
	At        time.Time
	Label     string
	Triggered bool
	// Failed counts the runs that did, on the machines that are shown.
	Failed int
}

type gridRow struct {
	health.MachineState
	Link  link
	Cells template.HTML
	cells map[columnKey]gridCell
}

type gridCell struct {
	status string
	at     time.Time
	// run is zero for a skip.
	run proto.UID
}

func (v *pageRequest) newGrid(
	view *fold.View, job *proto.Job, outline *health.Assessment, machines []health.MachineState,
) *grid {
	if len(machines) == 0 {
		return nil
	}
	g := &grid{Query: v.query("machine"), States: countStates(machines)}
	machines = slices.DeleteFunc(machines, func(m health.MachineState) bool {
		return !strings.Contains(strings.ToLower(m.Name), strings.ToLower(g.Query))
	})
	// A row keeps its place for as long as its state does.
	slices.SortFunc(machines, func(a, b health.MachineState) int {
		return cmp.Or(compareStates(a.State, b.State), cmp.Compare(a.Name, b.Name))
	})
	machines, g.Pager = pageOf(v, "machines", machines, gridRowsPerPage)
	for _, m := range machines {
		row := gridRow{MachineState: m, Link: link{m.Name, machineLinkOf(view, v.Project.UID, m.Machine).To}}
		row.cells = latestCells(view, v.Project.UID, job.UID, m.Machine)
		g.Rows = append(g.Rows, row)
	}
	g.chooseColumns(view.Now(), outline)
	g.labelColumns(v.zone)
	for i := range g.Rows {
		g.addSkippedSpans(view, v.Project.UID, job.UID, &g.Rows[i])
		g.Rows[i].Cells = g.draw(&g.Rows[i])
	}
	return g
}

func countStates(machines []health.MachineState) string {
	counts := map[proto.HealthState]int{}
	for _, m := range machines {
		counts[m.State]++
	}
	var parts []string
	for _, state := range proto.HealthStates() {
		if counts[state] > 0 {
			parts = append(parts, number(counts[state])+" "+string(state))
		}
	}
	return joinWithAnd(parts)
}

// gridKinds are in the order in which they win a cell, since a later run of an occurrence mends an earlier one.
var gridKinds = []proto.HistoryKind{
	proto.HistoryRunning, proto.HistorySucceeded, proto.HistoryFailed, proto.HistoryInterrupted,
	proto.HistoryBlocked, proto.HistoryMissed, proto.HistoryExcused,
}

// latestCells returns at least the cells that one machine has in the newest columns.
func latestCells(v *fold.View, project, job proto.UID, machine proto.Machine) map[columnKey]gridCell {
	triggers := map[proto.UID]string{}
	for entry := range atMost(gridColumns, v.NewestEntries(project, job, machine, proto.HistoryTriggered)) {
		triggers[entry.UID] = entry.Result
	}
	cells := make(map[columnKey]gridCell, gridColumns)
	for _, kind := range gridKinds {
		for entry := range atMost(gridColumns, v.NewestEntries(project, job, machine, kind)) {
			key, cell := cellOf(kind, entry, triggers[entry.UID])
			if _, taken := cells[key]; !taken {
				cells[key] = cell
			}
		}
	}
	return cells
}

func cellOf(kind proto.HistoryKind, entry proto.HistoryEntry, trigger string) (columnKey, gridCell) {
	cell := gridCell{status: string(kind), at: entry.At, run: entry.UID}
	switch kind {
	case proto.HistoryBlocked, proto.HistoryMissed, proto.HistoryExcused:
		cell.status, cell.run = skipped, proto.UID{}
	case proto.HistoryInterrupted:
		cell.status = string(proto.RunUnknown)
		if entry.Result == string(proto.FireCancelled) {
			cell.status = string(proto.RunCancelled)
		}
	default:
	}
	switch backfill, occurrence := (proto.Due{Key: trigger}).Backfilled(); {
	case !backfill.IsZero():
		cell.at = occurrence
	case trigger != "":
		return columnKey{trigger: trigger}, cell
	case !entry.Scheduled && !cell.run.IsZero():
		// A run that names no occurrence is placed by its start, which differs a little from machine to machine.
		cell.at = cell.at.Truncate(time.Minute)
	}
	return columnKey{unixMilli: cell.at.UnixMilli()}, cell
}

// chooseColumns takes the newest that any machine has, and the occurrences since then, which none has run.
func (g *grid) chooseColumns(now time.Time, outline *health.Assessment) {
	const mostUnrun = gridColumns / 2
	times := map[columnKey]time.Time{}
	var newest time.Time
	for _, row := range g.Rows {
		for key, cell := range row.cells {
			if at, known := times[key]; !known || cell.at.Before(at) {
				times[key] = cell.at
			}
			if key.trigger == "" && cell.at.After(newest) {
				newest = cell.at
			}
		}
	}
	for n := 0; n < mostUnrun && !newest.IsZero(); n++ {
		if newest = outline.NextAfter(newest); newest.IsZero() || newest.After(now) {
			break
		}
		times[columnKey{unixMilli: newest.UnixMilli()}] = newest
	}
	keys := slices.SortedFunc(maps.Keys(times), func(a, b columnKey) int {
		return cmp.Or(times[a].Compare(times[b]), strings.Compare(a.trigger, b.trigger))
	})
	for _, key := range keys[max(0, len(keys)-gridColumns):] {
		g.Columns = append(g.Columns, gridColumn{key: key, At: times[key], Triggered: key.trigger != ""})
	}
}

// labelColumns gives each the date where that changes, and seconds only if some have any.
func (g *grid) labelColumns(zone *time.Location) {
	clock := "15:04"
	if slices.ContainsFunc(g.Columns, func(c gridColumn) bool { return !c.Triggered && c.At.Second() != 0 }) {
		clock = "15:04:05"
	}
	var lastDate string
	for i := range g.Columns {
		at := g.Columns[i].At.In(zone)
		g.Columns[i].Label = at.Format(clock)
		if date := at.Format("2 Jan "); date != lastDate {
			g.Columns[i].Label, lastDate = date+g.Columns[i].Label, date
		}
	}
}

// addSkippedSpans fills in the rest of each span, of which a history lists only the last occurrence.
func (g *grid) addSkippedSpans(v *fold.View, project, job proto.UID, row *gridRow) {
	isEmpty := func(c gridColumn) bool { return !c.Triggered && row.cells[c.key].status == "" }
	if !slices.ContainsFunc(g.Columns, isEmpty) {
		return
	}
	for span := range atMost(gridColumns, v.Skips(project, fold.SkipQuery{Job: job, Machine: row.Machine})) {
		if span.Last.Before(g.Columns[0].At) {
			break
		}
		for _, c := range g.Columns {
			if isEmpty(c) && !c.At.Before(span.First) && !c.At.After(span.Last) {
				row.cells[c.key] = gridCell{status: skipped}
			}
		}
	}
}

// draw writes a row's cells itself, since a template takes too long over thousands of them.
func (g *grid) draw(row *gridRow) template.HTML {
	var out strings.Builder
	for i := range g.Columns {
		switch cell := row.cells[g.Columns[i].key]; {
		case cell.status == "":
			out.WriteString(`<td title="no run"></td>`)
		case cell.run.IsZero():
			out.WriteString(`<td><span class="skipped" title="skipped"></span></td>`)
		case cell.status == string(proto.RunSucceeded):
			// The keyboard stops only at the runs that may need a look.
			out.WriteString(`<td><a class="succeeded" title="succeeded" tabindex="-1" href="` + runLink(cell.run))
			out.WriteString(`"></a></td>`)
		default:
			out.WriteString(`<td><a class="` + cell.status + `" title="` + cell.status + `" href="` + runLink(cell.run))
			out.WriteString(`"></a></td>`)
			if cell.status == string(proto.RunFailed) {
				g.Columns[i].Failed++
			}
		}
	}
	return template.HTML(out.String()) //nolint:gosec // it holds only ULIDs and this file's own words
}
