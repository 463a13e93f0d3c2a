package cluster

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"os"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"github.com/katacron/katacron/eventlog"
	"github.com/katacron/katacron/federation"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/daemon/home"
	"github.com/katacron/katacron/internal/durable"
	"github.com/katacron/katacron/proto"
)

// This file takes a stopped member out of its cluster, without asking the others.

// Recovered is the outcome of a recovery.
type Recovered struct {
	Name string `json:"name"`
	// Left names the members that it has given up.
	Left   []string `json:"left"`
	Events int64    `json:"events"`
	// LogError says why the end of its Raft log could not be applied, if it could not.
	LogError string `json:"log_error,omitzero"`
}

// Recover makes a stopped member a cluster of one, with a new authority and a new epoch. It may lack the last writes
// of the majority, so the hub then recovers as after a restore. Unless force is set, it is refused while another
// member answers.
func Recover(ctx context.Context, h home.Dir, force bool) (out Recovered, err error) {
	if !h.Has(home.DatabaseFile) {
		return out, errNoMember(h)
	}
	err = h.Locked(func() (err error) {
		db, err := h.OpenDatabase(ctx, eventlog.Options{}, fold.Options{Now: time.Now})
		if err != nil {
			return err
		}
		defer func() { err = errors.Join(err, db.Close()) }()
		return out.recover(ctx, db, force)
	})
	return out, err
}

func errNoMember(h home.Dir) error {
	return proto.Errorf(proto.CodeConflict, "%s holds no data of a cluster", h).
		WithHint("set KATA_HOME to the home of a member that had caught up")
}

func (r *Recovered) recover(ctx context.Context, db *home.Database, force bool) error {
	h := db.Home
	var rows []memberRow
	if err := db.Store().View(func(v *fold.View) error { rows = memberRows(v); return nil }); err != nil {
		return err
	}
	id, idErr := loadIdentity(h)
	switch {
	case len(rows) == 0 && !id.Leaving:
		return errNoMember(h)
	case force:
	case idErr != nil:
		return proto.Errorf(proto.CodeConflict,
			"without a sound %s, this member cannot ask whether the others are at work", home.MemberFile).
			WithHint("if they are, join them again from an empty home; if they are lost for good, add --force")
	default:
		if err := checkNobodyAnswers(ctx, &id, rows); err != nil {
			return err
		}
	}
	for _, row := range rows {
		if row.ID != id.ID && idErr == nil {
			r.Left = append(r.Left, row.Name)
		}
	}
	writer, logErr := applyWholeLog(ctx, db, &id)
	if logErr != nil {
		r.LogError = logErr.Error()
	}
	id.ID = cmp.Or(id.ID, proto.NewUID(time.Now()))
	if err := leave(ctx, db, writer, &id, func(tx *fold.Tx, shared Settings) error {
		settingsTable.Put(tx.Side(), settingsKey, &shared)
		r.Events = tx.EventCount()
		return federation.RecoverWholeDaemon(tx, proto.RestoreCluster, tx.Now())
	}); err != nil {
		return err
	}
	r.Name, _ = nameFor(id.Name)
	if err := h.ForgetMark(); err != nil {
		return err
	}
	return Found(h, r.Name, id.BrokerPort)
}

// leave drops all that makes the database a member's, and then runs then in the same command. Its commits count from
// nothing again, so the Raft log must never be applied to it after that, even if the rest is cut short.
func leave(
	ctx context.Context, db *home.Database, w *eventlog.Writer, id *identity, then func(*fold.Tx, Settings) error,
) error {
	id.Leaving = true
	if err := id.save(db.Home); err != nil {
		return err
	}
	store, err := db.StoreFor(ctx, w, nil)
	if err != nil {
		return err
	}
	return store.Update(ctx, func(tx *fold.Tx) error {
		shared := sharedSettings(tx.View)
		tx.LeaveCluster()
		return then(tx, shared)
	})
}

func checkNobodyAnswers(ctx context.Context, id *identity, rows []memberRow) error {
	certificate, err := id.certificate()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	n := &network{ctx: ctx, name: id.Name, authority: id.authority(), certificates: []tls.Certificate{certificate}}
	calls := newCallTransport(n, forCalls)
	defer calls.CloseIdleConnections()
	for _, row := range rows {
		if row.ID == id.ID {
			continue
		}
		if _, err := call[int64](ctx, calls, row.peer, commitPath, struct{}{}); isAnswer(err) {
			return proto.Errorf(proto.CodeConflict, "the member %s still answers at %s", row.Name, row.Address).
				WithHint("if a majority is alive, start this member again, and remove those that are lost; " +
					"otherwise stop every other member first, since two hubs would run each job twice")
		}
	}
	return nil
}

// applyWholeLog applies every commit in the Raft log, also those that the member had not yet heard to be committed.
// Any of them may have been answered. It returns the database's writer, even with an error.
func applyWholeLog(ctx context.Context, db *home.Database, id *identity) (*eventlog.Writer, error) {
	machine, err := newStateMachine(ctx, db, hclog.NewNullLogger())
	if err != nil || id.Leaving {
		return machine.replayer, err
	}
	storage, err := openStorage(db.Home)
	if err != nil {
		return machine.replayer, err
	}
	defer storage.close()
	for entry, err := range storage.entries.all {
		if err == nil && entry.Type == raft.LogCommand {
			err = machine.applyAtOnce(entry.Data)
		}
		if err != nil {
			return machine.replayer, err
		}
	}
	return machine.replayer, nil
}

func (s *stateMachine) applyAtOnce(entry []byte) error {
	commit, isWhole, err := s.parts.add(entry)
	if !isWhole {
		return err
	}
	return s.replay([]fold.Commit{commit.Commit})
}

// Dissolve makes the only member of a cluster a lone daemon, and refuses any other. It has all that was committed, so
// that is no restore. The database must be opened again afterwards.
func Dissolve(ctx context.Context, db *home.Database) error {
	h := db.Home
	id, err := loadIdentity(h)
	if err != nil {
		return err
	}
	if id.Removed {
		return proto.Errorf(proto.CodeValidation, "%s has been removed from its cluster", h).
			WithHint("the hub goes on without it; empty this home to use the machine again")
	}
	alone, err := isAlone(h, id.ID)
	if err != nil {
		return err
	}
	if !alone {
		return proto.Errorf(proto.CodeValidation, "%s is a member of a cluster, and needs --cluster-listen", h).
			WithHint("give it the address that it had; if the others are lost for good, run `kata cluster recover`")
	}
	writer, err := applyWholeLog(ctx, db, &id)
	if err == nil {
		err = leave(ctx, db, writer, &id, func(*fold.Tx, Settings) error { return nil })
	}
	if err != nil {
		return err
	}
	if err := errors.Join(os.Remove(h.Path(home.MemberFile)), durable.SyncDir(string(h))); err != nil {
		return err
	}
	return os.RemoveAll(h.Path(home.RaftDir))
}

// isAlone reports whether Raft's latest list of members has only this one.
func isAlone(h home.Dir, id proto.UID) (bool, error) {
	storage, err := openStorage(h)
	if err != nil {
		return false, err
	}
	defer storage.close()
	note, err := storage.snapshotNote()
	if err != nil || note.Index == 0 {
		return false, err
	}
	latest := note.Configuration
	for entry, err := range storage.entries.all {
		if err != nil {
			return false, err
		}
		if entry.Type == raft.LogConfiguration && entry.Index > note.ConfigurationIndex {
			latest = entry.Data
		}
	}
	servers := raft.DecodeConfiguration(latest).Servers
	return len(servers) == 1 && servers[0].ID == raftID(id), nil
}
