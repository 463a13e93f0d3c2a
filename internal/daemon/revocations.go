package daemon

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/katacron/katacron/backup"
	"github.com/katacron/katacron/backup/place"
	"github.com/katacron/katacron/federation"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/agenda"
	"github.com/katacron/katacron/internal/alert"
	"github.com/katacron/katacron/proto"
)

// A revocation's answer, and the start after a restore, wait this long for the lists. The chore goes on after that.
const revocationListWait = 5 * time.Second

var errTakesNoWrites = errors.New("this daemon takes no more writes")

// revocationLists keeps the lists of revocations in the home and beside the scheduled backups in step with the
// database, in both directions. The one in the home is for a database that is damaged or overwritten with a copy.
type revocationLists struct {
	cfg    *Config
	store  *fold.Store
	places []place.Place
	// restored says that the daemon started with a database that may lack revocations.
	restored bool
	// turn is held while the lists are read and written.
	turn chan struct{}

	mu      sync.Mutex
	failure error
}

// openRevocationLists applies the lists before it returns, if the database was restored.
func openRevocationLists(ctx context.Context, cfg *Config, store *fold.Store) (*revocationLists, error) {
	l := &revocationLists{cfg: cfg, store: store, places: []place.Place{cfg.Home.Place()}, turn: make(chan struct{}, 1)}
	if cfg.Backups.Dir != "" {
		backups, err := cfg.Backups.Place()
		if err != nil {
			return nil, err
		}
		l.places = append(l.places, backups)
	}
	err := store.View(func(v *fold.View) error { l.restored = len(v.Recovery().Projects) > 0; return nil })
	if l.restored {
		l.syncBriefly(ctx)
	}
	return l, err
}

func (l *revocationLists) syncBriefly(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, revocationListWait)
	defer cancel()
	_ = l.sync(ctx) // the chore tries again, and reports a failure
}

func (l *revocationLists) sync(ctx context.Context) (err error) {
	select {
	case l.turn <- struct{}{}:
		defer func() { <-l.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	for _, list := range l.places {
		err = errors.Join(err, l.syncWith(ctx, list))
	}
	return err
}

func (l *revocationLists) syncWith(ctx context.Context, list place.Place) error {
	var revoked []proto.UID
	if err := l.store.View(func(v *fold.View) error { revoked = v.Revoked(); return nil }); err != nil {
		return err
	}
	listed, err := backup.ReadRevocations(ctx, list, l.store.Instance())
	switch {
	case errors.Is(err, backup.ErrDamagedRevocations):
		l.cfg.Logger.Warn("a list of revocations cannot be read whole", "error", err)
	case err != nil && (l.restored || len(revoked) > 0):
		return err
	case len(listed)+len(revoked) == 0:
		return nil // if the place does not work, the backups say so
	}
	var again []proto.UID
	err = l.store.Update(ctx, func(tx *fold.Tx) (err error) {
		again, err = federation.RevokeAgain(tx, listed)
		return err
	})
	if err != nil && proto.AsError(err).Code == proto.CodeUnavailable {
		return fmt.Errorf("%w: %w", errTakesNoWrites, err)
	} else if err != nil {
		return err
	}
	if len(again) > 0 {
		l.cfg.Logger.Warn("revoked again what a restore had brought back", "ids", again, "listed_in", list.String())
	}
	return backup.AddRevocations(ctx, list, l.store.Instance(), listed, revoked)
}

func (l *revocationLists) chore() agenda.Chore {
	return agenda.Chore{
		Name:   "revocations",
		WakeOn: func(change fold.Change) bool { return change.Type.Revokes() || change.Type == proto.FederationBound },
		Run: func(ctx context.Context) (time.Duration, error) {
			err := l.sync(ctx)
			l.noteOutcome(ctx, err)
			if err != nil {
				return l.cfg.SweepInterval, err
			}
			return agenda.Never, nil
		},
	}
}

// noteOutcome ignores a sync that was cut short by a stop or by the end of this member's lead. That says nothing of
// the lists, and whoever leads next syncs them as it starts.
func (l *revocationLists) noteOutcome(ctx context.Context, err error) {
	if err != nil && (ctx.Err() != nil || errors.Is(err, errTakesNoWrites)) {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.failure = err
}

func (l *revocationLists) troubles() []alert.OwnTrouble {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.failure == nil {
		return nil
	}
	return []alert.OwnTrouble{{Alert: proto.Alert{
		Ref:     "daemon/revocations",
		Cause:   proto.AlertBackup,
		Title:   "The list of revocations cannot be kept up to date",
		Detail:  "A restore could give access back to a revoked token or spoke. It failed with: " + l.failure.Error(),
		Command: "kata doctor",
	}}}
}
