package daemon

import (
	"context"
	"errors"
	"io/fs"
	"slices"
	"time"

	"github.com/katacron/katacron/backup"
	"github.com/katacron/katacron/backup/place"
	"github.com/katacron/katacron/federation"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/agenda"
	"github.com/katacron/katacron/proto"
)

// A restored hub that takes over the old one's address leaves no spoke to tell that one. But the two share the
// place of their backups, so the hub keeps its epochs in a file there.

const (
	readEpochsEvery = time.Minute
	// The start, and each backup, wait this long for the file.
	epochsWait     = 2 * time.Second
	maxEpochsBytes = 1 << 20
)

type epochsFile struct {
	store *fold.Store
	node  *federation.Node
	place place.Place
}

func (f *epochsFile) syncBriefly(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, epochsWait)
	defer cancel()
	_ = f.sync(ctx) // the chore tries again, and reports a failure
}

func (f *epochsFile) sync(ctx context.Context) error {
	var isHub bool
	err := f.store.View(func(v *fold.View) error {
		hasRoleHub := func(b proto.Binding) bool { return b.Role == proto.RoleHub }
		isHub = slices.ContainsFunc(slices.Collect(v.Bindings()), hasRoleHub)
		return nil
	})
	if err != nil || !isHub {
		return err
	}
	name := backup.FileName(f.store.Instance(), "epochs.json")
	array, err := place.ReadFile(ctx, f.place, name, maxEpochsBytes)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	updated, err := f.node.CompareEpochs(ctx, array)
	if updated == nil {
		return err
	}
	return place.WriteFile(ctx, f.place, name, updated)
}

// chore also mends a write that another has overtaken, since each pass adds what the file lacks.
func (f *epochsFile) chore() agenda.Chore {
	return agenda.Chore{
		Name:   "epochs",
		WakeOn: func(change fold.Change) bool { return change.Type == proto.FederationBound },
		Run:    func(ctx context.Context) (time.Duration, error) { return readEpochsEvery, f.sync(ctx) },
	}
}
