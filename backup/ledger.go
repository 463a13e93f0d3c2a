package backup

import (
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"slices"

	"github.com/katacron/katacron/fold"
)

// ledger remembers the lines of a file in four bytes each, since the records
// come before the events that justify them. That finds a line; the digest vouches for the file.
type ledger struct {
	seed maphash.Seed
	sums []uint32
	// jumps marks the lines that follow blank ones.
	jumps []jump
	last  int
}

type jump struct{ index, number int }

func newLedger() *ledger { return &ledger{seed: maphash.MakeSeed()} }

func (g *ledger) hash(k kind, data []byte) uint32 {
	return uint32(maphash.String(g.seed, string(k)) ^ maphash.Bytes(g.seed, data))
}

func (g *ledger) add(l *line) {
	if l.number != g.last+1 {
		g.jumps = append(g.jumps, jump{len(g.sums), l.number})
	}
	g.sums, g.last = append(g.sums, g.hash(l.kind, l.data)), l.number
}

func (g *ledger) number(index int) int {
	for _, j := range slices.Backward(g.jumps) {
		if j.index <= index {
			return j.number + index - j.index
		}
	}
	return index + 1
}

var errRestIsSound = errors.New("the rest is sound")

type difference struct {
	line  int
	cause string
}

func (d *difference) Error() string { return d.cause }

// compare returns the first line that is not what an export of store would have there, or nil.
// It leaves out the last lines, if the given number of events are known to be sound.
func (g *ledger) compare(ctx context.Context, store *fold.Store, opts ExportOptions, endLine int, sound int64) (*difference, error) {
	next := 0
	err := store.View(func(v *fold.View) error {
		if _, ok := v.Project(opts.Project); !ok && !opts.Project.IsZero() {
			return &difference{g.number(0), "no event makes the project that the meta record names"}
		}
		s := &source{v: v, opts: opts, put: func(k kind, data []byte) error {
			switch next++; {
			case k == kindEvent && int64(len(g.sums)-next+1) == sound:
				return errRestIsSound
			case next > len(g.sums):
				return &difference{endLine, fmt.Sprintf("the events make a %s record that the file lacks", k)}
			case g.sums[next-1] != g.hash(k, data):
				return &difference{g.number(next - 1), fmt.Sprintf("this is not the %s record that the events fold to", k)}
			default:
				return ctx.Err()
			}
		}}
		if s.lines(); next < len(g.sums) {
			return &difference{g.number(next), "no event accounts for this record"}
		}
		return nil
	})
	if differs, ok := errors.AsType[*difference](err); ok {
		return differs, nil
	}
	if errors.Is(err, errRestIsSound) {
		return nil, nil
	}
	return nil, err
}
