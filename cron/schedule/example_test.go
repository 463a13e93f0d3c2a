package schedule_test

import (
	"fmt"
	"log"
	"time"

	"github.com/katacron/katacron/cron/schedule"
)

func ExampleSchedule_Next() {
	s, err := schedule.Parse("30 2 * * *", schedule.Options{Timezone: "America/New_York"})
	if err != nil {
		log.Fatal(err)
	}
	// Clocks go from 02:00 to 03:00 that night, so the job runs right after the jump.
	next, _ := s.Next(time.Date(2026, time.March, 8, 0, 0, 0, 0, time.UTC))
	fmt.Println(next)
	// Output: 2026-03-08 07:00:00 +0000 UTC
}

func ExampleSchedule_Due() {
	start := time.Date(2027, time.January, 1, 0, 0, 0, 0, time.UTC)
	due, through := schedule.Every(2 * time.Hour).From(start).Due(schedule.Window{
		After: start, Until: start.Add(7 * time.Hour), Catchup: schedule.CatchupSkip, Grace: 30 * time.Minute,
	})
	// Three were missed, all by more than the grace. The next window starts at through.
	fmt.Println(len(due), through)
	// Output: 0 2027-01-01 06:00:00 +0000 UTC
}
