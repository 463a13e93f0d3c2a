package cli

import (
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/katacron/katacron/backup/place"
	"github.com/katacron/katacron/federation"
	"github.com/katacron/katacron/internal/daemon"
	"github.com/katacron/katacron/internal/daemon/home"
	"github.com/katacron/katacron/internal/daemon/httplimit"
	"github.com/katacron/katacron/proto"
)

// serveFlags is what the command line and config.toml say of a daemon.
type serveFlags struct {
	*app
	flags           *pflag.FlagSet
	cfg             daemon.Config
	features, level string
	offset          time.Duration
}

func (a *app) serveCommand() *cobra.Command {
	f := a.newServeFlags()
	cmd := a.command("serve", "Run the daemon, which launches no job", 0, 0, func([]string) error {
		hangups := make(chan os.Signal, 1)
		signal.Notify(hangups, syscall.SIGHUP)
		defer signal.Stop(hangups)
		cfg, err := f.resolve()
		if err != nil {
			return err
		}
		cfg.ReloadSignals = hangups
		cfg.Ready = func(home.Runtime) { notifyReady() }
		return daemon.Run(a.ctx, cfg)
	})
	cmd.Long = "Run the daemon, with its state in KATA_HOME (default ~/.kata). " +
		"config.toml there may hold any of these flags,\n" +
		"and the channels that alerts are sent to. SIGHUP reloads those channels.\n" +
		"It launches no job; `kata up` runs a daemon together with a runner."
	cmd.Flags().AddFlagSet(f.flags)
	return cmd
}

// resolve returns the daemon's config, without the means to reload it and to say that it is ready.
func (f *serveFlags) resolve() (_ daemon.Config, err error) {
	cfg := &f.cfg
	if cfg.Home, err = homeDir(); err != nil {
		return *cfg, err
	}
	if err := cfg.Home.FinishInterruptedSwap(); err != nil {
		return *cfg, err
	}
	path := cfg.Home.Path(home.ConfigFile)
	settings, err := f.applyConfig(path)
	if err != nil {
		return *cfg, err
	}
	if cfg.Reloadable, err = withChannels(path, settings); err != nil {
		return *cfg, err
	}
	if cfg.Backups.Dir, err = place.Absolute(cfg.Backups.Dir); err != nil {
		return *cfg, err
	}
	cfg.Reload = func() (daemon.Reloadable, error) { return f.reloadChannels(path, settings) }
	if cfg.Logger, err = f.logger(f.level); err != nil {
		return *cfg, err
	}
	cfg.Features = proto.ParseFeatures(f.features)
	cfg.Now = func() time.Time { return time.Now().Add(f.offset) }
	if f.offset != 0 && cfg.Backups.Dir != "" {
		cfg.Logger.Warn("backups are made, named and rotated by the shifted clock; rehearse with another --backup-dir")
	}
	return *cfg, nil
}

const defaultListen = "127.0.0.1:7477"

func (a *app) newServeFlags() *serveFlags {
	f := &serveFlags{app: a, flags: pflag.NewFlagSet("serve", pflag.ContinueOnError)}
	f.cfg.Version = thisBuild().Version
	flags, cfg := f.flags, &f.cfg
	flags.StringVar(&cfg.Listen, "listen", defaultListen, "address of the HTTP API")
	flags.StringVar(&cfg.TLSCert, "tls-cert", "", "PEM certificate chain, to serve HTTPS")
	flags.StringVar(&cfg.TLSKey, "tls-key", "", "PEM key of --tls-cert")
	flags.IntVar(&cfg.Limits.Connections, "max-connections", httplimit.DefaultConnections,
		"how many connections the API takes at once; the embedded broker takes twice as many")
	flags.StringVar(&cfg.NATSListen, "nats-listen", "127.0.0.1:7422", "address on which a hub serves its spokes")
	flags.StringVar(&cfg.NATSAdvertise, "nats-advertise", "", "HOST:PORT that join codes give, if not --nats-listen")
	flags.StringVar(&cfg.NATS.URL, "nats-url", "",
		"use this existing NATS deployment instead of an embedded broker; commas separate servers")
	flags.StringVar(&cfg.NATS.CredentialsFile, "nats-creds", "", "NATS credentials file for an existing deployment")
	flags.StringVar(&cfg.NATS.CAFile, "nats-ca", "", "PEM authorities to trust for an existing deployment")
	flags.StringVar(&cfg.NATS.CertFile, "nats-cert", "", "PEM client certificate for an existing deployment")
	flags.StringVar(&cfg.NATS.KeyFile, "nats-key", "", "PEM key of --nats-cert")
	flags.StringVar(&cfg.ClusterListen, "cluster-listen", "",
		"HOST:PORT on which to speak with the other members of a cluster")
	flags.StringVar(&cfg.ClusterAdvertise, "cluster-advertise", "",
		"HOST:PORT at which they reach it, if not --cluster-listen")
	flags.StringVar(&cfg.ClusterName, "cluster-name", "",
		"the name to take when it founds or joins a cluster (default the host's)")
	flags.StringVar(&cfg.Timezone, "timezone", "UTC",
		"IANA zone of the backup schedule, and the default of issue dates")
	periodVar(flags, &cfg.SweepInterval, "sweep-interval", 30*time.Second, "longest time between checks for due work")
	periodVar(flags, &cfg.HoldDelivery, "hold-delivery", 0,
		"deliver, prune and alert on nothing for this long after the start")
	periodVar(flags, &cfg.RecoveryWait, "recovery-wait", federation.DefaultRecoveryWait,
		"after a restore, how long to wait for a spoke or a hub that does not answer")
	flags.StringVar(&f.features, "features", proto.SupportedFeatures().String(),
		"features to support; hold some back during a rolling upgrade")
	periodVar(flags, &f.offset, "clock-offset", 0, "shift the daemon's clock, to rehearse downtime or skew")
	flags.StringVar(&cfg.Backups.Dir, "backup-dir", "",
		"make backups in this directory, best on another disk, or under s3://bucket/prefix")
	flags.StringArrayVar(&cfg.Backups.Recipients, "backup-recipient", nil,
		"encrypt them to this age public key; can be repeated")
	addEndpointFlag(flags, &cfg.Backups.S3Endpoint)
	flags.StringVar(&cfg.Backups.Cron, "backup-schedule", "@daily",
		"when to make them: a cron expression, in --timezone")
	flags.IntVar(&cfg.Backups.Keep, "backup-keep", 7, "how many to keep")
	flags.BoolVar(&cfg.Backups.WithoutKeys, "backup-without-keys", false, "leave the federation key out of them")
	flags.BoolVar(&cfg.Backups.WithoutConfig, "backup-without-config", false, "leave these settings out of them")
	flags.StringVar(&f.level, "log-level", "info", "debug, info, warn or error")
	return f
}
