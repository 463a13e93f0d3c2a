package runner

import (
	"context"
	"path/filepath"
	"time"

	"github.com/katacron/katacron/cron/schedule"
	"github.com/katacron/katacron/eventlog"
	"github.com/katacron/katacron/internal/dispatch/ledger"
	"github.com/katacron/katacron/internal/instant"
	"github.com/katacron/katacron/internal/table"
)

// The files in a runner's directory.
const (
	stateFile   = "runner.db"
	controlFile = "runner.json"
	logsDir     = "logs"
	usageDir    = "usage"
	runsDir     = "runs"
)

const stateVersion = 2

var (
	metaTable = table.Named[meta]("runner.meta")
	// assignedJobsTable holds each job as it was last seen, by project and job.
	assignedJobsTable = table.Named[assignedJob]("runner.duties")
	// journalTable holds each run until the daemon has been told everything about it.
	journalTable = table.Named[journalRecord]("runner.journal")
	// approvalsTable holds each job's approved version.
	approvalsTable = table.Named[approval]("runner.approvals")
	// usageTable holds each agent's tokens of the day.
	usageTable = table.Named[usage]("runner.usage")
	// hintsTable holds each job's latest prompt that a budget held back.
	hintsTable = table.Named[Hint]("runner.hints")
)

var metaKey = []byte("meta")

type meta struct {
	Version int `json:"version"`
	// Config is the TOML of what the runner last ran with, for commands that are given none.
	Config    string    `json:"config"`
	LastDrain drainSpan `json:"last_drain,omitzero"`
}

func (r *Runner) view(fn func(ledger.Ledger)) error {
	return r.state.View(func(tx *eventlog.Tx) error {
		fn(r.ledgerIn(tx))
		return nil
	})
}

// update is not cut short by a stop, since it records what has happened.
func (r *Runner) update(fn func(ledger.Ledger)) error {
	return r.state.Update(context.Background(), func(tx *eventlog.Tx) error {
		fn(r.ledgerIn(tx))
		if r.queuedForOutbox.Swap(false) {
			tx.OnCommit(r.outbox.Wake)
		}
		return nil
	})
}

// pageReader returns the ReadPage of an outbox.PagedQueue over a table. key gives the key of a row.
func pageReader[T any](r *Runner, rows table.Of[T], key func(*T) []byte) func(*T, int) ([]T, error) {
	return func(after *T, limit int) (page []T, err error) {
		var afterKey []byte
		if after != nil {
			afterKey = key(after)
		}
		err = r.view(func(b ledger.Ledger) {
			for row := range rows.Rows(b.Tx, nil, afterKey) {
				page = append(page, row)
				if len(page) == limit {
					break
				}
			}
		})
		return page, err
	}
}

// usage is the tokens that an agent has used on one day.
type usage struct {
	Day    string `json:"day"`
	Tokens int64  `json:"tokens"`
}

// budgetZone returns the zone in which an agent's days are counted.
func (r *Runner) budgetZone(agent string) *time.Location {
	var timezone string
	if hours := r.config().Agents[agent].ActiveHours; hours != nil {
		timezone = hours.Timezone
	}
	zone, _ := schedule.Zone(timezone) // checked at the start
	return zone
}

func (r *Runner) nextBudgetDay(agent string, now time.Time) time.Time {
	local := now.In(r.budgetZone(agent))
	midnight := time.Date(local.Year(), local.Month(), local.Day()+1, 0, 0, 0, 0, local.Location())
	// Where the clocks skip midnight, that may be read as the hour before.
	return instant.Latest(midnight, now.Add(time.Second))
}

func (r *Runner) usedToday(tx table.Tx, agent string, now time.Time) usage {
	today := now.In(r.budgetZone(agent)).Format(time.DateOnly)
	if used, _ := usageTable.Get(tx, []byte(agent)); used.Day == today {
		return used
	}
	return usage{Day: today}
}

func (r *Runner) usageDir() string { return filepath.Join(r.config().StateDir, usageDir) }

func (r *Runner) addTokensUsed(b ledger.Ledger, agent string, tokens int64) {
	if tokens > 0 {
		used := r.usedToday(b.Tx, agent, b.Now)
		used.Tokens += tokens
		usageTable.Put(b.Tx, []byte(agent), &used)
	}
}
