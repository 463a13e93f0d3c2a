package daemon

import (
	"context"
	"os"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/katacron/katacron/backup"
	"github.com/katacron/katacron/eventlog"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/daemon/home"
	"github.com/katacron/katacron/proto"
)

func TestListOfRevocationsRaisesAnAlertOnlyIfItIsAtFault(t *testing.T) {
	succeed := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	cfg := &Config{Home: home.Dir(t.TempDir()), Logger: hclog.NewNullLogger()}
	log, err := eventlog.Open(cfg.Home.Path(home.DatabaseFile), eventlog.Options{})
	succeed(err)
	defer log.Close()
	store, err := fold.Open(t.Context(), log, fold.Options{Now: time.Now})
	succeed(err)
	revoked := []proto.UID{proto.NewUID(time.Now())}
	succeed(backup.AddRevocations(t.Context(), cfg.Home.Place(), store.Instance(), nil, revoked))
	lists, err := openRevocationLists(t.Context(), cfg, store)
	succeed(err)
	_, err = lists.chore().Run(t.Context())
	succeed(err)
	failsWithAlerts := func(ctx context.Context, when string, want int) {
		t.Helper()
		_, err := lists.chore().Run(ctx)
		if alerts := lists.troubles(); err == nil || len(alerts) != want {
			t.Errorf("%s, the sync ends with %v and the alerts %+v", when, err, alerts)
		}
	}

	stopped, stop := context.WithCancel(t.Context())
	stop()
	failsWithAlerts(stopped, "after a stop", 0)
	log.NewWriter(nil) // as a member does when it stops leading
	failsWithAlerts(t.Context(), "after the end of a lead", 0)

	path := cfg.Home.Path(backup.FileName(store.Instance(), "revocations.txt"))
	succeed(os.Remove(path))
	succeed(os.Symlink(path, path))
	lists.restored = true
	failsWithAlerts(t.Context(), "with a list that cannot be opened", 1)
}
