package mcp

import (
	"cmp"
	"time"

	"github.com/katacron/katacron/cron/schedule"
)

const defaultOccurrences = 5

func previewScheduleTool() tool {
	return tool{
		name:  "preview_schedule",
		title: "Preview a schedule",
		description: "Check a cron expression, say it in words, and list its next occurrences in UTC and in its time " +
			"zone, with daylight saving taken into account. Use it before you give an expression to a job. " +
			"It needs no daemon, and stores nothing.",
		handler: withoutDaemon(previewSchedule),
	}
}

type previewScheduleArgs struct {
	Cron     string    `json:"cron"`
	Timezone string    `json:"timezone,omitzero"`
	From     time.Time `json:"from,omitzero"`
	Count    int       `json:"count,omitzero"`
}

type occurrence struct {
	UTC   time.Time `json:"utc"`
	Local string    `json:"local"`
}

func previewSchedule(args *previewScheduleArgs) (answer, error) {
	s, err := schedule.Parse(args.Cron, schedule.Options{Timezone: args.Timezone})
	if err != nil {
		return answer{}, invalid("%v", err)
	}
	zone, err := schedule.Zone(s.Timezone())
	if err != nil {
		return answer{}, err
	}
	var all []occurrence
	count := cmp.Or(args.Count, defaultOccurrences)
	for next, ok := s.Next(cmp.Or(args.From, time.Now())); ok && len(all) < count; next, ok = s.Next(next) {
		all = append(all, occurrence{UTC: next.UTC(), Local: next.In(zone).Format("Mon 2006-01-02 15:04:05 MST")})
	}
	return answer{data: map[string]any{"in_words": s.Words(), "occurrences": all}}, nil
}
