package home

import (
	"context"
	"errors"
	"os"
	"time"

	"github.com/katacron/katacron/eventlog"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/daemon/auth"
	"github.com/katacron/katacron/internal/durable"
	"github.com/katacron/katacron/proto"
)

// StartAfresh gives the home of a stopped daemon a new identity: an empty database, a new federation key and a new
// owner token. It keeps the config. The old files stay in the home, with .replaced- and the time after their names.
// It refuses a home that owns a project, of which it may hold the only copy.
func (h Dir) StartAfresh() error {
	return h.Locked(func() error {
		if h.Has(DatabaseFile) {
			if err := h.checkOwnsNothing(); err != nil {
				return err
			}
		}
		return h.swap(h.stageNewIdentity)
	})
}

// checkOwnsNothing also leaves the database closed cleanly, so that the file which is set aside is whole by itself.
func (h Dir) checkOwnsNothing() error {
	log, err := h.OpenLog(eventlog.Options{})
	if err != nil {
		return err
	}
	err = withStore(context.Background(), log, func(store *fold.Store) error {
		return store.View(func(v *fold.View) error {
			for project := range v.Projects() {
				if v.Binding(project.UID).Hub.URL == "" {
					return proto.Errorf(proto.CodeConflict,
						"%s owns the project %s, and so cannot start afresh", h, project.Name).
						WithHint("set KATA_HOME to an empty directory, and join from there")
				}
			}
			return nil
		})
	})
	return errors.Join(err, log.Close())
}

func (h Dir) stageNewIdentity(staging Dir) error {
	for _, name := range []string{DatabaseFile, KeyFile, tokenFile} {
		if _, err := h.keepOld(staging, name); err != nil && !errors.Is(err, os.ErrNotExist) {
			return err
		}
	}
	return errors.Join(
		staging.withNewLog(func(log *eventlog.Log) error {
			_, err := OpenStore(context.Background(), log, fold.Options{Now: time.Now})
			return err
		}),
		durable.WriteFile(staging.Path(KeyFile), []byte(newKey()+"\n")),
		durable.WriteFile(staging.Path(tokenFile), []byte(auth.NewOwnerToken()+"\n")),
		durable.WriteFile(staging.Path(markFile), nil), // the old one is that of another database
		h.stageNoMember(staging),
	)
}
