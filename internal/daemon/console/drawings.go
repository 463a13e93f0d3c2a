package console

import (
	"fmt"
	"slices"
	"time"

	"github.com/katacron/katacron/proto"
)

// A plot is ten units wide for each run, and a hundred units high.
const (
	barPitch   = 10
	plotHeight = 100
	minBars    = 20
)

type bar struct {
	*runRow
	X, Y, Height int
}

// plot is the durations of runs, oldest on the left.
type plot struct {
	Width           int
	Bars            []bar
	Longest, Median time.Duration
	From, To        time.Time
}

func newPlot(newestFirst []runRow) *plot {
	var p plot
	var took []time.Duration
	for i := range slices.Backward(newestFirst) {
		if run := &newestFirst[i]; run.Timed && run.Status != proto.RunRunning {
			p.Bars = append(p.Bars, bar{runRow: run})
			took = append(took, run.Took)
		}
	}
	if len(took) == 0 {
		return nil
	}
	slices.Sort(took)
	p.Longest, p.Median = took[len(took)-1], took[len(took)/2]
	p.Width = max(len(took), minBars) * barPitch
	p.From, p.To = p.Bars[0].Start, p.Bars[len(took)-1].Start
	for i := range p.Bars {
		b := &p.Bars[i]
		b.Height = max(2, int(plotHeight*float64(b.Took)/float64(max(p.Longest, 1))))
		b.X, b.Y = p.Width-(len(took)-i)*barPitch+1, plotHeight-b.Height
	}
	return &p
}

// A step's box is 150 by 48, as the template draws it.
const (
	stepWidth, stepHeight = 150, 48
	columnPitch, rowPitch = 200, 68
	graphMargin           = 14
)

type node struct {
	proto.Step
	X, Y int
	// State is how it went in one run, if that is what the graph shows and that is known.
	State string
}

// graph puts each step one column to the right of the last that it waits for.
type graph struct {
	Width, Height int
	Nodes         []node
	Edges         []string
}

func newGraph(steps []proto.Step, states map[string]string) (g graph) {
	placed, rows := map[string]node{}, map[int]int{}
	for _, step := range steps {
		column := 0
		for _, key := range step.After {
			column = max(column, placed[key].X/columnPitch+1)
		}
		n := node{step, 1 + column*columnPitch, graphMargin + rows[column]*rowPitch, states[step.Key]}
		rows[column]++
		for _, key := range step.After {
			g.Edges = append(g.Edges, edge(placed[key], n))
		}
		placed[step.Key] = n
		g.Nodes = append(g.Nodes, n)
		g.Width, g.Height = max(g.Width, n.X+stepWidth+1), max(g.Height, n.Y+stepHeight+graphMargin)
	}
	return g
}

func edge(from, to node) string {
	const gap = columnPitch - stepWidth
	x, y, endY := from.X+stepWidth, from.Y+stepHeight/2, to.Y+stepHeight/2
	curve := func(x, y, toY int) string {
		return fmt.Sprintf("C%d %d %d %d %d %d", x+gap/2, y, x+gap/2, toY, x+gap, toY)
	}
	path := fmt.Sprintf("M%d %d", x, y)
	// An edge that crosses other columns runs between their rows, so that it passes behind no unrelated box.
	if to.X-x > gap {
		lane := from.Y - (rowPitch-stepHeight)/2
		path += curve(x, y, lane) + fmt.Sprintf("H%d", to.X-gap)
		y = lane
	}
	return path + curve(to.X-gap, y, endY) + "m-6 -4l6 4l-6 4"
}
