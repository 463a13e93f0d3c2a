// Package home is a daemon's directory: its files, its lock, and the commands that replace its
// database while it is stopped.
package home

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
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

	"github.com/katacron/katacron/backup/place"
	"github.com/katacron/katacron/eventlog"
	"github.com/katacron/katacron/federation"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/daemon/auth"
	"github.com/katacron/katacron/internal/durable"
	"github.com/katacron/katacron/proto"
)

// Dir is the directory that holds all of one daemon's state.
type Dir string

// The files in a home.
const (
	DatabaseFile = "kata.db"
	ConfigFile   = "config.toml"
	KeyFile      = "federation.key"
	runtimeFile  = "daemon.json"
	tokenFile    = "owner.token"
	// spareFile is the runtime file's name while no daemon runs. The file is renamed instead of removed, so that
	// its disk block stays allocated and a daemon can start on a full disk.
	spareFile = ".daemon.json"
)

// Path returns the path of a file in the home.
func (h Dir) Path(name string) string { return filepath.Join(string(h), name) }

// Place returns the home as a place for the files that also lie beside backups.
func (h Dir) Place() place.Place { return place.Directory(string(h)) }

// Runtime is what a running daemon tells the CLI.
type Runtime struct {
	URL string `json:"url"`
	PID int    `json:"pid"`
	// Certificate is the SHA-256 of the daemon's TLS certificate, which need not name the loopback address.
	Certificate proto.Hash `json:"certificate_sha256,omitzero"`
}

// Pinned returns a TLS configuration that trusts this daemon alone.
func (rt Runtime) Pinned() *tls.Config {
	return &tls.Config{
		MinVersion:         tls.VersionTLS12,
		InsecureSkipVerify: true, //nolint:gosec // the daemon left its certificate's hash in the home
		VerifyConnection: func(state tls.ConnectionState) error {
			if sha256.Sum256(state.PeerCertificates[0].Raw) != rt.Certificate {
				return errors.New("the certificate is not that of the home's daemon")
			}
			return nil
		},
	}
}

// Owns reports whether a file is one of the home's.
func (h Dir) Owns(file fs.FileInfo) bool {
	names := []string{DatabaseFile, ConfigFile, KeyFile, runtimeFile, tokenFile, markFile, MemberFile}
	return slices.ContainsFunc(names, func(name string) bool {
		own, err := os.Stat(h.Path(name))
		return err == nil && os.SameFile(own, file)
	})
}

// Running returns the home's daemon, if it is alive. A daemon that was killed leaves its runtime file
// behind, and another process may have its port and PID by now. The test is therefore the lock on the
// database, which ends with the process.
func (h Dir) Running() (Runtime, bool) {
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

// Publish tells the CLI where the daemon is. It needs no sync, since no daemon outlasts a power cut.
func (h Dir) Publish(rt Runtime) error {
	data, err := proto.Encode(rt)
	if err != nil {
		return err
	}
	// The file is truncated only after the write, because truncating first would free its disk block.
	spare, err := os.OpenFile(h.Path(spareFile), os.O_WRONLY|os.O_CREATE|syscall.O_NOFOLLOW, 0o600)
	if errors.Is(err, fs.ErrPermission) && os.Remove(h.Path(spareFile)) == nil {
		return h.Publish(rt) // it was left by a daemon that root started
	} else if err != nil {
		return err
	}
	n, err := spare.Write(append(data, '\n'))
	if err := cmp.Or(err, spare.Truncate(int64(n)), spare.Close()); err != nil {
		return err
	}
	return os.Rename(h.Path(spareFile), h.Path(runtimeFile))
}

// Withdraw undoes Publish. It does nothing if no address is published.
func (h Dir) Withdraw() error {
	if err := os.Rename(h.Path(runtimeFile), h.Path(spareFile)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// OwnerToken returns the token that may do anything on the home's daemon.
func (h Dir) OwnerToken() (string, error) {
	data, err := os.ReadFile(h.Path(tokenFile))
	return strings.TrimSpace(string(data)), err
}

// EnsureOwnerToken returns the owner token, which it makes at the first start.
func (h Dir) EnsureOwnerToken() (string, error) {
	return h.readOrCreateSecret(tokenFile, auth.NewOwnerToken)
}

// readOrCreateSecret returns the text of a file. If the file is missing, it first fills it from generate.
func (h Dir) readOrCreateSecret(name string, generate func() string) (string, error) {
	data, err := os.ReadFile(h.Path(name))
	if errors.Is(err, fs.ErrNotExist) {
		data = []byte(generate())
		err = durable.WriteFile(h.Path(name), append(data, '\n'))
	}
	text := strings.TrimSpace(string(data))
	if err == nil && text == "" {
		err = fmt.Errorf("%s is empty; restore it, or remove it to have a new one made", h.Path(name))
	}
	return text, err
}

func newKey() string {
	var secret federation.Secret
	rand.Read(secret[:])
	return hex.EncodeToString(secret[:])
}

func parseKey(text string) (federation.Secret, bool) {
	key, err := hex.DecodeString(text)
	if err != nil || len(key) != len(federation.Secret{}) {
		return federation.Secret{}, false
	}
	return federation.Secret(key), true
}

// Key returns the text of the home's federation key, or "" if it has none.
func (h Dir) Key() (string, error) {
	data, err := os.ReadFile(h.Path(KeyFile))
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	return strings.TrimSpace(string(data)), err
}

// FederationSecret returns the secret in the key file, which it makes at the first start.
func (h Dir) FederationSecret() (federation.Secret, error) {
	text, err := h.readOrCreateSecret(KeyFile, newKey)
	secret, ok := parseKey(text)
	if err == nil && !ok {
		err = fmt.Errorf("%s must hold 64 hexadecimal digits; restore it, or remove it and have every spoke join again",
			h.Path(KeyFile))
	}
	return secret, err
}

// Has reports whether the home has a file.
func (h Dir) Has(name string) bool {
	_, err := os.Stat(h.Path(name))
	return !errors.Is(err, fs.ErrNotExist)
}

// OpenLog opens the database of a home that is locked.
func (h Dir) OpenLog(opts eventlog.Options) (*eventlog.Log, error) {
	// bbolt would treat an empty file as a new database. The owner token is made after the database,
	// so an empty file beside a token has lost its contents.
	if info, err := os.Stat(h.Path(DatabaseFile)); err == nil && info.Size() == 0 && h.Has(tokenFile) {
		return nil, fmt.Errorf("%s: %w: the file is empty", h.Path(DatabaseFile), eventlog.ErrDamaged)
	}
	log, err := eventlog.Open(h.Path(DatabaseFile), opts)
	if errors.Is(err, eventlog.ErrLocked) {
		return nil, h.errInUse()
	}
	return log, err
}

// withLog runs fn on the database of a stopped daemon.
func (h Dir) withLog(opts eventlog.Options, fn func(*eventlog.Log) error) error {
	if !h.Has(DatabaseFile) && !h.Has(pendingDir) {
		return proto.Errorf(proto.CodeNotFound, "%s holds no database", h).
			WithHint("set KATA_HOME to the daemon's home")
	}
	return h.Locked(func() error {
		log, err := h.OpenLog(opts)
		if err != nil {
			return err
		}
		return errors.Join(fn(log), log.Close())
	})
}

// WithStore runs fn on the database of a stopped daemon.
func (h Dir) WithStore(ctx context.Context, fn func(*fold.Store) error) error {
	return h.withLog(eventlog.Options{}, func(log *eventlog.Log) error { return withStore(ctx, log, fn) })
}

func withStore(ctx context.Context, log *eventlog.Log, fn func(*fold.Store) error) error {
	store, err := OpenStore(ctx, log, fold.Options{Now: time.Now})
	if err != nil {
		return err
	}
	return fn(store)
}
