package output

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/katacron/katacron/eventlog"
	"github.com/katacron/katacron/internal/table"
	"github.com/katacron/katacron/proto"
)

func inTransaction(t *testing.T, use func(table.Tx)) {
	t.Parallel()
	log, err := eventlog.Open(filepath.Join(t.TempDir(), "db"), eventlog.Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer log.Close()
	rollBack := errors.New("nothing needs to reach the disk")
	err = log.Update(t.Context(), func(tx *eventlog.Tx) error { use(tx); return rollBack })
	if !errors.Is(err, rollBack) {
		t.Fatal(err)
	}
}

var (
	project = proto.NewUID(time.Now())
	fullEnd = make([]byte, proto.MaxOutputEndBytes)
)

// fail adds the ends of n runs, and returns the runs.
func fail(tx table.Tx, actor, label string, n int, text []byte) (runs []proto.UID) {
	for range n {
		end := keptEnd{Project: project, Run: proto.NewUID(time.Now())}
		end.Machine = proto.Machine{Actor: actor, Label: label}
		end.add(tx, text, true)
		runs = append(runs, end.Run)
	}
	return runs
}

func wantKept(t *testing.T, tx table.Tx, runs ...[]proto.UID) {
	t.Helper()
	var kept []proto.UID
	for end := range endsIn(tx, everyEnd) {
		kept = append(kept, end.Run)
	}
	if want := slices.Concat(runs...); !slices.Equal(kept, want) {
		t.Errorf("%d ends are kept, which are not the %d expected", len(kept), len(want))
	}
}

func TestMachineMakesRoomAmongItsOwnEnds(t *testing.T) {
	inTransaction(t, func(tx table.Tx) {
		quiet := fail(tx, "fleet", "quiet", 1, fullEnd)
		noisy := fail(tx, "fleet", "noisy", 200, fullEnd)
		wantKept(t, tx, quiet, noisy[200-128:])
	})
}

func TestEmptyEndsAreBoundedInNumber(t *testing.T) {
	inTransaction(t, func(tx table.Tx) { wantKept(t, tx, fail(tx, "a", "a", 4100, nil)[4:]) })
}

func TestActorGainsLittleByMakingUpMachines(t *testing.T) {
	inTransaction(t, func(tx table.Tx) {
		quiet := fail(tx, "quiet", "quiet", 1, fullEnd)
		var noisy []proto.UID
		for i := range 600 {
			noisy = append(noisy, fail(tx, "noisy", fmt.Sprint(i), 1, fullEnd)...)
		}
		wantKept(t, tx, quiet, noisy[600-512:])
	})
}

func TestOldestOfAllMakeRoomAndLeaveNoRow(t *testing.T) {
	inTransaction(t, func(tx table.Tx) {
		var runs []proto.UID
		for i := range 2100 {
			runs = append(runs, fail(tx, fmt.Sprint(i), "a", 1, fullEnd)...)
		}
		wantKept(t, tx, runs[2100-2048:])
		for _, end := range slices.Collect(endsIn(tx, everyEnd)) {
			end.remove(tx)
		}
		for key := range tx.Ascend(keptTable, nil, nil) {
			t.Errorf("the row %q is left", key)
		}
	})
}
