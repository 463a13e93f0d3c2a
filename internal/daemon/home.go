package daemon

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/google/renameio/v2"

	"github.com/katacron/katacron/eventlog"
	"github.com/katacron/katacron/federation"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

// Home is the directory that holds all of one daemon's state.
type Home string

// The files in a home.
const (
	DatabaseFile = "kata.db"
	ConfigFile   = "config.toml"
	KeyFile      = "federation.key"
	runtimeFile  = "daemon.json"
	tokenFile    = "owner.token"
)

// Path returns the path of a file in the home.
func (h Home) Path(name string) string { return filepath.Join(string(h), name) }

// Runtime is what a running daemon tells the CLI.
type Runtime struct {
	URL string `json:"url"`
	PID int    `json:"pid"`
	// Certificate is the SHA-256 of the daemon's TLS certificate, which need not name the loopback address.
	Certificate proto.Hash `json:"certificate_sha256,omitzero"`
}

// Owns reports whether a file is one of the home's.
func (h Home) Owns(file fs.FileInfo) bool {
	return slices.ContainsFunc([]string{DatabaseFile, ConfigFile, KeyFile, runtimeFile, tokenFile}, func(name string) bool {
		own, err := os.Stat(h.Path(name))
		return err == nil && os.SameFile(own, file)
	})
}

// Running returns the home's daemon, if it is alive. One that was killed leaves
// its file behind, and its port and PID may be a stranger's by now; only the
// lock on the database ends with it.
func (h Home) Running() (Runtime, bool) {
	var rt Runtime
	data, err := os.ReadFile(h.Path(runtimeFile))
	if err != nil || json.Unmarshal(data, &rt) != nil {
		return rt, false
	}
	db, err := os.Open(h.Path(DatabaseFile))
	if err != nil {
		return rt, false
	}
	defer db.Close()
	return rt, errors.Is(syscall.Flock(int(db.Fd()), syscall.LOCK_SH|syscall.LOCK_NB), syscall.EWOULDBLOCK)
}

// OwnerToken returns the token that may do anything on the home's daemon.
func (h Home) OwnerToken() (string, error) {
	data, err := os.ReadFile(h.Path(tokenFile))
	return strings.TrimSpace(string(data)), err
}

// write replaces a file all at once, and durably.
func (h Home) write(name string, data []byte) error {
	if err := renameio.WriteFile(h.Path(name), append(data, '\n'), 0o600, renameio.WithTempDir(string(h))); err != nil {
		return err
	}
	return h.sync()
}

func (h Home) sync() error {
	dir, err := os.Open(string(h))
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

// secret returns the text of a file, which it makes at the first start.
func (h Home) secret(name string, generate func() string) (string, error) {
	data, err := os.ReadFile(h.Path(name))
	if errors.Is(err, fs.ErrNotExist) {
		data = []byte(generate())
		err = h.write(name, data)
	}
	text := strings.TrimSpace(string(data))
	if err == nil && text == "" {
		err = fmt.Errorf("%s is empty; restore it, or remove it to have a new one made", h.Path(name))
	}
	return text, err
}

func (h Home) federationSecret() (secret federation.Secret, err error) {
	text, err := h.secret(KeyFile, func() string {
		rand.Read(secret[:])
		return hex.EncodeToString(secret[:])
	})
	if err != nil {
		return secret, err
	}
	if key, err := hex.DecodeString(text); err == nil && len(key) == len(secret) {
		return federation.Secret(key), nil
	}
	return secret, fmt.Errorf("%s must hold 64 hexadecimal digits; restore it, or remove it and have every spoke join again", h.Path(KeyFile))
}

// openLog opens the database, whose lock is also the lock on the home.
func (h Home) openLog() (*eventlog.Log, error) {
	if err := os.MkdirAll(string(h), 0o700); err != nil {
		return nil, err
	}
	log, err := eventlog.Open(h.Path(DatabaseFile), eventlog.Options{})
	if errors.Is(err, eventlog.ErrLocked) {
		return nil, proto.Errorf(proto.CodeConflict, "%v", err).WithHint("stop the daemon that runs in %s, or set KATA_HOME to another directory", h)
	}
	if err == nil {
		// Whoever holds the lock knows that a runtime file is a dead daemon's.
		if err := os.Remove(h.Path(runtimeFile)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, errors.Join(err, log.Close())
		}
	}
	return log, err
}

// WithStore runs fn on the database of a stopped daemon.
func (h Home) WithStore(ctx context.Context, fn func(*fold.Store) error) error {
	if _, err := os.Stat(h.Path(DatabaseFile)); errors.Is(err, fs.ErrNotExist) {
		return proto.Errorf(proto.CodeNotFound, "%s holds no database", h).WithHint("set KATA_HOME to the daemon's home")
	}
	log, err := h.openLog()
	if err != nil {
		return err
	}
	store, err := fold.Open(ctx, log, fold.Options{Now: time.Now})
	if err == nil {
		err = fn(store)
	}
	return errors.Join(err, log.Close())
}
