// Package daemon wires a home directory, the store, federation, the background
// work and the HTTP API into one process. It starts no other process.
package daemon

import (
	"cmp"
	"context"
	"crypto/sha256"
	"crypto/tls"
	"encoding/hex"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"strconv"
	"sync"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/katacron/katacron/backup"
	"github.com/katacron/katacron/cron/schedule"
	"github.com/katacron/katacron/eventlog"
	"github.com/katacron/katacron/federation"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/agenda"
	"github.com/katacron/katacron/internal/alert"
	"github.com/katacron/katacron/internal/alert/health"
	"github.com/katacron/katacron/internal/alert/notify"
	"github.com/katacron/katacron/internal/alert/notify/channel"
	"github.com/katacron/katacron/internal/daemon/api"
	"github.com/katacron/katacron/internal/daemon/console"
	"github.com/katacron/katacron/internal/daemon/home"
	"github.com/katacron/katacron/internal/daemon/httplimit"
	"github.com/katacron/katacron/internal/daemon/metrics"
	"github.com/katacron/katacron/internal/dispatch"
	"github.com/katacron/katacron/proto"
)

const drainTimeout = 10 * time.Second

// A spoke has one connection to the embedded broker for its syncs, and at times one for its claims.
const connectionsPerSpoke = 2

// Config says how a daemon runs.
type Config struct {
	Home   home.Dir
	Listen string
	// AnyPort lets the API take a free port on loopback if Listen is taken.
	AnyPort                   bool
	TLSCert, TLSKey           string
	NATSListen, NATSAdvertise string
	NATS                      federation.Fabric
	Timezone                  string
	SweepInterval             time.Duration
	// HoldDelivery is how long after its start the daemon waits before it does its own scheduled work.
	HoldDelivery time.Duration
	// RecoveryWait is how long a restored daemon waits for a peer that it has not heard from.
	RecoveryWait time.Duration
	Features     proto.Features
	Now          func() time.Time
	Logger       hclog.Logger
	Version      string
	Limits       httplimit.Limits
	Backups      backup.Schedule
	Reloadable
	// Reload is called for each value from ReloadSignals, and returns the configuration as it is then.
	Reload        func() (Reloadable, error)
	ReloadSignals <-chan os.Signal
	// Ready, if set, is called once requests are being served.
	Ready func(home.Runtime)
	// NewProjects, if set, is signalled when the daemon has got a project. A signal that would block is dropped.
	NewProjects chan<- struct{}
}

func (c *Config) validate() error {
	invalid := func(format string, args ...any) error { return proto.Errorf(proto.CodeValidation, format, args...) }
	if _, err := schedule.Zone(c.Timezone); err != nil {
		return invalid("--timezone: %v", err)
	}
	switch unknown := c.Features.Without(proto.SupportedFeatures()); {
	case len(unknown) > 0:
		return invalid("--features: %s is not among this version's: %s", unknown, proto.SupportedFeatures())
	case c.SweepInterval <= 0:
		return invalid("--sweep-interval: must be positive, not %s", c.SweepInterval)
	case c.RecoveryWait < 0:
		return invalid("--recovery-wait: must be positive, not %s", c.RecoveryWait)
	case c.Limits.Connections < 0:
		return invalid("--max-connections: must be positive, not %d", c.Limits.Connections)
	case (c.TLSCert == "") != (c.TLSKey == ""):
		return invalid("--tls-cert and --tls-key must be given together")
	default:
		return c.Backups.Validate(c.Timezone)
	}
}

func (c *Config) signalNewProject(change fold.Change) {
	if change.Type == proto.ProjectCreated {
		select {
		case c.NewProjects <- struct{}{}:
		default:
		}
	}
}

// Run serves until ctx ends, and then finishes the requests in progress.
func Run(ctx context.Context, cfg Config) error {
	if err := cfg.validate(); err != nil {
		return err
	}
	return cfg.Home.Locked(func() error { return run(ctx, cfg) })
}

func run(ctx context.Context, cfg Config) (err error) {
	channels, err := channel.New(cfg.Channels, string(cfg.Home))
	if err != nil {
		return err
	}
	daemonMetrics := metrics.New()
	log, err := cfg.Home.OpenLog(eventlog.Options{Committed: daemonMetrics.Committed, Logger: cfg.Logger})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, log.Close()) }()
	if info, err := os.Stat(string(cfg.Home)); err == nil && info.Mode().Perm()&0o077 != 0 {
		cfg.Logger.Warn("other users can enter the home; its files are private, but it should have mode 0700",
			"home", cfg.Home)
	}
	store, err := home.OpenStore(ctx, log, fold.Options{Now: cfg.Now, Features: cfg.Features})
	if err != nil {
		return err
	}
	defer saveClockAtStop(context.WithoutCancel(ctx), store)
	if cfg.NewProjects != nil {
		defer store.Watch(cfg.signalNewProject)()
	}
	token, err := cfg.Home.EnsureOwnerToken()
	if err != nil {
		return err
	}
	mark, copied, err := cfg.Home.NoticeCopy(ctx, store)
	if err != nil {
		return err
	}
	defer mark.Keep()()
	if copied {
		cfg.Logger.Warn("the database is not the one that this home last used, and is treated as a restore")
	}
	revocations, err := openRevocationLists(ctx, &cfg, store)
	if err != nil {
		return err
	}
	warnOfLostKey(&cfg, store)
	secret, err := cfg.Home.FederationSecret()
	if err != nil {
		return err
	}
	// The channels are set up before anything can write, so that a new one misses no event.
	own := new(alert.Own)
	notifier := notify.New(store, own, cfg.Logger.Named("notify"))
	defer notifier.Close()
	if err := notifier.Configure(ctx, channels); err != nil {
		return err
	}
	listener, runtime, err := listen(ctx, &cfg)
	if err != nil {
		return err
	}
	defer listener.Close()
	output, err := openOutputRelay(ctx, &cfg, store)
	if err != nil {
		return err
	}
	runners := dispatch.NewRunners(store)
	node, err := federation.Start(federation.Options{
		Store:          store,
		Secret:         secret,
		Logger:         cfg.Logger.Named("federation"),
		Listen:         cfg.NATSListen,
		Advertise:      cfg.NATSAdvertise,
		Fabric:         cfg.NATS,
		Version:        cfg.Version,
		Now:            cfg.Now,
		Troubles:       own.Causes,
		Runners:        runners,
		Output:         output.carrier(),
		RecoveryWait:   cfg.RecoveryWait,
		MaxConnections: connectionsPerSpoke * cmp.Or(cfg.Limits.Connections, httplimit.DefaultConnections),
	})
	if err != nil {
		return err
	}
	defer node.Close()

	var background sync.WaitGroup
	defer background.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	rule := health.Rule{Timezone: cfg.Timezone, Fleet: dispatch.Fleet{Presences: node, Runners: runners}}
	due := dueWork(&cfg, store, node, rule, daemonMetrics)
	due.Chores = append(due.Chores, newSpoolDrainer(&cfg, store, runtime.URL).chore(), revocations.chore())
	reloads := &reloader{cfg: &cfg, notifier: notifier, settings: cfg.Settings}
	background.Go(func() { reloads.run(ctx) })
	checks := []check{
		checkDisk(cfg.Home), checkAddressSpace(cfg.Home, log.MaxFileSize()),
		checkClock(store), checkSync(store, node), checkServing(node), checkReplaced(store),
		checkClones(store, node), checkLateRevocations(store, node),
		revocations.troubles, notifier.Troubles, reloads.troubles,
	}
	opts := api.Options{
		Store:      store,
		Federation: node,
		Health:     rule,
		OwnAlerts:  own,
		Notifier:   notifier,
		Logger:     cfg.Logger.Named("http"),
		OwnerToken: token,
		Timezone:   cmp.Or(cfg.Timezone, "UTC"),
		Version:    cfg.Version,
		ScratchDir: string(cfg.Home),
		Stopping:   ctx.Done(),
		Files: func() backup.Files {
			return backup.Files{Key: hex.EncodeToString(secret[:]), Config: reloads.currentSettings()}
		},
		ListRevocations: revocations.syncBriefly,
		Responses:       cfg.Limits.Responses(),
	}
	if cfg.Backups.Dir != "" {
		epochs := &epochsFile{store: store, node: node}
		if epochs.place, err = cfg.Backups.Place(); err != nil {
			return err
		}
		epochs.syncBriefly(ctx)
		backups, err := backup.NewScheduler(ctx, store, backup.SchedulerOptions{
			Schedule:     cfg.Backups,
			Timezone:     cfg.Timezone,
			Files:        opts.Files,
			ScratchDir:   string(cfg.Home),
			BeforeBackup: epochs.syncBriefly,
			FirstRetry:   cfg.SweepInterval,
			Logger:       cfg.Logger.Named("backup"),
		})
		if err != nil {
			return err
		}
		opts.BackupStatus = backups.Status
		due.Chores = append(due.Chores, backups.Chore(), epochs.chore())
		checks = append(checks, checkBackups(backups.Status, store.Now))
	}
	output.connect(node, &opts, &due)
	due.Chores = append(due.Chores, own.Chore(store.Now, checks...))
	background.Go(func() { agenda.Run(ctx, due) })
	opts.Metrics = daemonMetrics.Handler(metrics.Sources{
		Store:        store,
		Federation:   node,
		Health:       rule,
		BackupStatus: opts.BackupStatus,
		Webhooks:     notifier.Status,
	})
	console := console.New(console.Options{Store: store, OwnerToken: token, Timezone: opts.Timezone, Health: rule})
	opts.ConsoleLink = console.Link
	background.Go(func() { console.Run(ctx) })
	return serve(ctx, &cfg, listener, runtime, console.Handler(api.New(opts)))
}

func listen(ctx context.Context, cfg *Config) (net.Listener, home.Runtime, error) {
	rt := home.Runtime{PID: os.Getpid()}
	var tlsConfig *tls.Config
	if cfg.TLSCert != "" {
		certificate, err := tls.LoadX509KeyPair(cfg.TLSCert, cfg.TLSKey)
		if err != nil {
			return nil, rt, proto.Errorf(proto.CodeValidation, "--tls-cert and --tls-key: %v", err)
		}
		tlsConfig = &tls.Config{MinVersion: tls.VersionTLS12, Certificates: []tls.Certificate{certificate}}
		rt.Certificate = sha256.Sum256(certificate.Certificate[0])
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", cfg.Listen)
	if cfg.AnyPort && errors.Is(err, syscall.EADDRINUSE) {
		listener, err = new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	}
	if err != nil {
		return nil, rt, proto.Errorf(proto.CodeUnavailable, "%v", err).
			WithHint("choose another address with --listen HOST:PORT")
	}
	listener = cfg.Limits.Listener(listener.(*net.TCPListener))
	address := listener.Addr().(*net.TCPAddr)
	host, scheme := address.IP.String(), "http"
	if address.IP.IsUnspecified() {
		host = "127.0.0.1"
	}
	if tlsConfig != nil {
		listener, scheme = tls.NewListener(listener, tlsConfig), "https"
	} else if !address.IP.IsLoopback() {
		cfg.Logger.Warn("serving plain HTTP beyond loopback, where tokens can be overheard; " +
			"set --tls-cert and --tls-key")
	}
	rt.URL = fmt.Sprintf("%s://%s", scheme, net.JoinHostPort(host, strconv.Itoa(address.Port)))
	return listener, rt, nil
}

func serve(ctx context.Context, cfg *Config, listener net.Listener, rt home.Runtime, handler http.Handler) error {
	err := cfg.Home.Publish(rt)
	if err != nil {
		return err
	}
	server := cfg.Limits.Server(handler)
	server.ErrorLog = cfg.Logger.Named("http").StandardLogger(&hclog.StandardLoggerOptions{ForceLevel: hclog.Warn})
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	cfg.Logger.Info("ready", "url", rt.URL, "home", cfg.Home)
	if cfg.Ready != nil {
		cfg.Ready(rt)
	}
	select {
	case err = <-failed:
	case <-ctx.Done():
		cfg.Logger.Info("stopping")
		drain, cancel := context.WithTimeout(context.WithoutCancel(ctx), drainTimeout)
		defer cancel()
		if server.Shutdown(drain) != nil {
			cfg.Logger.Warn("cutting off requests that did not finish in time")
		}
	}
	_ = server.Close() // its only error is from closing the listener, which is already closed
	return errors.Join(err, cfg.Home.Withdraw())
}

// warnOfLostKey logs a warning if a federated daemon has no key file and is about to get a new key.
// That is most likely after a restore.
func warnOfLostKey(cfg *Config, store *fold.Store) {
	if cfg.Home.Has(home.KeyFile) {
		return
	}
	// The error is ignored, because a store that cannot be read fails the start a moment later.
	_ = store.View(func(v *fold.View) error {
		for binding := range v.Bindings() {
			if binding.Role != proto.RoleLocal {
				const message = "making a new key, which no peer knows; " +
					"if you have the old one, put it back and restart"
				cfg.Logger.Warn(message, "file", cfg.Home.Path(home.KeyFile))
				break
			}
		}
		return nil
	})
}
