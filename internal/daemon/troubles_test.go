package daemon

import (
	"os"
	"strings"
	"testing"

	"github.com/katacron/katacron/internal/daemon/home"
)

func TestDatabaseThatNearlyFillsItsAddressSpaceRaisesAnAlert(t *testing.T) {
	h := home.Dir(t.TempDir())
	if err := os.WriteFile(h.Path(home.DatabaseFile), nil, 0o600); err != nil {
		t.Fatal(err)
	}
	if err := os.Truncate(h.Path(home.DatabaseFile), 900<<20); err != nil {
		t.Fatal(err)
	}
	for maxSize, want := range map[int64]bool{0: false, 2 << 30: false, 1 << 30: true} {
		found := checkAddressSpace(h, maxSize)()
		if raised := len(found) == 1 && strings.Contains(found[0].Detail, "ulimit -v"); raised != want {
			t.Errorf("with at most %d MiB, got %+v", maxSize>>20, found)
		}
	}
}
