package runner

import (
	"context"
	"fmt"
	"iter"
	"time"

	"github.com/katacron/katacron/cron/schedule"
	"github.com/katacron/katacron/eventlog"
	"github.com/katacron/katacron/internal/dispatch/ledger"
	"github.com/katacron/katacron/proto"
)

// The files in a runner's directory.
const (
	stateFile   = "runner.db"
	controlFile = "runner.json"
	logsDir     = "logs"
	usageDir    = "usage"
)

const stateVersion = 1

// table is a typed table in the runner's file, beside those of its ledger.
type table[T any] struct{ eventlog.Table }

func newTable[T any](name string) table[T] { return table[T]{eventlog.Table{Name: "runner." + name}} }

var (
	metaTable      = newTable[meta]("meta")
	dutiesTable    = newTable[duty]("duties")        // project, job: as last seen
	journalTable   = newTable[record]("journal")     // run: until the daemon has all of it
	approvalsTable = newTable[approval]("approvals") // job
	usageTable     = newTable[usage]("usage")        // agent
	hintsTable     = newTable[Hint]("hints")         // job: its latest prompt that the budget held back
)

var metaKey = []byte("meta")

type meta struct {
	Version int `json:"version"`
	// Config is the TOML of what the runner last ran with, for commands that are given none.
	Config string `json:"config"`
}

func (t table[T]) decode(tx *eventlog.Tx, data []byte) (row T) {
	if err := proto.Decode(data, &row); err != nil {
		tx.Fail(fmt.Errorf("%w: a row of %s cannot be read: %v", eventlog.ErrDamaged, t.Name, err)) //nolint:errorlint // it must not pass for a refusal
	}
	return row
}

func (t table[T]) get(tx *eventlog.Tx, key []byte) (row T, ok bool) {
	if data := tx.Get(t.Table, key); data != nil {
		return t.decode(tx, data), true
	}
	return row, false
}

func (t table[T]) put(tx *eventlog.Tx, key []byte, row *T) {
	data, err := proto.Encode(row)
	if err != nil {
		tx.Fail(err)
	}
	tx.Put(t.Table, key, data)
}

func (t table[T]) rows(tx *eventlog.Tx, prefix, after []byte) iter.Seq[T] {
	return func(yield func(T) bool) {
		for _, data := range tx.Ascend(t.Table, prefix, after) {
			if !yield(t.decode(tx, data)) {
				return
			}
		}
	}
}

func (r *Runner) view(fn func(ledger.Book)) error {
	return r.state.View(func(tx *eventlog.Tx) error { fn(ledger.Book{Tx: tx, Now: r.now()}); return nil })
}

// update is not cut short by a stop, since it records what has happened.
func (r *Runner) update(fn func(ledger.Book)) error {
	return r.state.Update(context.Background(), func(tx *eventlog.Tx) error { fn(ledger.Book{Tx: tx, Now: r.now()}); return nil })
}

// usage is the tokens that an agent has used on one day.
type usage struct {
	Day    string `json:"day"`
	Tokens int64  `json:"tokens"`
}

func (r *Runner) usedToday(tx *eventlog.Tx, agent string, now time.Time) usage {
	var timezone string
	if hours := r.cfg.Agents[agent].ActiveHours; hours != nil {
		timezone = hours.Timezone
	}
	zone, _ := schedule.Zone(timezone) // checked at the start
	today := now.In(zone).Format(time.DateOnly)
	if used, _ := usageTable.get(tx, []byte(agent)); used.Day == today {
		return used
	}
	return usage{Day: today}
}

func (r *Runner) spend(b ledger.Book, agent string, tokens int64) {
	if tokens > 0 {
		used := r.usedToday(b.Tx, agent, b.Now)
		used.Tokens += tokens
		usageTable.put(b.Tx, []byte(agent), &used)
	}
}
